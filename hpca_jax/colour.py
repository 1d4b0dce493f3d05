"""Colour features (section 3.2)."""

from jax import Array

from hpca_jax.superpixels import Superpixels


def colour_distinctness(superpixels: Superpixels) -> Array:
    """(K,): each superpixel's colour distance to all others, weighted by their size (eq. 8)."""
    return (superpixels.distances() * superpixels.sizes).sum(1) / superpixels.labels.size
