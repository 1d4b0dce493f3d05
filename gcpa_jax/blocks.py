"""The paper's four blocks, as its authors released them. Features are (N, H, W, C)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from gcpa_jax.layers import Conv, ConvBN
from gcpa_jax.ops import upsample


def modulate(features: Array, weight_and_bias: Array) -> Array:
    """ReLU(W * f + b), where W and b are the halves of one tensor (eq. 9 and 10)."""
    weight, bias = jnp.split(weight_and_bias, 2, axis=-1)
    return nn.relu(weight * features + bias)


class ChannelGate(nn.Module):
    """Project `x` to `width` channels and weight each by the spatial mean of `top`."""

    width: int

    @nn.compact
    def __call__(self, x: Array, top: Array) -> Array:
        pooled = top.astype(jnp.float32).mean((1, 2), keepdims=True).astype(top.dtype)
        hidden = nn.relu(Conv(self.width, 1, name="squeeze")(pooled))
        weights = nn.sigmoid(Conv(self.width, 1, name="excite")(hidden))  # eq. 11 and 13
        return ConvBN(self.width, 1, name="project")(x) * weights  # eq. 12, 14 and 15


class GlobalContextFlow(nn.Module):
    """GCF (eq. 13-15): the global context that one decoder stage draws from the top features."""

    width: int

    @nn.compact
    def __call__(self, top: Array) -> Array:
        return ChannelGate(self.width, name="gate")(top, top)


class HeadAttention(nn.Module):
    """HA (eq. 10-12): spatial, then channel attention on the top features."""

    width: int

    @nn.compact
    def __call__(self, top: Array) -> Array:
        compressed = ConvBN(self.width, name="compress")(top)
        attended = modulate(compressed, Conv(2 * self.width, name="modulation")(top))  # eq. 10
        return ChannelGate(self.width, name="gate")(attended, top)


class SelfRefinement(nn.Module):
    """SR (eq. 8-9): features rescale and shift themselves."""

    width: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        compressed = ConvBN(self.width, name="compress")(x)  # eq. 8
        return modulate(compressed, Conv(2 * self.width, name="modulation")(compressed))  # eq. 9


class FeatureInterweavedAggregation(nn.Module):
    """FIA (eq. 1-7): detail, semantics and context mask one another, at the size of `low`."""

    width: int
    low_kernel: int = 3  # the paper's text has 1

    @nn.compact
    def __call__(self, low: Array, high: Array, context: Array | None) -> Array:
        size = low.shape[1:3]
        low = ConvBN(self.width, self.low_kernel, name="low")(low)
        high = ConvBN(self.width, name="high")(high)
        detail_mask = Conv(self.width, name="detail_mask")(low)  # eq. 3
        semantic_mask = upsample(Conv(self.width, name="semantic_mask")(high), size)  # eq. 1
        products = [detail_mask * upsample(high, size), semantic_mask * low]  # eq. 4 and 2
        if context is not None:
            context = ConvBN(self.width, name="context")(context)
            context_mask = upsample(Conv(self.width, name="context_mask")(context), size)  # eq. 5
            products.append(context_mask * low)  # eq. 6
        return ConvBN(self.width, name="fuse")(nn.relu(jnp.concatenate(products, -1)))  # eq. 7


class ConcatAggregation(nn.Module):
    """The U-Net baseline of the paper's Table 3: enlarge, concatenate, convolve."""

    width: int

    @nn.compact
    def __call__(self, low: Array, high: Array, context: Array | None) -> Array:
        coarse = [upsample(x, low.shape[1:3]) for x in (high, context) if x is not None]
        return ConvBN(self.width, name="fuse")(jnp.concatenate([low, *coarse], -1))
