"""Run the metrics on a few fixed shapes, so that masks of any size need few compilations."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from sod_jax.metrics import Tally, image_scores
from sod_jax.metrics.counting import count_in_bins, mask_bins

BATCH = 64

_score_batch = jax.jit(jax.vmap(image_scores))
_COMPILING = threading.Lock()


def count_padded(maps: Sequence[np.ndarray], inside: np.ndarray) -> np.ndarray:
    """The tally of each of several uint8 maps against one boolean mask."""
    if inside.shape[0] > inside.shape[1]:  # no score changes, and it halves the shapes
        maps, inside = [levels.T for levels in maps], inside.T
    height, width = inside.shape
    shape = padded_shape(height, width)
    padded_maps, padded_mask = np.empty((len(maps), *shape), np.uint8), np.zeros(shape, bool)
    padded_mask[:height, :width] = inside
    for padded, levels in zip(padded_maps, maps, strict=True):
        padded[:height, :width] = levels
    with _COMPILING:
        count = _compile_tally(len(maps), shape)
    return np.asarray(count(padded_maps, padded_mask, np.array(inside.shape, np.int32)))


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
def _compile_tally(count: int, shape: tuple[int, int]) -> Any:
    def tally_each(maps: jax.Array, inside: jax.Array, size: jax.Array) -> jax.Array:
        bins = mask_bins(inside, size)
        if count == 1:  # without a loop, the bins fuse into the counting and are never stored
            return count_in_bins(maps[0], bins).counts[None]
        return jax.lax.map(lambda levels: count_in_bins(levels, bins).counts, maps)

    arrays = jax.ShapeDtypeStruct((count, *shape), np.uint8), jax.ShapeDtypeStruct(shape, bool)
    return jax.jit(tally_each).lower(*arrays, np.zeros(2, np.int32)).compile()
