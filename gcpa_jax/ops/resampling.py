"""Enlarging and pooling (N, H, W, C), in forms that XLA fuses with their neighbours."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def upsample(x: Array, size: Sequence[int]) -> Array:
    """Resize to `size`, bilinear with half-pixel centres."""
    height, width = size
    if height % x.shape[1] or width % x.shape[2]:
        return jax.image.resize(x, (x.shape[0], height, width, x.shape[3]), "bilinear")
    return _stretch(_stretch(x, 1, height // x.shape[1]), 2, width // x.shape[2])


def _stretch(x: Array, axis: int, factor: int) -> Array:
    """Enlarge by a whole factor as a sum of shifts, which fuses where a matrix product cannot."""
    if factor == 1:
        return x
    length = x.shape[axis]
    offsets = np.tile((np.arange(factor, dtype=np.float32) + 0.5) / factor - 0.5, (length, 1))
    before, after = np.maximum(-offsets, 0), np.maximum(offsets, 0)
    before[0] = after[-1] = 0  # the edges have no neighbour, and keep its share
    padded = jnp.pad(x.astype(jnp.float32), [(1, 1) if a == axis else (0, 0) for a in range(4)])
    total: Any = 0
    for start, weights in enumerate((before, 1 - before - after, after)):
        neighbours = jnp.expand_dims(
            lax.slice_in_dim(padded, start, start + length, axis=axis), axis + 1
        )
        total += neighbours * weights.reshape(length, factor, *[1] * (3 - axis))
    return total.reshape(*x.shape[:axis], length * factor, *x.shape[axis + 1 :]).astype(x.dtype)


@jax.custom_jvp
def max_pool(x: Array) -> Array:
    """ResNet's 3x3 pooling with stride 2, for non-negative values."""
    if jax.default_backend() == "cpu":  # where XLA's pooling takes several times as long
        return reduce(jnp.maximum, window_places(x))
    # Padding comes first, because ONNX conversion drops the pooling operation's own.
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return nn.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding="VALID")


@max_pool.defjvp
def _follow_the_first_maximum(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    """As XLA's own derivative, but from one byte an output and with no scatter."""
    best, *others = window_places(primals[0])
    winner = jnp.zeros(best.shape, jnp.int8)
    for place, values in enumerate(others, 1):
        winner = jnp.where(values > best, place, winner)
        best = jnp.maximum(best, values)
    best, winner = lax.optimization_barrier((best, winner))
    changes = enumerate(window_places(tangents[0]))
    return best, sum(jnp.where(winner == place, change, 0) for place, change in changes)


def window_places(x: Array, stride: int = 2) -> list[Array]:
    """What lies at each of a window's nine places, for every window."""
    _, height, width, _ = x.shape
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return [
        lax.slice(
            x, (0, i, j, 0), (x.shape[0], i + height, j + width, x.shape[3]), (1, stride, stride, 1)
        )
        for i, j in product(range(3), repeat=2)
    ]
