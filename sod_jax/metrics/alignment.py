"""The enhanced-alignment measure, E (Fan et al. 2018), of binary maps that are given as counts."""

import jax.numpy as jnp
from jax import Array


def enhanced_alignment(false: Array, true: Array, background: Array, foreground: Array) -> Array:
    """E of a map with these false and true positives, on a mask with these class sizes.

    E is a mean over pixels. A pixel's term depends only on whether the map and the mask are on
    there, so there are four terms, and each is weighted by how many pixels have it.
    """
    total, selected = background + foreground, false + true
    # Each binary image, less its mean, has one value where it is on and one where it is off.
    map_on, map_off = (total - selected) / total, -selected / total
    mask_on, mask_off = background / total, -foreground / total
    agreement = (
        true * _enhanced(map_on, mask_on)
        + false * _enhanced(map_on, mask_off)
        + (foreground - true) * _enhanced(map_off, mask_on)
        + (background - false) * _enhanced(map_off, mask_off)
    )
    # A uniform mask has nothing to align with, so there E is the share of right pixels.
    right = jnp.where(foreground == 0, total - selected, selected)
    return jnp.where((foreground == 0) | (background == 0), right, agreement) / total


def _enhanced(first: Array, second: Array) -> Array:
    """1 where two deviations are equal, and 0 where they are opposite."""
    alignment = 2 * first * second / jnp.maximum(first * first + second * second, 1e-30)
    return jnp.square(1 + alignment) / 4
