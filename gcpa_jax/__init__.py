"""GCPANet (Chen et al., AAAI 2020) as pure Flax modules: arrays in, arrays out."""

from gcpa_jax.backbones import Backbone, DINOv2, ResNet
from gcpa_jax.blocks import (
    ConcatAggregation,
    FeatureInterweavedAggregation,
    GlobalContextFlow,
    HeadAttention,
    SelfRefinement,
)
from gcpa_jax.layers import Conv, ConvBN
from gcpa_jax.network import GCPANet

__all__ = [
    "Backbone",
    "ConcatAggregation",
    "Conv",
    "ConvBN",
    "DINOv2",
    "FeatureInterweavedAggregation",
    "GCPANet",
    "GlobalContextFlow",
    "HeadAttention",
    "ResNet",
    "SelfRefinement",
]
