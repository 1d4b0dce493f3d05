"""Convolutions in forms that XLA runs well on a CPU. Use them through `ops`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gcpa_jax.ops.resampling import window_places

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


# Both axes of the filters at once. Tiles are indexed (column frequency, row frequency).
_TO_SPECTRUM: Any = (
    np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM).reshape(6, 6, 9).swapaxes(0, 1).reshape(36, 9)
).astype(np.float32)
_FROM_SPECTRUM: Any = (
    np.einsum("ia,jb->ijba", _OUTPUT_TRANSFORM, _OUTPUT_TRANSFORM).reshape(16, 36)
).astype(np.float32)


def to_spectrum(filters: Any) -> Any:
    """Filters (3, 3, C, O), from NumPy or JAX, as `winograd` takes them: (36, C, O)."""
    spectrum = _TO_SPECTRUM.astype(filters.dtype) @ filters.reshape(9, -1)
    return spectrum.reshape(36, *filters.shape[2:])


@jax.jit
def winograd(x: Array, spectrum: Array) -> Array:
    """A 3x3 convolution with a quarter of the multiplications, in tiles of 4x4 outputs."""
    count, height, width, _ = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    y = _transform_tiles(_INPUT_TRANSFORM, x, margin=1) @ spectrum
    y = (_FROM_SPECTRUM @ y.reshape(36, -1)).reshape(4, 4, count, rows, columns, -1)
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(count, 4 * rows, 4 * columns, -1)
    return y[:, :height, :width]


@jax.jit
def filter_gradient(x: Array, cotangent: Array) -> Array:
    """The gradient (3, 3, C, O) of a convolution of (N, H, W, C): `winograd`, transposed."""
    inputs = _transform_tiles(_INPUT_TRANSFORM, x, margin=1)
    outputs = _transform_tiles(np.transpose(_OUTPUT_TRANSFORM).tolist(), cotangent, margin=0)
    spectrum = jnp.einsum("ftc,fto->fco", inputs, outputs)
    return (_TO_SPECTRUM.T @ spectrum.reshape(36, -1)).reshape(3, 3, *spectrum.shape[1:])


def _transform_tiles(matrix: Sequence[Sequence[float]], x: Array, margin: int) -> Array:
    """`matrix` along both axes of each 4x4 tile with its margin: (36, tiles, C)."""
    _, height, width, channels = x.shape
    rows, columns, taps = -(-height // 4), -(-width // 4), range(4 + 2 * margin)
    spare = (margin, 4 * rows - height + margin), (margin, 4 * columns - width + margin)
    x = jnp.pad(x, ((0, 0), *spare, (0, 0)))
    x = _combine(matrix, [_every_fourth(x, i, rows, 1) for i in taps])
    x = _combine(matrix, [_every_fourth(x, i, columns, 3) for i in taps])
    return x.reshape(36, -1, channels)


def _every_fourth(x: Array, start: int, count: int, axis: int) -> Array:
    return lax.slice_in_dim(x, start, start + 4 * count - 3, 4, axis)


def _combine(matrix: Sequence[Sequence[float]], parts: Sequence[Array]) -> Array:
    """`matrix @ parts` as sums, which skip the zeros and fuse with their neighbours."""
    terms = [[c * part for c, part in zip(row, parts, strict=True) if c] for row in matrix]
    return jnp.stack([sum(row[1:], row[0]) for row in terms])


def pointwise(x: Array, filters: Array, stride: int) -> Array:
    """A convolution with filters (1, 1, C, O), as one matrix product."""
    x = x[:, ::stride, ::stride]
    return (x.reshape(-1, x.shape[3]) @ filters[0, 0].astype(x.dtype)).reshape(*x.shape[:3], -1)


def by_patches(x: Array, filters: Array, stride: int) -> Array:
    """A 3x3 convolution as one matrix product. XLA's own is slow on a photo's few channels."""
    patches = jnp.concatenate(window_places(x, stride), -1)
    return pointwise(patches, filters.reshape(1, 1, patches.shape[3], -1), 1)


def tap_by_tap(x: Array, filters: Array, stride: int) -> Array:
    """A 3x3 convolution as nine matrix products.

    XLA's own first copies all the filters, which on a small map takes longer than the arithmetic.
    """
    shifts, channels = jnp.stack(window_places(x, stride)), x.shape[3]
    products = shifts.reshape(9, -1, channels) @ filters.reshape(9, channels, -1)
    return sum(products[1:], products[0]).reshape(*shifts.shape[1:4], -1)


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
