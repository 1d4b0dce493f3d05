"""Encoders. Each maps images to four feature maps, finest first; `catalogue` names them."""

from gcpa_jax.backbones.base import Backbone
from gcpa_jax.backbones.convnext import ConvNeXt
from gcpa_jax.backbones.dinov2 import DINOv2
from gcpa_jax.backbones.mobilenet import MobileNetV4
from gcpa_jax.backbones.pvt import PVTv2
from gcpa_jax.backbones.resnet import ResNet
from gcpa_jax.backbones.swin import Swin

__all__ = ["Backbone", "ConvNeXt", "DINOv2", "MobileNetV4", "PVTv2", "ResNet", "Swin"]
