"""The Gaussian priors (section 3.3)."""

import jax.numpy as jnp
from jax import Array

from hpca_jax.arrays import einsum, pixel_centres
from hpca_jax.superpixels import Superpixels

CENTRE_WEIGHT = 5.0


def gaussians(centres: Array, weights: Array, size: int, sigma: float) -> Array:
    """(size, size): the weighted sum of Gaussians at `centres` (M, 2), in shares of the side."""
    profiles = jnp.exp(-jnp.square(pixel_centres(size) - centres[..., None]) / (2 * sigma**2))
    return einsum("mh,mw->hw", weights[:, None] * profiles[:, 0], profiles[:, 1])


def gaussian_prior(fused: Array, superpixels: Superpixels, *, sigma: float = 0.2) -> Array:
    """G of eq. 10: Gaussians at the centre, and at the centroid of each level set of `fused`."""
    members = (fused > jnp.arange(10)[:, None] / 10) * superpixels.sizes
    areas = members.sum(1)
    centroids = einsum("tk,kd->td", members, superpixels.positions) / jnp.maximum(areas, 1)[:, None]
    centres = jnp.concatenate([centroids, jnp.full((1, 2), 0.5)])
    return gaussians(centres, jnp.append(areas > 0, CENTRE_WEIGHT), len(superpixels.labels), sigma)


def center(size: int, *, sigma: float = 0.25) -> Array:
    """(size, size): the image-blind baseline, one Gaussian in the middle."""
    return gaussians(jnp.full((1, 2), 0.5), jnp.ones(1), size, sigma)
