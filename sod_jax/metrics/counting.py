"""The pass over the pixels. It counts in integers, so it is exact at any size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sod_jax.levels import LEVELS, binarise, to_levels


class Tally(NamedTuple):
    """Pixel counts (4, 2, 256) by quadrant about the mask's centroid, class and map level."""

    counts: Array

    @property
    def by_class(self) -> Array:
        """(2, 256): the background's histogram, then the foreground's."""
        return self.counts.sum(0)

    @jax.jit  # traced once, though every measure uses it
    def stretch(self) -> tuple[Array, Array]:
        """The level that maps to 0, and the span that maps to 1. A constant map is left alone."""
        used = self.by_class.sum(0) > 0
        low, high = used.argmax(), LEVELS - 1 - used[::-1].argmax()
        return jnp.where(high > low, low, 0), jnp.where(high > low, high - low, LEVELS - 1)

    def values(self) -> Array:
        """(256,): each level's stretched value."""
        low, span = self.stretch()
        return (jnp.arange(LEVELS) - low) / span


def tally(saliency: ArrayLike, mask: ArrayLike, shape: ArrayLike | None = None) -> Tally:
    """Count a map against its mask, both (H, W).

    The map is integer 0..255 or float 0..1. The mask is boolean, 0..1 or 0..255. In a padded
    batch, `shape` is the (height, width) of the real part, at the top left.
    """
    saliency, mask = jnp.asarray(saliency), jnp.asarray(mask)
    if saliency.shape != mask.shape or mask.ndim != 2:
        raise ValueError(f"a map and mask must both be (H, W): {saliency.shape}, {mask.shape}")
    bins = _first_bins(mask, shape) + to_levels(saliency).astype(jnp.int32)
    counts = jnp.zeros(17 * LEVELS, jnp.int32).at[bins.ravel()].add(1, wrap_negative_indices=False)
    return Tally(counts[: 8 * LEVELS].reshape(4, 2, LEVELS))


def _first_bins(mask: Array, shape: ArrayLike | None) -> Array:
    """(H, W): the first bin of each pixel's quadrant and class."""
    rows, columns = (jnp.arange(side) for side in mask.shape)
    height, width = mask.shape if shape is None else jnp.asarray(shape)
    inside = binarise(jnp.where((rows < height)[:, None] & (columns < width), mask, False))
    # A CPU sums floats several times as fast, and these sums are exact.
    ones = inside.astype(jnp.float32 if max(mask.shape) <= 2**24 else jnp.int32)
    in_rows, in_columns = (ones.sum(axis).astype(jnp.int32) for axis in (1, 0))
    # Each row and column adds its share of the bin. Padding lands past the last real one.
    below = jnp.where(rows < height, 4 * (rows > _centre(rows, in_rows)), 8)
    right = jnp.where(columns < width, 2 * (columns > _centre(columns, in_columns)), 8)
    return (below[:, None] + right + inside) * LEVELS


def _centre(coordinates: Array, counts: Array) -> Array:
    """The foreground's mean coordinate, with a half rounded to even."""
    whole, remainder, count = exact_mean(coordinates, counts)
    return whole + (2 * remainder + whole % 2 > count)


def exact_mean(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """A weighted mean of integers as (quotient, remainder, divisor), though its sum overflows.

    A float estimate leaves a small residual, which wrapping 32-bit sums give exactly.
    """
    count = jnp.maximum(weights.sum(dtype=jnp.int32), 1)
    estimate = ((values.astype(jnp.float32) * weights).sum() / count).astype(jnp.int32)
    residual = (values * weights).sum(dtype=jnp.int32) - estimate * count
    return estimate + residual // count, residual % count, count
