"""The convolutional MobileNetV4 (Qin et al. 2024)."""

import flax.linen as nn
from jax import Array

from gcpa_jax.backbones.base import Backbone
from gcpa_jax.layers import ConvBN, recomputable

# A stage is its output's channels and its blocks, each as (start, middle, expansion).
Stage = tuple[int, tuple[tuple[int, int, int], ...]]

SMALL: tuple[Stage, ...] = (
    (96, ((5, 5, 3), *[(0, 3, 2)] * 4, (3, 0, 4))),
    (128, ((3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4))),
)
MEDIUM: tuple[Stage, ...] = (
    (80, ((3, 5, 4), (3, 3, 2))),
    (160, ((3, 5, 6), (3, 3, 4), (3, 3, 4), (3, 5, 4), (3, 3, 4), (3, 0, 4), (0, 0, 2), (3, 0, 4))),
    (
        256,
        (
            *((5, 5, 6), (5, 5, 4), (3, 5, 4), (3, 5, 4), (0, 0, 4), (3, 0, 4)),
            *((3, 5, 2), (5, 5, 4), (0, 0, 4), (0, 0, 4), (5, 0, 2)),
        ),
    ),
)


class InvertedBottleneck(nn.Module):
    """Widen and narrow again. `start` and `middle` are depthwise kernels' sides, or 0 for none."""

    features: int
    stride: int
    start: int
    middle: int
    expansion: int

    @nn.compact
    @recomputable
    def __call__(self, x: Array) -> Array:
        y, channels, hidden = x, x.shape[-1], self.expansion * x.shape[-1]
        if self.start:
            y = ConvBN(channels, self.start, groups=channels, relu=False, name="dw_start")(y)
        y = ConvBN(hidden, 1, name="pw_exp")(y)
        if self.middle:
            y = ConvBN(hidden, self.middle, self.stride, groups=hidden, name="dw_mid")(y)
        y = ConvBN(self.features, 1, relu=False, name="pw_proj")(y)
        return x + y if self.stride == 1 else y


class MobileNetV4(Backbone):
    """Features at strides 4, 8, 16 and 32, of the small network or the `medium` one."""

    medium: bool = False

    @nn.compact
    def __call__(self, images: Array) -> list[Array]:
        x = ConvBN(32, stride=2, name="stem")(images)
        features = []
        # The finest stages are a dense 3x3 convolution and a projection.
        for stage, (hidden, width) in enumerate(
            [(128, 48)] if self.medium else [(32, 32), (96, 64)]
        ):
            x = ConvBN(hidden, stride=2, name=f"blocks_{stage}_dense")(x)
            x = ConvBN(width, 1, relu=not self.medium, name=f"blocks_{stage}_project")(x)
            features.append(x)
        for stage, (width, blocks) in enumerate(MEDIUM if self.medium else SMALL, len(features)):
            for index, block in enumerate(blocks):
                stride = 2 if index == 0 else 1
                x = InvertedBottleneck(width, stride, *block, name=f"blocks_{stage}_{index}")(x)
            features.append(x)
        return [*features[:3], ConvBN(960, 1, name="top")(x)]
