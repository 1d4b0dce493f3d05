"""Winograd's 3x3 convolution, which on a CPU takes a quarter of the multiplications.

A tile of 4x4 outputs has 6x6 frequencies, and transforming a map makes it over twice as large.
So a large map is taken `by_rows`: one row frequency after another, each of which fits the cache.
That takes longer to compile.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Matrix = Sequence[Sequence[float]]

# The transforms of F(4x4, 3x3) (Lavin and Gray, CVPR 2016).
_INPUT_TRANSFORM: Matrix = (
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

# Both axes at once. Frequencies are indexed (column, row).
_TO_SPECTRUM: Any = (
    np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM).reshape(6, 6, 9).swapaxes(0, 1).reshape(36, 9)
).astype(np.float32)
_FROM_SPECTRUM: Any = (
    np.einsum("ia,jb->ijba", _OUTPUT_TRANSFORM, _OUTPUT_TRANSFORM).reshape(16, 36)
).astype(np.float32)


def to_spectrum(filters: Any, by_rows: bool) -> tuple[Any, ...]:
    """Filters (3, 3, C, O), from NumPy or JAX, for `winograd`: (36, C, O), or six of (6, C, O)."""
    taps = filters.reshape(9, -1)
    transforms = [_TO_SPECTRUM[row::6] for row in range(6)] if by_rows else [_TO_SPECTRUM]
    return tuple((x.astype(taps.dtype) @ taps).reshape(-1, *filters.shape[2:]) for x in transforms)


@jax.jit
def winograd(x: Array, spectrum: Sequence[Array]) -> Array:
    """Convolve (N, H, W, C) with the filters whose spectrum this is."""
    count, height, width, _ = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    convolve_tiles = _all_at_once if len(spectrum) == 1 else _row_by_row
    y = convolve_tiles(_pad_to_tiles(x, margin=1), spectrum, columns)
    return y.reshape(count, 4 * rows, 4 * columns, -1)[:, :height, :width]


def _all_at_once(x: Array, spectrum: Sequence[Array], columns: int) -> Array:
    """The outputs of a padded map's tiles: (rows of tiles, 4, columns of tiles, 4, O)."""
    products = _transform_tiles(_INPUT_TRANSFORM, _INPUT_TRANSFORM, x) @ spectrum[0]
    y = _FROM_SPECTRUM @ products.reshape(36, -1)
    return y.reshape(4, 4, -1, columns, products.shape[2]).transpose(2, 0, 3, 1, 4)


def _row_by_row(x: Array, spectrum: Sequence[Array], columns: int) -> Array:
    """As `_all_at_once`."""
    from_spectrum, terms = np.array(_OUTPUT_TRANSFORM, np.float32), []
    for row, filters in enumerate(spectrum):
        products = _transform_tiles([_INPUT_TRANSFORM[row]], _INPUT_TRANSFORM, x) @ filters
        # The barrier holds the next row back until this one has left the cache.
        y, x = lax.optimization_barrier((from_spectrum @ products.reshape(6, -1), x))
        y = y.reshape(1, 4, -1, columns, products.shape[2]).transpose(2, 0, 3, 1, 4)
        terms.append(from_spectrum[:, row].reshape(4, 1, 1, 1) * y)
    return sum(terms[1:], terms[0])


@jax.jit(static_argnames="by_rows")
def filter_gradient(x: Array, cotangent: Array, by_rows: bool) -> Array:
    """The gradient (3, 3, C, O) of a convolution of (N, H, W, C): `winograd`, transposed."""
    x, cotangent = _pad_to_tiles(x, margin=1), _pad_to_tiles(cotangent, margin=0)
    transposed, parts = np.transpose(_OUTPUT_TRANSFORM).tolist(), []
    at_once = 1 if by_rows else 6
    for first in range(0, 6, at_once):
        rows = slice(first, first + at_once)
        inputs = _transform_tiles(_INPUT_TRANSFORM[rows], _INPUT_TRANSFORM, x)
        outputs = _transform_tiles(transposed[rows], transposed, cotangent)
        part = jnp.einsum("ftc,fto->fco", inputs, outputs)
        part, x, cotangent = lax.optimization_barrier((part, x, cotangent))
        parts.append(part.reshape(6, at_once, *part.shape[1:]))
    spectrum = jnp.concatenate(parts, 1)
    return (_TO_SPECTRUM.T @ spectrum.reshape(36, -1)).reshape(3, 3, *spectrum.shape[2:])


def _pad_to_tiles(x: Array, margin: int) -> Array:
    spare = [(margin, -side % 4 + margin) for side in x.shape[1:3]]
    return jnp.pad(x, ((0, 0), *spare, (0, 0)))


def _transform_tiles(down: Matrix, across: Matrix, x: Array) -> Array:
    """A matrix along each axis of every tile with its margin: (frequencies, tiles, C)."""
    taps = range(len(down[0]))
    x = _combine(down, [_every_fourth(x, i, 1) for i in taps])
    x = _combine(across, [_every_fourth(x, i, 3) for i in taps])
    return x.reshape(len(across) * len(down), -1, x.shape[-1])


def _every_fourth(x: Array, start: int, axis: int) -> Array:
    tiles = x.shape[axis] // 4
    return lax.slice_in_dim(x, start, start + 4 * tiles - 3, 4, axis)


def _combine(matrix: Matrix, parts: Sequence[Array]) -> Array:
    """`matrix @ parts` as sums, which skip the zeros and fuse with their neighbours."""
    terms = [[c * part for c, part in zip(row, parts, strict=True) if c] for row in matrix]
    return jnp.stack([sum(row[1:], row[0]) for row in terms])
