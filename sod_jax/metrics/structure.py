"""The structure measure (Fan et al. 2017)."""

import jax
import jax.numpy as jnp
from jax import Array

from sod_jax.metrics.counting import Tally


def s_measure(tally: Tally) -> Array:
    """S with α = 0.5: the mean of the object-aware and region-aware similarities."""
    values, sizes = tally.values(), tally.by_class.sum(1)
    background, background_variance = _moments(1 - values, tally.by_class[0])
    foreground, foreground_variance = _moments(values, tally.by_class[1])
    objects = sizes[0] * _object_similarity(background, background_variance)
    objects += sizes[1] * _object_similarity(foreground, foreground_variance)
    quadrants = jax.vmap(_region_similarity, (None, 0))(values, tally.counts)
    regions = (quadrants * tally.counts.sum((1, 2))).sum()
    mixed = (objects + regions) / sizes.sum() / 2
    score = jnp.where(sizes[1] == 0, background, jnp.where(sizes[0] == 0, foreground, mixed))
    return jnp.maximum(score, 0)


@jax.jit  # traced once for its many uses
def _moments(values: Array, histogram: Array) -> tuple[Array, Array]:
    """The mean and the sample variance, which is exactly 0 for a single level."""
    count, mode = histogram.sum(), values[histogram.argmax()]
    mean = mode + ((values - mode) * histogram).sum() / jnp.maximum(count, 1)
    variance = (jnp.square(values - mean) * histogram).sum() / jnp.maximum(count - 1, 1)
    return mean, jnp.where(histogram.max() < count, variance, 0)


def _object_similarity(mean: Array, variance: Array) -> Array:
    return 2 * mean / (jnp.square(mean) + 1 + jnp.sqrt(variance))


def _region_similarity(values: Array, counts: Array) -> Array:
    """SSIM between the map and the mask in one quadrant, from its counts (2, 256)."""
    map_mean, map_variance = _moments(values, counts.sum(0))
    mask_mean, mask_variance = _moments(jnp.arange(2.0), counts.sum(1))
    gap = _moments(values, counts[1])[0] - _moments(values, counts[0])[0]
    covariance = gap * mask_variance
    numerator = 4 * map_mean * mask_mean * covariance
    denominator = (map_mean**2 + mask_mean**2) * (map_variance + mask_variance)
    return jnp.where(denominator > 0, numerator / jnp.where(denominator > 0, denominator, 1), 1)
