"""Dense motion between two frames, by matching small windows from coarse to fine."""

from itertools import product

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates

from sod_jax.matting.windows import over_window

SIDE = 128  # frames are compared at this size
_LEVELS = 4
_SMOOTHNESS = 0.002  # the cost of a step, so that a plain area moves as the coarser level says


@jax.jit
def find_motion(frame: Array, other: Array) -> tuple[Array, Array]:
    """Where each pixel of `frame` lies in `other`, and how unlike it looks there.

    Args:
        frame: uint8 (SIDE, SIDE, 3).
        other: the same.

    Returns:
        Shifts (2, SIDE, SIDE) down and across, and the mean difference (SIDE, SIDE) in 0..1.
    """
    pyramid = [jnp.moveaxis(jnp.stack([frame, other]), -1, 1) / 255]
    for _ in range(_LEVELS - 1):
        x = pyramid[-1]
        pyramid.append(
            (x[..., ::2, ::2] + x[..., ::2, 1::2] + x[..., 1::2, ::2] + x[..., 1::2, 1::2]) / 4
        )
    shifts = jnp.zeros((2, *pyramid[-1].shape[2:]))
    for level, (first, second) in enumerate(reversed(pyramid)):
        if level:
            shifts = 2 * jax.image.resize(shifts, (2, *first.shape[1:]), "linear")
        shifts += _best_step(first, follow(second, shifts), reach=1 if level > 1 else 2)
        shifts = _mean(shifts, 1)
    difference = jnp.abs(first - follow(second, shifts)).mean(0)
    return shifts, _mean(difference, 1)


def follow(planes: Array, shifts: Array) -> Array:
    """What planes (C, H, W) of the other frame hold where each pixel has moved to."""
    places = list(jnp.indices(shifts.shape[1:]) + shifts)
    return jax.vmap(lambda plane: map_coordinates(plane, places, 1, "nearest"))(planes)


def _best_step(first: Array, second: Array, reach: int) -> Array:
    """The step of at most `reach` that matches each window best, to a fraction of a pixel."""
    side, steps = first.shape[1], list(product(range(2 * reach + 1), repeat=2))
    padded = jnp.pad(second, ((0, 0), (reach, reach), (reach, reach)), "edge")
    moved = jnp.stack([padded[:, i : i + side, j : j + side] for i, j in steps])
    vectors = jnp.array(steps, jnp.float32) - reach
    costs = _mean(jnp.abs(moved - first).mean(1), 2)
    costs += _SMOOTHNESS * jnp.abs(vectors).sum(1)[:, None, None]
    votes = jax.nn.softmax(-4 * costs / (costs.min(0) + 0.002), 0)
    return jnp.einsum("sd,shw->dhw", vectors, votes)


def _mean(x: Array, reach: int) -> Array:
    return over_window(jnp.add, x, reach) / (2 * reach + 1) ** 2
