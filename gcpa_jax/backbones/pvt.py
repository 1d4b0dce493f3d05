"""The second Pyramid Vision Transformer (Wang et al. 2022)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from gcpa_jax import ops
from gcpa_jax.backbones.base import Backbone
from gcpa_jax.layers import Conv, Dense, layer_norm, recomputable

# For each stage: the heads of 64 channels, and how far its keys and values are shrunk.
HEADS = (1, 2, 5, 8)
REDUCTIONS = (8, 4, 2, 1)


class ReducedAttention(nn.Module):
    """Every pixel attends to a map that is `reduction` times as coarse."""

    heads: int
    reduction: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        count, channels, coarse = x.shape[0], x.shape[-1], x
        if self.reduction > 1:
            coarse = Conv(channels, self.reduction, self.reduction, name="sr")(x)
            coarse = layer_norm(coarse, "norm", 1e-5)
        query = Dense(channels, name="q")(x)
        key, value = jnp.split(Dense(2 * channels, name="kv")(coarse), 2, -1)
        by_head = [
            part.reshape(count, part.shape[1] * part.shape[2], self.heads, channels // self.heads)
            for part in (query, key, value)
        ]
        return Dense(channels, name="proj")(ops.attend(*by_head).reshape(x.shape))


class PyramidBlock(nn.Module):
    """Attention, then an MLP whose depthwise convolution stands in for position embeddings."""

    heads: int
    reduction: int
    expansion: int

    @nn.compact
    @recomputable
    def __call__(self, x: Array) -> Array:
        x += ReducedAttention(self.heads, self.reduction, name="attn")(layer_norm(x, "norm1"))
        hidden = self.expansion * x.shape[-1]
        y = Dense(hidden, name="fc1")(layer_norm(x, "norm2"))
        y = ops.gelu(Conv(hidden, groups=hidden, name="dwconv")(y))
        return x + Dense(x.shape[-1], name="fc2")(y)


class PVTv2(Backbone):
    """Features at strides 4, 8, 16 and 32. The defaults are PVTv2-b2's."""

    depths: tuple[int, ...] = (3, 4, 6, 3)
    expansions: tuple[int, ...] = (8, 8, 4, 4)

    @nn.compact
    def __call__(self, x: Array) -> list[Array]:
        features = []
        for stage, depth in enumerate(self.depths):
            size, stride = (3, 2) if stage else (7, 4)
            x = Conv(64 * HEADS[stage], size, stride, name=f"stages_{stage}_embed")(x)
            x = layer_norm(x, f"stages_{stage}_embed_norm", 1e-5)
            for index in range(depth):
                settings = HEADS[stage], REDUCTIONS[stage], self.expansions[stage]
                x = PyramidBlock(*settings, name=f"stages_{stage}_blocks_{index}")(x)
            features.append(x := layer_norm(x, f"stages_{stage}_norm"))
        return features
