"""Colour transfer (section 2.2)."""

import jax.numpy as jnp
from jax import Array

from hpca_jax.arrays import normalize


def transfer_colour(layer: Array, chroma: Array) -> Array:
    """Give a grey layer (H, W) the photo's chroma (H, W, 2): (H, W, 3) in 0..1 (eq. 1-4)."""
    # Chroma that spans less than a grey level is rounding noise, which must not be stretched.
    blue, red = (normalize(chroma[..., i], flat=1 - 1e-4) for i in range(2))
    return jnp.stack([normalize(layer.astype(jnp.float32)), blue, red], -1)
