"""SLIC superpixels (section 3.2), on a fixed grid so that every shape is static."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from hpca_jax.arrays import pixel_grid


class Superpixels(NamedTuple):
    """K superpixels of an (S, S) image. An empty one has size 0 and means of 0."""

    labels: Array  # (S, S)
    sizes: Array  # (K,)
    colours: Array  # (K, 3), the mean colour
    positions: Array  # (K, 2), the mean row and column as shares of the side

    def mean(self, values: Array) -> Array:
        """Average (S, S) over each superpixel: (K,)."""
        sums = jnp.zeros_like(self.sizes).at[self.labels.ravel()].add(values.ravel())
        return sums / jnp.maximum(self.sizes, 1)

    def distances(self) -> Array:
        """The L2 distances between mean colours: (K, K)."""
        return jnp.sqrt(sum(jnp.square(x[:, None] - x) for x in self.colours.T))

    def touching(self) -> Array:
        """(K, K): whether two different superpixels own adjacent pixels."""
        labels, count = self.labels, len(self.sizes)
        pairs = jnp.zeros((count, count), bool).at[labels[:-1], labels[1:]].set(True)
        pairs = pairs.at[labels[:, :-1], labels[:, 1:]].set(True)
        return (pairs | pairs.T) & ~jnp.eye(count, dtype=bool)

    def neighbour_distance(self) -> Array:
        """The mean colour distance between touching superpixels: the image's own colour scale."""
        touching = self.touching()
        return jnp.maximum(
            (self.distances() * touching).sum() / jnp.maximum(touching.sum(), 1), 1e-4
        )


def slic(
    image: Array, *, cells: int = 12, compactness: float = 0.1, iterations: int = 4
) -> Superpixels:
    """Cluster (S, S, 3) by colour and place. A pixel may join the 3x3 cells around its own."""
    size, count = len(image), cells**2
    step = size // cells
    features = jnp.concatenate([image, pixel_grid(size), jnp.ones((size, size, 1))], -1)
    # (cell, feature, pixel of the cell): each cell then meets its nine candidates as one block.
    features = features.reshape(cells, step, cells, step, 6).transpose(0, 2, 4, 1, 3)
    features = features.reshape(count, 6, step**2)
    pixels = features.swapaxes(1, 2).reshape(-1, 6)
    near = (jnp.arange(cells)[:, None] + jnp.arange(-1, 2)).clip(0, cells - 1)
    candidates = (near[:, None, :, None] * cells + near[None, :, None, :]).reshape(count, 9)
    weights = (1, 1, 1, *[(compactness * cells) ** 2] * 2)

    def update(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        sums, centres = state[1:]
        centres = jnp.where(sums[:, 5:] > 0, sums[:, :5] / jnp.maximum(sums[:, 5:], 1), centres)
        labels = _nearest(features, candidates, centres[candidates], weights)
        return labels, jnp.zeros_like(sums).at[labels.ravel()].add(pixels), centres

    grid = jnp.broadcast_to(jnp.arange(count)[:, None], (count, step**2))
    start = (grid, features.sum(-1), jnp.zeros((count, 5)))
    labels, sums, _ = lax.fori_loop(0, iterations, update, start)
    means = sums / jnp.maximum(sums[:, 5:], 1)
    labels = labels.reshape(cells, cells, step, step).transpose(0, 2, 1, 3).reshape(size, size)
    return Superpixels(labels, sums[:, 5], means[:, :3], means[:, 3:5])


def _nearest(
    features: Array, candidates: Array, centres: Array, weights: tuple[float, ...]
) -> Array:
    """Label features (C, 6, P) with the nearest of centres (C, 9, 5). Unrolled, so it fuses."""
    choices = jnp.zeros_like(features[:, 0], jnp.int32)
    least = jnp.full_like(features[:, 0], jnp.inf)
    for index in range(centres.shape[1]):
        distance = sum(
            weight * jnp.square(features[:, i] - centres[:, index, i, None])
            for i, weight in enumerate(weights)
        )
        choices = jnp.where(distance < least, candidates[:, index, None], choices)
        least = jnp.minimum(least, distance)
    return choices
