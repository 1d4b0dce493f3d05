"""ConvNeXt (Liu et al. 2022)."""

import flax.linen as nn
from jax import Array

from gcpa_jax import ops
from gcpa_jax.backbones.base import Backbone
from gcpa_jax.layers import Conv, Dense, layer_norm, recomputable


class ConvNeXtBlock(nn.Module):
    """A depthwise 7x7 convolution and an MLP, scaled and added to the input."""

    @nn.compact
    @recomputable
    def __call__(self, x: Array) -> Array:
        channels = x.shape[-1]
        y = layer_norm(Conv(channels, 7, groups=channels, name="conv_dw")(x), "norm")
        y = Dense(channels, name="fc2")(ops.gelu(Dense(4 * channels, name="fc1")(y)))
        gamma = self.param("gamma", nn.initializers.constant(1e-6), (channels,))
        return x + y * ops.spread(gamma, y)


class ConvNeXt(Backbone):
    """Features at strides 4, 8, 16 and 32. The defaults are ConvNeXt-tiny's."""

    depths: tuple[int, ...] = (3, 3, 9, 3)
    width: int = 96

    @nn.compact
    def __call__(self, images: Array) -> list[Array]:
        x = layer_norm(Conv(self.width, 4, 4, name="stem_0")(images), "stem_1")
        features = []
        for stage, depth in enumerate(self.depths):
            if stage > 0:
                x = layer_norm(x, f"stages_{stage}_downsample_0")
                x = Conv(self.width << stage, 2, 2, name=f"stages_{stage}_downsample_1")(x)
            for index in range(depth):
                x = ConvNeXtBlock(name=f"stages_{stage}_blocks_{index}")(x)
            features.append(x)
        return features
