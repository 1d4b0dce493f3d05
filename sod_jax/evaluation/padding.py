"""Run the metrics on a few fixed shapes, so that masks of any size need few compilations."""

import threading
from functools import cache
from typing import Any

import jax
import numpy as np

from sod_jax.metrics import Tally, image_scores, tally

BATCH = 64

_score_batch = jax.jit(jax.vmap(image_scores))
_COMPILING = threading.Lock()


def count_padded(levels: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The tally of one uint8 map and boolean mask."""
    if inside.shape[0] > inside.shape[1]:  # no score changes, and it halves the shapes
        levels, inside = levels.T, inside.T
    height, width = inside.shape
    shape = padded_shape(height, width)
    padded = np.zeros(shape, np.uint8), np.zeros(shape, bool)
    padded[0][:height, :width], padded[1][:height, :width] = levels, inside
    with _COMPILING:
        count = _compile_tally(shape)
    return np.asarray(count(*padded, np.array(inside.shape, np.int32)).counts)


def padded_shape(short: int, long: int) -> tuple[int, int]:
    """Powers of two, with two tighter fits for the sizes that the benchmarks have."""
    for shape in ((304, 400), (384, 512)):
        if short <= shape[0] and long <= shape[1]:
            return shape
    short, long = (1 << (side - 1).bit_length() for side in (short, long))
    return max(short, min(long, 512, (1 << 24) // long)), long


def score_padded(counts: np.ndarray) -> dict[str, np.ndarray]:
    """`image_scores` for at most `BATCH` tallies."""
    padded: Any = np.pad(counts, ((0, BATCH - len(counts)), (0, 0), (0, 0), (0, 0)), "edge")
    scores = jax.device_get(_score_batch(Tally(padded)))
    return {name: values[: len(counts)] for name, values in scores.items()}


@cache
def _compile_tally(shape: tuple[int, int]) -> Any:
    arrays = (jax.ShapeDtypeStruct(shape, dtype) for dtype in (np.uint8, bool))
    return jax.jit(tally).lower(*arrays, np.zeros(2, np.int32)).compile()
