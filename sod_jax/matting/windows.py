"""Sums and extremes over the neighbours of each pixel, on planes (..., H, W)."""

from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax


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
        weights: (N, 1, H, W).
    """
    sums = jnp.concatenate([weighted, weights], 1)
    down, across = (_gaussians(length) for length in sums.shape[2:])
    blurred = [
        ((sums @ columns).swapaxes(2, 3) @ rows).swapaxes(2, 3)
        for rows, columns in zip(down, across, strict=True)
    ]
    total = reduce(jnp.add, blurred)
    return total[:, :-1] / (total[:, -1:] + 1e-12)


def _gaussians(length: int) -> Array:
    """Blurs of three widths as symmetric matrices (3, length, length). Wide ones count less."""
    distance = jnp.arange(length) - jnp.arange(length)[:, None]
    sigmas, gains = jnp.array([[2.5, 10, 40], [1, 0.3, 0.06]])[..., None, None]
    # The floor keeps out subnormal numbers, which are slow.
    return gains / sigmas * jnp.exp(-jnp.minimum((distance / sigmas) ** 2 / 2, 20))
