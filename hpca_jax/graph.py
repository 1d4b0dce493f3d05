"""Beyond the paper: spread saliency between similar neighbours, and hold the border at 0."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve

from hpca_jax.superpixels import Superpixels


def propagate(
    seeds: Array,
    superpixels: Superpixels,
    *,
    weight: float = 10.0,
    sigma: float = 0.35,
    border_weight: float = 1.0,
) -> Array:
    """(K,): the x that minimises Σ seed (x - 1)² + Σ border x² + Σ W (x_i - x_j)²."""
    labels, count = superpixels.labels, len(seeds)
    rim = jnp.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    border = jnp.zeros(count, bool).at[rim].set(border_weight > 0)

    linked = superpixels.touching() | (border[:, None] & border)
    distances = superpixels.distances() / (sigma * superpixels.neighbour_distance())
    affinity = weight * linked * (jnp.exp(-jnp.square(distances) / 2) + 0.005)
    system = jnp.diag(affinity.sum(1) + seeds + border_weight * border + 1e-4) - affinity
    return solve(system, seeds, assume_a="pos")
