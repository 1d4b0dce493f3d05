"""ResNet (He et al. 2016), with the stride on the 3x3 convolution as in torchvision."""

import flax.linen as nn
from jax import Array

from gcpa_jax.backbones.base import Backbone
from gcpa_jax.layers import ConvBN, recomputable
from gcpa_jax.ops import max_pool, stored_relu


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions, or a bottleneck that ends four times as wide."""

    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    @recomputable
    def __call__(self, x: Array) -> Array:
        if self.bottleneck:
            y = ConvBN(self.width, 1, name="conv1")(x)
            y = ConvBN(self.width, 3, self.stride, name="conv2")(y)
            y = ConvBN(4 * self.width, 1, relu=False, name="conv3")(y)
        else:
            y = ConvBN(self.width, 3, self.stride, name="conv1")(x)
            y = ConvBN(self.width, 3, relu=False, name="conv2")(y)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = ConvBN(y.shape[-1], 1, self.stride, relu=False, name="shortcut")(x)
        return stored_relu(x + y)


class ResNet(Backbone):
    """Features at strides 4, 8, 16 and 32. The defaults are ResNet-50's."""

    blocks: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    width: int = 64

    @nn.compact
    def __call__(self, images: Array) -> list[Array]:
        x = max_pool(ConvBN(self.width, 7, 2, name="conv1")(images))
        features = []
        for stage, count in enumerate(self.blocks):
            for index in range(count):
                stride = 2 if stage > 0 and index == 0 else 1
                name = f"layer{stage + 1}_{index}"
                x = ResidualBlock(self.width << stage, stride, self.bottleneck, name=name)(x)
            features.append(x)
        return features
