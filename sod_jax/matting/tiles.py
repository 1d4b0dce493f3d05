"""Running a function on those tiles of a large picture that need it, with no seams."""

from collections.abc import Callable, Iterator
from itertools import chain, product
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from sod_jax.imaging.resizing import flatten
from sod_jax.parallel import batched, parallel_map

SIDE, OVERLAP = 128, 24
_FINE = 64  # changes are summed in this many steps to a level


class Span(NamedTuple):
    """Where a tile lies on one axis, and its share of each pixel there."""

    place: slice
    share: np.ndarray


class Tile(NamedTuple):
    rows: Span
    columns: Span

    @property
    def place(self) -> tuple[slice, slice]:
        return self.rows.place, self.columns.place

    @property
    def box(self) -> tuple[int, int, int, int]:
        """As Pillow takes it."""
        rows, columns = self.place
        return columns.start, rows.start, columns.stop, rows.stop


def spans(length: int) -> list[Span]:
    """Evenly spaced tiles that cover an axis. At each pixel, their shares add up to one."""
    side = min(SIDE, length)
    count = 1 - (side - length) // (SIDE - OVERLAP)
    starts = np.linspace(0, length - side, count).round().astype(int)
    places = [slice(x, x + side) for x in starts.tolist()]  # Pillow crops by no NumPy integer
    from_border = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
    window = np.sin(np.pi / 2 * np.minimum(from_border / OVERLAP, 1), dtype=np.float32) ** 2
    total = np.zeros(length, np.float32)
    for place in places:
        total[place] += window
    return [Span(place, window / total[place]) for place in places]


def find_tiles(alpha: np.ndarray, is_wanted: Callable[[np.ndarray], Any]) -> list[Tile]:
    """The tiles of (H, W) whose part of it `is_wanted`."""
    tiles = (Tile(*both) for both in product(*map(spans, alpha.shape)))
    return [tile for tile in tiles if is_wanted(alpha[tile.place])]


def has_outline(alpha: np.ndarray) -> bool:
    """Whether uint8 alpha is anything but wholly clear or wholly solid."""
    return bool(alpha.max() > 0 and alpha.min() < 255)


def blend_tiles(
    function: Callable[[np.ndarray], Any],
    photo: Image.Image,
    alpha: np.ndarray,
    tiles: list[Tile],
    channels: slice,
) -> Iterator[tuple[Tile, np.ndarray]]:
    """Each tile with the change to its pixels, int16 (h, w, C), blended with its neighbours'.

    All are computed before the first is yielded, so the inputs may be changed as they come.

    Args:
        function: from uint8 RGB and alpha (N, SIDE, SIDE, 4) to new values in 0..1 for `channels`.
            N is always the same, so it compiles once.
        photo: in any mode.
        alpha: uint8, at the photo's size.
        tiles: from `find_tiles`. Those that are left out count as changing nothing.
        channels: of those four.
    """
    size = 4 if jax.default_backend() == "cpu" else 64

    def run(batch: list[Tile]) -> list[np.ndarray]:
        colours = [np.asarray(flatten(photo.crop(tile.box))) for tile in batch]
        olds = np.concatenate([colours, [alpha[tile.place][..., None] for tile in batch]], -1)
        count, height, width, _ = olds.shape
        padding = ((0, size - count), (0, SIDE - height), (0, SIDE - width), (0, 0))
        news = np.asarray(function(np.pad(olds, padding, "edge"))).reshape(size, SIDE, SIDE, -1)
        changes = 255 * news[:count, :height, :width] - olds[..., channels]
        shares = [np.outer(_FINE * x.rows.share, x.columns.share) for x in batch]
        return list(np.rint(changes * np.stack(shares)[..., None]).astype(np.int16))

    total = np.zeros((*alpha.shape, channels.stop - channels.start), np.int16)
    changes = chain.from_iterable(parallel_map(run, batched(tiles, size), workers=2))
    for tile, change in zip(tiles, changes, strict=True):
        total[tile.place] += change
    for tile in tiles:
        yield tile, (total[tile.place] + _FINE // 2) // _FINE
        total[tile.place] = 0  # so that an overlap is changed only once


def change_alpha(
    function: Callable[[np.ndarray], Any], photo: Image.Image, alpha: np.ndarray, tiles: list[Tile]
) -> np.ndarray:
    """A new alpha, from `blend_tiles`."""
    changed = alpha.copy()
    for tile, change in blend_tiles(function, photo, alpha, tiles, slice(3, 4)):
        changed[tile.place] = (changed[tile.place] + change[..., 0]).clip(0, 255)
    return changed
