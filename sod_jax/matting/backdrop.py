"""Clearing the parts of a subject through which a plain backdrop shows: holes, gaps, counters."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from sod_jax.imaging.resizing import flatten
from sod_jax.matting.tiles import change_alpha, find_tiles
from sod_jax.matting.windows import over_window

_SAMPLES = 256  # on each side of the photo
_LEAST_TOLERANCE, _MOST_TOLERANCE = 10, 48  # in levels; a backdrop that needs more is not plain


def clear_backdrop(photo: Image.Image, alpha: np.ndarray) -> np.ndarray | None:
    """Uint8 alpha without what has the backdrop's colour, or None if the backdrop is not plain."""
    colours, shares = (
        np.asarray(flatten(x.resize((_SAMPLES, _SAMPLES), Image.Resampling.NEAREST)), np.float32)
        for x in (photo, Image.fromarray(alpha))
    )
    outside = colours[shares[..., 0] < 16]
    if not len(outside):
        return None
    colour = np.median(outside, 0)
    tolerance = _LEAST_TOLERANCE + 1.5 * np.quantile(np.abs(outside - colour).max(1), 0.85)
    if tolerance > _MOST_TOLERANCE:
        return None
    key_out = partial(_key_out, colour, np.float32(tolerance))
    return change_alpha(key_out, photo, alpha, find_tiles(alpha, np.any))


@jax.jit
def _key_out(colour: Array, tolerance: Array, tiles: Array) -> Array:
    """Near a patch of the colour, alpha is a pixel's distance from it over the subject's."""
    distance = jnp.abs(tiles[..., :3] - colour).max(-1)
    # A match must be three pixels wide, so that a glint makes no hole.
    is_patch = over_window(jnp.maximum, distance, 1) < tolerance
    is_near = over_window(jnp.logical_or, is_patch, 3)
    subject = 0.9 * over_window(jnp.maximum, distance, 2)
    share = ((distance - tolerance) / jnp.maximum(subject - tolerance, tolerance)).clip(0, 1)
    return jnp.minimum(tiles[..., 3] / 255, jnp.where(is_near, share, 1))
