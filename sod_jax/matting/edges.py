"""From a coarse map to an alpha matte: the refiner, at each of a ladder of sizes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from sod_jax.imaging.reading import Size
from sod_jax.imaging.resizing import resize_map, scaled, shrink
from sod_jax.levels import to_sure_levels
from sod_jax.matting.backdrop import clear_backdrop
from sod_jax.matting.tiles import change_alpha, find_tiles, has_outline

# At about this many pixels, a network's errors are as wide as those that the refiner learnt from.
FIRST_AREA = 300 * 200
_CLEAR_CUT = 192  # of 255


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
    for picture in pictures:
        alpha = resize_map(alpha, picture.size)
        alpha = change_alpha(refiner, picture, alpha, find_tiles(alpha, has_outline))
    return alpha


def settle_doubts(levels: np.ndarray) -> np.ndarray:
    """Without the islands and the holes that are nowhere clear-cut, which would become specks."""
    from scipy import ndimage

    for _ in ("islands", "holes"):
        regions, count = ndimage.label(levels)
        is_real = (
            np.bincount(regions[levels >= min(_CLEAR_CUT, levels.max())], minlength=count + 1) > 0
        )
        levels = 255 - levels * is_real[regions]
    return levels


def _ladder(photo: Image.Image, first: Size) -> list[Image.Image]:
    """The photo at sizes from `first` to its own, each about twice the last."""
    growth = max(photo.size) / max(first)
    steps = max(round(math.log2(growth)), first != photo.size)
    pictures = [photo]
    for step in range(1, steps + 1):
        size = first if step == steps else scaled(photo.size, growth ** (-step / steps))
        pictures.append(shrink(pictures[-1], size))
    return pictures[::-1]
