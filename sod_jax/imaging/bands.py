"""Arithmetic on a large map a few rows at a time, so that its steps need no large copies."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

_PIXELS = 1 << 16  # of a band, which then stays in a core's cache


def join_bands(
    compute: Callable[[slice], np.ndarray], shape: tuple[int, ...], dtype: DTypeLike
) -> np.ndarray:
    """The map (H, W) whose rows `compute` gives for each slice of them."""
    joined, (height, width) = np.empty(shape, dtype), shape
    step = max(_PIXELS // width, 1)
    for top in range(0, height, step):
        rows = slice(top, min(top + step, height))
        joined[rows] = compute(rows)
    return joined
