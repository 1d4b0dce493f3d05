"""The paper's four blocks, as its authors released them. Features are (N, H, W, C)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from gcpa_jax.layers import Conv, ConvBN, recomputable
from gcpa_jax.ops import relu, spread, upsample


def modulate(features: Array, weight_and_bias: Array) -> Array:
    """ReLU(W * f + b), where W and b are the halves of one tensor (eq. 9 and 10)."""
    weight, bias = jnp.split(weight_and_bias, 2, axis=-1)
    return relu(weight * features + bias)


@jax.checkpoint  # enlarging again for the gradient costs less than storing the enlarged maps
def interweave(pairs: list[tuple[Array, Array]]) -> Array:
    """ReLU(fine * upsample(coarse)) for each pair, concatenated (eq. 2, 4, 6 and 7)."""
    products = [relu(fine * upsample(coarse, fine.shape[1:3])) for fine, coarse in pairs]
    return jnp.concatenate(products, -1)


class ChannelGate(nn.Module):
    """Project `x` to `width` channels and weight each by the spatial mean of `top`."""

    width: int

    @nn.compact
    def __call__(self, x: Array, top: Array) -> Array:
        pooled = top.astype(jnp.float32).mean((1, 2), keepdims=True).astype(top.dtype)
        hidden = relu(Conv(self.width, 1, name="squeeze")(pooled))
        excited = Conv(self.width, 1, name="excite")(hidden).astype(jnp.float32)
        projected = ConvBN(self.width, 1, name="project")(x)
        return projected * spread(nn.sigmoid(excited), projected)  # eq. 11-15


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
    @recomputable
    def __call__(self, x: Array) -> Array:
        compressed = ConvBN(self.width, name="compress")(x)  # eq. 8
        return modulate(compressed, Conv(2 * self.width, name="modulation")(compressed))  # eq. 9


class FeatureInterweavedAggregation(nn.Module):
    """FIA (eq. 1-7): detail, semantics and context mask one another, at the size of `low`."""

    width: int
    low_kernel: int = 3  # the paper's text has 1

    @nn.compact
    @recomputable
    def __call__(self, low: Array, high: Array, context: Array | None) -> Array:
        low = ConvBN(self.width, self.low_kernel, name="low")(low)
        high = ConvBN(self.width, name="high")(high)
        detail_mask = Conv(self.width, name="detail_mask")(low)  # eq. 3
        semantic_mask = Conv(self.width, name="semantic_mask")(high)  # eq. 1
        pairs = [(detail_mask, high), (low, semantic_mask)]  # eq. 4 and 2
        if context is not None:
            context = ConvBN(self.width, name="context")(context)
            context_mask = Conv(self.width, name="context_mask")(context)  # eq. 5
            pairs.append((low, context_mask))  # eq. 6
        return ConvBN(self.width, name="fuse")(interweave(pairs))  # eq. 7


class ConcatAggregation(nn.Module):
    """The U-Net baseline of the paper's Table 3: enlarge, concatenate, convolve."""

    width: int

    @nn.compact
    @recomputable
    def __call__(self, low: Array, high: Array, context: Array | None) -> Array:
        coarse = [upsample(x, low.shape[1:3]) for x in (high, context) if x is not None]
        return ConvBN(self.width, name="fuse")(jnp.concatenate([low, *coarse], -1))
