"""From a coarse map to an alpha matte: the refiner, at each of a ladder of sizes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from sod_jax.imaging.reading import Size
from sod_jax.imaging.resizing import halve, resize_map, scaled, shrink
from sod_jax.levels import INVISIBLE, to_sure_levels
from sod_jax.matting.backdrop import clear_backdrop
from sod_jax.matting.tiles import change_alpha, find_tiles, has_outline

# At about this many pixels, a network's errors are as wide as those that the refiner learnt from.
FIRST_AREA = 300 * 200
DETAILED = 250_000  # pixels; such a photo shows more than one look of a network sees
_LARGE = 1_500_000
_LONGEST_STEP = 2**1.5
_FAINTEST, _HALF, _CLEAR_CUT = 3, 128, 192  # of 255


def first_size(size: Size, view: Size) -> Size:
    """The size to start refining a photo at, if the model saw a part of it of the size `view`."""
    scale = math.sqrt(FIRST_AREA / (view[0] * view[1]))
    return size if scale > 0.8 else scaled(size, scale)


def refine_edges(
    refiner: Callable[[np.ndarray], Any],
    photo: Image.Image,
    coarse: np.ndarray,
    *,
    clears_backdrop: bool = False,
) -> np.ndarray:
    """The uint8 alpha matte at the photo's size.

    Args:
        refiner: uint8 tiles of RGB and a map (N, H, W, 4) -> their alpha (N, H, W) in 0..1.
        photo: at its full size.
        coarse: a map in 0..1, of `first_size`.
        clears_backdrop: do that first, or the refiner may take the backdrop for the subject.
    """
    alpha, pictures = settle_doubts(to_sure_levels(coarse)), _ladder(photo, coarse.shape[::-1])
    if clears_backdrop and (cleared := clear_backdrop(pictures[0], alpha)) is not None:
        alpha = cleared
    passes = [(picture, refiner) for picture in pictures]
    if DETAILED <= photo.width * photo.height < _LARGE:  # its ladder is short for its detail
        passes.append((photo, _upside_down(refiner)))
    for picture, refine in passes:
        if len(passes) > 2:  # over several, the faintest haze can grow into a spur
            alpha = alpha * (alpha > _FAINTEST)
        alpha = resize_map(alpha, picture.size)
        alpha = change_alpha(refine, picture, alpha, find_tiles(alpha, has_outline))
        if alpha.size < _LARGE:  # beyond that, looking for islands takes too long
            alpha = _without_islands(alpha, above=INVISIBLE, that_miss=_HALF)
    return alpha


def _upside_down(refiner: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
    """So that a second pass does not repeat the errors of the first."""
    return lambda tiles: np.asarray(refiner(tiles[:, ::-1, ::-1]))[:, ::-1, ::-1]


def settle_doubts(levels: np.ndarray) -> np.ndarray:
    """Without the islands and the holes that are nowhere clear-cut, which would become specks."""
    for _ in ("islands", "holes"):
        levels = 255 - _without_islands(levels, above=0, that_miss=_CLEAR_CUT)
    return levels


def _without_islands(levels: np.ndarray, *, above: int, that_miss: int) -> np.ndarray:
    """Clear the regions `above` one level that nowhere reach another, unless all are such."""
    from scipy import ndimage

    regions, count = ndimage.label(levels > above, np.ones((3, 3)))
    is_kept = np.bincount(regions[levels >= min(that_miss, levels.max())], minlength=count + 1) > 0
    is_kept[0] = True
    return levels * is_kept[regions]


def _ladder(photo: Image.Image, first: Size) -> list[Image.Image]:
    """The photo at sizes from `first` to its own, each about twice the last."""
    pictures = [photo]
    while max(pictures[-1].size) > _LONGEST_STEP * max(first):
        pictures.append(halve(pictures[-1]))
    if first != photo.size:
        pictures.append(shrink(pictures[-1], first))
    return pictures[::-1]
