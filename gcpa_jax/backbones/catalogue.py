"""The backbones that a config can name. To add one, add its record here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn

from gcpa_jax.backbones.convnext import ConvNeXt
from gcpa_jax.backbones.dinov2 import DINOv2
from gcpa_jax.backbones.mobilenet import MobileNetV4
from gcpa_jax.backbones.pvt import PVTv2
from gcpa_jax.backbones.resnet import ResNet
from gcpa_jax.backbones.swin import Swin
from gcpa_jax.torch_names import RESNET_RENAMES, State, from_dinov2, from_renamed

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


@dataclass(frozen=True)
class BackboneRecord:
    """All that is particular to one backbone.

    Attributes:
        module: the Flax module.
        repository: where its pretrained weights are on Hugging Face, if it has any.
        convert: (a PyTorch state dict, the module's variable shapes) -> its variables.
        mean: what those weights expect to be taken from RGB in 0..255.
        std: what they expect it to be divided by.
    """

    module: nn.Module
    repository: str | None
    convert: Callable[[State, Any], dict[str, Any]]
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD


_MLP = {r"\.(fc\d|dwconv)\.": r".mlp.\1."}
_resnet = partial(from_renamed, renames=RESNET_RENAMES, classifier=r"fc\.")
_convnext = partial(from_renamed, renames=_MLP, classifier=r"head\.")
_swin = partial(
    from_renamed,
    renames={
        **_MLP,
        "^embed_norm": "patch_embed.norm",
        "^embed": "patch_embed.proj",
        "offset_bias": "relative_position_bias_table",
    },
    classifier=r"head\.|norm\.",
)
_pvt = partial(
    from_renamed,
    renames={
        **_MLP,
        "embed_norm": "downsample.norm",
        "embed": "downsample.proj",
        "stages.0.downsample": "patch_embed",
    },
    classifier=r"head\.",
)


def _mobilenet(dense: tuple[str, str], project: tuple[str, str]) -> Any:
    """timm names the convolution and the norm of the finest stages differently in each size."""
    ours = ("dense.conv", "dense.bn", "project.conv", "project.bn")
    renames = dict(zip(ours, (*dense, *project), strict=True))
    renames |= {"^stem.conv": "conv_stem", "^stem.bn": "bn1"}
    renames |= {"^top.conv": "blocks.4.0.conv", "^top.bn": "blocks.4.0.bn1"}
    return partial(from_renamed, renames=renames, classifier=r"(conv_head|norm_head|classifier)\.")


BACKBONES = {
    "tiny": BackboneRecord(ResNet((1, 1, 1, 1), bottleneck=False, width=8), None, _resnet),
    "resnet18": BackboneRecord(ResNet((2, 2, 2, 2), False), "timm/resnet18.tv_in1k", _resnet),
    "resnet34": BackboneRecord(ResNet(bottleneck=False), "timm/resnet34.tv_in1k", _resnet),
    "resnet50": BackboneRecord(ResNet(), "timm/resnet50.tv_in1k", _resnet),
    "resnet101": BackboneRecord(ResNet((3, 4, 23, 3)), "timm/resnet101.tv_in1k", _resnet),
    "dinov2-small": BackboneRecord(DINOv2(), "facebook/dinov2-small", from_dinov2),
    "dinov2-base": BackboneRecord(DINOv2(768, heads=12), "facebook/dinov2-base", from_dinov2),
    "convnext-tiny": BackboneRecord(ConvNeXt(), "timm/convnext_tiny.fb_in22k_ft_in1k", _convnext),
    "convnext-base": BackboneRecord(
        ConvNeXt((3, 3, 27, 3), 128), "timm/convnext_base.fb_in22k_ft_in1k", _convnext
    ),
    "swin-tiny": BackboneRecord(Swin(), "timm/swin_tiny_patch4_window7_224.ms_in1k", _swin),
    "swin-base": BackboneRecord(
        Swin((2, 2, 18, 2), 128), "timm/swin_base_patch4_window7_224.ms_in22k_ft_in1k", _swin
    ),
    "pvtv2-b2": BackboneRecord(PVTv2(), "timm/pvt_v2_b2.in1k", _pvt),
    "pvtv2-b5": BackboneRecord(PVTv2((3, 6, 40, 3), (4, 4, 4, 4)), "timm/pvt_v2_b5.in1k", _pvt),
    "mobilenetv4-small": BackboneRecord(
        MobileNetV4(),
        "timm/mobilenetv4_conv_small.e2400_r224_in1k",
        _mobilenet(("0.conv", "0.bn1"), ("1.conv", "1.bn1")),
    ),
    "mobilenetv4-medium": BackboneRecord(
        MobileNetV4(medium=True),
        "timm/mobilenetv4_conv_medium.e500_r256_in1k",
        _mobilenet(("0.conv_exp", "0.bn1"), ("0.conv_pwl", "0.bn2")),
    ),
}
