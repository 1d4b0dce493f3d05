"""Where in a map its subject lies."""

import numpy as np
from PIL import Image

Box = tuple[int, int, int, int]  # left, top, right, bottom

_FAINT, _SOLID = 16, 128
_LEAST_SHARE = 1e-3  # of all solid pixels; a smaller island is a speck
_CELLS = 1000  # islands are told apart on a grid with at most this many cells a side


def subject_box(levels: np.ndarray) -> Box | None:
    """The box of a uint8 map's solid parts and the faint ones that touch them, if it has any."""
    from scipy import ndimage

    cell = -(-max(levels.shape) // _CELLS)
    peaks = levels
    for axis in (0, 1):
        peaks = np.maximum.reduceat(peaks, np.arange(0, levels.shape[axis], cell), axis)
    islands, count = ndimage.label(peaks > _FAINT, np.ones((3, 3)))
    solid = np.bincount(islands[peaks >= _SOLID], minlength=count + 1)
    if not solid.any():
        return None
    is_kept = (solid >= _LEAST_SHARE * solid.sum())[islands]
    if not (cells := Image.fromarray(is_kept).getbbox()):  # nothing but specks
        return Image.fromarray(levels >= _SOLID).getbbox()
    left, top, right, bottom = (cell * side for side in cells)
    exact = Image.fromarray(levels[top:bottom, left:right] > _FAINT).getbbox()
    assert exact
    return left + exact[0], top + exact[1], left + exact[2], top + exact[3]
