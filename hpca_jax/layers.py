"""Bit-plane stratification (section 2.1)."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array


def to_ycbcr(image: Array) -> tuple[Array, Array]:
    """RGB (H, W, 3) in 0..255 -> integer luma (H, W) and chroma (H, W, 2)."""
    # Integers, so that every device rounds a luma of exactly one half the same way.
    red, green, blue = jnp.moveaxis(jnp.round(image).astype(jnp.int32), -1, 0)
    luma = 299 * red + 587 * green + 114 * blue
    chroma = jnp.stack([(1000 * blue - luma) / 1772, (1000 * red - luma) / 1402], -1)
    return (luma + 500) // 1000, chroma


def bit_layers(luma: Array, layers: Sequence[int] = range(1, 9)) -> Array:
    """Integer (H, W) -> (layers, H, W), where layer k has its k - 1 lowest bits zeroed."""
    return luma & jnp.array([256 - (1 << (k - 1)) for k in layers])[:, None, None]
