"""What a few files say about a whole folder of saved maps, before any is scored."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median_high

import numpy as np

from sod_jax.data.dataset import Dataset, Pair
from sod_jax.data.pairing import Index, suffixed_files
from sod_jax.errors import SodError, some_of
from sod_jax.evaluation.counting import Entry
from sod_jax.imaging.maps import by_suffix, deep_whites, plain_white, read_map
from sod_jax.imaging.reading import read_photo
from sod_jax.imaging.resizing import flatten, resize_map
from sod_jax.levels import THRESHOLD

_MAY_HOLD_FLOATS = (".npy", ".tif", ".tiff")
_FEWEST_LEVELS = 16
_VOTERS = 9
_UNTIL_SURE = 50  # files, since many maps may be empty; the first ordinary one ends the search


def require_maps(folder: Path, paths: Index, dataset: Dataset) -> None:
    """Refuse files that would score as something other than what their method made."""
    sample = [(pair, paths[pair.name]) for pair in _a_few(dataset.pairs)]
    if all(pair.photo and _is_the_photo(path, dataset, pair) for pair, path in sample):
        raise SodError(f"the files in {folder} are the photos of {dataset.name}, not maps")
    wanted = {pair.name for pair in dataset.pairs}
    unused = {name: path for name, path in paths.items() if name not in wanted}
    rivals = suffixed_files(dataset.pairs[0].name, unused)
    if rivals and all(_is_the_mask(path, dataset, pair) for pair, path in sample):
        raise SodError(
            f"the files in {folder} that are named as the masks of {dataset.name} are those masks; "
            f"give the maps, such as {some_of(rivals, 2)}, a folder of their own"
        )
    if all(_is_too_faint(paths[pair.name]) for pair in _a_few(dataset.pairs, _UNTIL_SURE)):
        raise SodError(
            f"the maps in {folder} fill too little of 0..1 to be scored in 8 bits; "
            "divide each by its largest value"
        )


def entries_of(paths: Sequence[Path]) -> Iterator[Entry]:
    """The maps, on one scale for each format. One file alone may only be faint."""
    if any(read_map(path).max() > 1 for path in _a_few(paths, _UNTIL_SURE)):
        whites = by_suffix(deep_whites(_a_few(paths, _VOTERS), plain_white), median_high)
        return (partial(read_map, path, whites.get(path.suffix, 1)) for path in paths)
    return (x * np.uint8(255) if x.max() == 1 else x for x in map(read_map, paths))


def _a_few[T](items: Sequence[T], count: int = 3) -> Sequence[T]:
    return items[:: max(len(items) // count, 1)][:count]


def _is_too_faint(path: Path) -> bool:
    if path.suffix.lower() not in _MAY_HOLD_FLOATS:
        return False
    peak = read_map(path).max()
    return bool(peak < _FEWEST_LEVELS and peak != 1)


def _is_the_mask(path: Path, dataset: Dataset, pair: Pair) -> bool:
    return np.array_equal(read_map(path) > THRESHOLD, dataset.read_mask(pair).foreground)


def _is_the_photo(path: Path, dataset: Dataset, pair: Pair) -> bool:
    """A grey photo reads as a map would, so only its pixels give it away."""

    def is_close(other: np.ndarray) -> bool:
        return bool(np.abs(small - resize_map(other, (32, 32))).mean() < 2)

    small = resize_map(read_map(path), (32, 32)).astype(int)
    photo = flatten(read_photo(pair.require_photo())).convert("L")
    # A white object on black is its own mask.
    return is_close(np.asarray(photo)) and not is_close(dataset.read_mask(pair).values)
