"""Measures of the outline. They run on the host, on a map and a mask as `tally` takes them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from sod_jax.levels import binarise, to_levels


def mba(saliency: ArrayLike, mask: ArrayLike) -> float:
    """Mean boundary accuracy (Cheng et al. 2020), or NaN for a mask that has no boundary.

    It is the share of right pixels in a band around the mask's outline, averaged over five widths
    from one pixel up to nearly (width + height) / 300. The image's border is no boundary.
    """
    inside = binarise(np.asarray(mask))
    if inside.all() or not inside.any():
        return math.nan
    radii = [1 + int((sum(inside.shape) / 300 - 1) * i / 5) for i in range(5)]
    right = np.packbits(_above_half(saliency) == inside, axis=1)
    near_inside, near_outside = _dilate_by_discs(inside, radii), _dilate_by_discs(~inside, radii)
    bands = [near_inside[radius] & near_outside[radius] for radius in radii]
    return float(
        np.mean([np.bitwise_count(x & right).sum() / np.bitwise_count(x).sum() for x in bands])
    )


def boundary_iou(saliency: ArrayLike, mask: ArrayLike) -> float:
    """The IoU of the two shapes' inner bands, 2% of the diagonal wide (Cheng et al. 2021).

    The image's border counts as outside. An empty mask scores 0, as it does for F.
    """
    inside = binarise(np.asarray(mask))
    depth = max(1, round(0.02 * math.hypot(*inside.shape)))
    first, second = (x & ~_erode_by_square(x, depth) for x in (_above_half(saliency), inside))
    return int(np.count_nonzero(first & second)) / max(int(np.count_nonzero(first | second)), 1)


def _above_half(saliency: ArrayLike) -> np.ndarray:
    """Where the map, stretched to 0..1 unless it is constant, exceeds one half."""
    levels = to_levels(np.asarray(saliency))
    low, high = int(levels.min()), int(levels.max())
    return levels > ((low + high) // 2 if high > low else 127)


def _dilate_by_discs(shape: np.ndarray, radii: list[int]) -> dict[int, np.ndarray]:
    """The dilations by OpenCV's discs, with eight pixels to a byte.

    A disc is a stack of rows, so each row is the shape widened sideways and moved up or down.
    """
    widened, by_reach = shape.copy(), [np.packbits(shape, axis=1)]
    for reach in range(1, max(radii) + 1):
        widened[:, reach:] |= shape[:, :-reach]
        widened[:, :-reach] |= shape[:, reach:]
        by_reach.append(np.packbits(widened, axis=1))
    dilations = {}
    for radius in radii:
        dilations[radius] = dilated = by_reach[radius].copy()
        for offset in range(1, radius + 1):
            row = by_reach[round(math.sqrt(radius**2 - offset**2))]
            dilated[offset:] |= row[:-offset]
            dilated[:-offset] |= row[offset:]
    return dilations


def _erode_by_square(shape: np.ndarray, depth: int) -> np.ndarray:
    """What is left after `depth` erosions by a 3x3 square. The window doubles at each pass."""
    eroded, window = np.pad(shape, depth), 1
    while window < 2 * depth + 1:
        step = min(window, 2 * depth + 1 - window)
        eroded = eroded[step:] & eroded[:-step]
        eroded = eroded[:, step:] & eroded[:, :-step]
        window += step
    return eroded
