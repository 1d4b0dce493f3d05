"""From a pair's files to its counts. It needs no JAX, so a worker process starts quickly."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from sod_jax.data.audit import Remarks, remark_on
from sod_jax.data.dataset import Dataset, Pair
from sod_jax.imaging.reading import read_geometry
from sod_jax.imaging.resizing import is_sideways, resize_map, turn_if_stored
from sod_jax.imaging.shades import histogram_of
from sod_jax.levels import LEVELS

Entry = np.ndarray | Callable[[], np.ndarray]  # a map, or what reads it from its file
Task = tuple[Pair, Sequence[Entry]]  # with an entry for each method


@dataclass(frozen=True)
class CountedMap:
    shape: tuple[int, ...]  # as it came
    is_sideways: bool
    counts: np.ndarray
    host_scores: dict[str, float]


@dataclass(frozen=True)
class CountedPair:
    name: str
    shape: tuple[int, ...]
    checksum: int
    remarks: Remarks
    maps: list[CountedMap]  # one for each method


def levels_of(entry: Entry) -> np.ndarray:
    """The map of what a source yielded. A file is read here, so that workers can share the work."""
    return entry() if callable(entry) else entry


def count_pair(
    dataset: Dataset,
    on_host: Mapping[str, Callable[[np.ndarray, np.ndarray], float]],
    task: Task,
    keep: Callable[[int, Pair, np.ndarray], None] | None = None,
) -> CountedPair:
    """Decode a mask once, and count each method's map against it.

    Args:
        dataset: reads the mask.
        on_host: the metrics that counts do not give.
        task: the pair and its maps.
        keep: is given each map as it came, after its method's number.
    """
    pair, entries = task
    mask = dataset.read_mask(pair)
    bins, size = first_bins(mask.foreground), mask.values.shape[::-1]
    geometry, maps = cache(lambda: read_geometry(pair.require_photo())), []
    for number, levels in enumerate(map(levels_of, entries)):
        if keep:
            keep(number, pair, levels)
        if pair.photo and levels.shape != bins.shape:
            levels = turn_if_stored(levels, *geometry())
        fitted = resize_map(levels, size)
        scores = {name: function(fitted, mask.values) for name, function in on_host.items()}
        counts = count_levels(fitted, bins)
        maps.append(CountedMap(levels.shape, is_sideways(levels, size), counts, scores))
    checksum = zlib.crc32(np.ascontiguousarray(mask.values).data)
    return CountedPair(pair.name, bins.shape, checksum, remark_on(mask), maps)


def first_bins(inside: np.ndarray) -> np.ndarray:
    """(H, W): where each pixel's quadrant and class begin among the counts of `metrics.tally`."""
    bins = np.multiply(inside, LEVELS, dtype=np.uint16)
    row, column = (_centre(inside.view(np.uint8).sum(axis, np.uint32)) for axis in (1, 0))
    bins[row + 1 :] += 4 * LEVELS
    bins[:, column + 1 :] += 2 * LEVELS
    return bins


def count_levels(levels: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """The counts of `metrics.tally` for a uint8 map, at any size and with nothing to compile."""
    return histogram_of(bins + levels, 8 * LEVELS).astype(np.int32).reshape(4, 2, LEVELS)


def _centre(counts: np.ndarray) -> int:
    return round(Fraction(int(counts @ np.arange(len(counts))), max(int(counts.sum()), 1)))
