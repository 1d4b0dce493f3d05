"""GCPANet (Chen et al., AAAI 2020) as pure Flax modules: arrays in, arrays out."""

from gcpa_jax.backbones import Backbone, ConvNeXt, DINOv2, MobileNetV4, PVTv2, ResNet, Swin
from gcpa_jax.blocks import (
    ConcatAggregation,
    FeatureInterweavedAggregation,
    GlobalContextFlow,
    HeadAttention,
    SelfRefinement,
)
from gcpa_jax.layers import Conv, ConvBN, Dense, recomputable
from gcpa_jax.network import GCPANet
from gcpa_jax.recipe import Batch, Recipe

__all__ = [
    "Backbone",
    "Batch",
    "ConcatAggregation",
    "Conv",
    "ConvBN",
    "ConvNeXt",
    "DINOv2",
    "Dense",
    "FeatureInterweavedAggregation",
    "GCPANet",
    "GlobalContextFlow",
    "HeadAttention",
    "MobileNetV4",
    "PVTv2",
    "Recipe",
    "ResNet",
    "SelfRefinement",
    "Swin",
    "recomputable",
]
