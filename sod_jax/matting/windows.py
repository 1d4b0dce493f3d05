"""Sums and extremes over the neighbours of each pixel, on planes (..., H, W)."""

from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_CELL = 4


def over_window(combine: Callable[[Array, Array], Array], x: Array, reach: int) -> Array:
    """Combine the square of pixels within `reach`. The border is repeated."""
    for axis in (x.ndim - 2, x.ndim - 1):
        padded = jnp.pad(
            x, [(reach, reach) if a == axis else (0, 0) for a in range(x.ndim)], "edge"
        )
        shifts = range(2 * reach + 1)
        x = reduce(
            combine, [lax.slice_in_dim(padded, i, i + x.shape[axis], 1, axis) for i in shifts]
        )
    return x


def add_up(x: Array, axis: int = -1) -> Array:
    """The sum over a short axis. Written out, it fuses, which a CPU runs much faster."""
    return reduce(jnp.add, jnp.unstack(x, axis=axis))


def nearest_mean(weighted: Array, weights: Array) -> Array:
    """A weighted mean (N, C, H, W) over a few pixels, and over more where those weigh little.

    Args:
        weighted: values times their weights.
        weights: (N, 1, H, W), where H and W are multiples of four.
    """
    sums = jnp.concatenate([weighted, weights], 1)
    cells = _add_cells(_add_cells(sums, 2), 3)
    # Each wider blur counts less, and needs no more than cells of several pixels.
    total = (
        _blur(sums, 2.5, 1) + 0.3**2 * _blur(cells, 10, _CELL) + 0.06**2 * _blur(cells, 40, _CELL)
    )
    return total[:, :-1] / (total[:, -1:] + 1e-12)


def _add_cells(x: Array, axis: int) -> Array:
    return add_up(x.reshape(*x.shape[:axis], -1, _CELL, *x.shape[axis + 1 :]), axis + 1)


def _blur(x: Array, sigma: float, cell: int) -> Array:
    """A Gaussian of the sums over cells (N, C, H / cell, W / cell), at each pixel."""

    def gaussian(cells: int) -> np.ndarray:
        distance = np.arange(cells * cell) - (cell * np.arange(cells) + (cell - 1) / 2)[:, None]
        # The floor keeps out subnormal numbers, which are slow.
        return (np.exp(-np.minimum((distance / sigma) ** 2 / 2, 20)) / sigma).astype(np.float32)

    return (x.swapaxes(2, 3) @ gaussian(x.shape[2])).swapaxes(2, 3) @ gaussian(x.shape[3])
