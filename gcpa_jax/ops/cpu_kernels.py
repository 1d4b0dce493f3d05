"""Convolutions in forms that XLA runs well on a CPU. Use them through `ops`."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Winograd's F(4x4, 3x3) transforms (Lavin and Gray, CVPR 2016).
_INPUT_TRANSFORM = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_FILTER_TRANSFORM = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_OUTPUT_TRANSFORM = (
    (1, 1, 1, 1, 1, 0),
    (0, 1, -1, 2, -2, 0),
    (0, 1, 1, 4, 4, 0),
    (0, 1, -1, 8, -8, 1),
)


@jax.jit
def winograd(x: Array, filters: Array) -> Array:
    """A 3x3 convolution with a quarter of the multiplications, in tiles of 4x4 outputs."""
    count, height, width, channels = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    x = jnp.pad(x, ((0, 0), (1, 4 * rows - height + 1), (1, 4 * columns - width + 1), (0, 0)))
    tiles = _combine(_INPUT_TRANSFORM, [_every_fourth(x, i, rows, 1) for i in range(6)])
    tiles = _combine(_INPUT_TRANSFORM, [_every_fourth(tiles, i, columns, 3) for i in range(6)])
    # Tiles are indexed (column frequency, row frequency), so the filters must be too.
    transform = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM).reshape(6, 6, 9)
    spectrum = transform.swapaxes(0, 1).reshape(36, 9).astype(x.dtype) @ filters.reshape(9, -1)
    y = tiles.reshape(36, -1, channels) @ spectrum.reshape(36, channels, -1)
    y = _combine(_OUTPUT_TRANSFORM, list(y.reshape(6, 6, count, rows, columns, -1)))
    y = _combine(_OUTPUT_TRANSFORM, list(y.swapaxes(0, 1)))
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(count, 4 * rows, 4 * columns, -1)
    return y[:, :height, :width]


def _every_fourth(x: Array, start: int, count: int, axis: int) -> Array:
    return lax.slice_in_dim(x, start, start + 4 * count - 3, 4, axis)


def _combine(matrix: Sequence[Sequence[float]], parts: Sequence[Array]) -> Array:
    """`matrix @ parts` as sums, which skip the zeros and fuse with their neighbours."""
    terms = [[c * part for c, part in zip(row, parts, strict=True) if c] for row in matrix]
    return jnp.stack([sum(row[1:], row[0]) for row in terms])


def filter_gradient(x: Array, cotangent: Array) -> Array:
    """The gradient (3, 3, C, O) of a convolution of (N, H, W, C), one cached image at a time."""
    _, height, width, channels = x.shape
    # With both padded to the same width and flattened, each tap is one contiguous slice.
    length = height * (width + 2) - 2
    offsets = [row * (width + 2) + column for row in range(3) for column in range(3)]

    def add(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        inputs = jnp.pad(pair[0], ((1, 1), (1, 1), (0, 0))).reshape(-1, channels)
        outputs = jnp.pad(pair[1], ((0, 0), (0, 2), (0, 0))).reshape(length + 2, -1)
        outputs = lax.optimization_barrier(outputs[:length].T)  # transposed once, not nine times
        return total + jnp.stack([outputs @ inputs[i : i + length] for i in offsets]), None

    zeros = jnp.zeros((9, cotangent.shape[-1], channels), x.dtype)
    return lax.scan(add, zeros, (x, cotangent))[0].swapaxes(1, 2).reshape(3, 3, channels, -1)


def depthwise(x: Array, filters: Array, stride: int) -> Array:
    """A convolution of each channel alone, as a sum of shifts. Filters are (K, K, 1, C), K odd."""
    _, height, width, _ = x.shape
    size = len(filters)
    x = jnp.pad(x, ((0, 0), *[(size // 2, size // 2)] * 2, (0, 0)))

    def add_row(total: Array, numbered: tuple[Array, Array]) -> tuple[Array, None]:
        row, taps = numbered
        strip = lax.dynamic_slice_in_dim(x, row, height, 1)[:, ::stride]
        for column in range(size):
            total += strip[:, :, column : column + width : stride] * taps[column]
        return total, None

    zeros = jnp.zeros_like(x[:, :height:stride, :width:stride])
    return lax.scan(add_row, zeros, (jnp.arange(size), filters))[0]


def depthwise_filter_gradient(x: Array, cotangent: Array, size: int) -> Array:
    """The gradient (K, K, 1, C) of `depthwise` with stride 1."""
    x = jnp.pad(x, ((0, 0), *[(size // 2, size // 2)] * 2, (0, 0)))
    width = cotangent.shape[2]

    def add_image(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        def one_row(row: Array) -> Array:
            strip = lax.dynamic_slice_in_dim(pair[0], row, len(pair[1]))
            return jnp.stack([(strip[:, i : i + width] * pair[1]).sum((0, 1)) for i in range(size)])

        return total + lax.map(one_row, jnp.arange(size)), None

    return lax.scan(add_image, jnp.zeros((size, size, x.shape[3])), (x, cotangent))[0][:, :, None]
