"""Encoders. Each maps images to four feature maps, finest first."""

from gcpa_jax.backbones.base import Backbone
from gcpa_jax.backbones.dinov2 import DINOv2
from gcpa_jax.backbones.resnet import ResNet

__all__ = ["Backbone", "DINOv2", "ResNet"]
