"""Work on a large picture a few rows at a time, so that its steps need no large copies."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

_PIXELS = 1 << 16  # of a band, which then stays in a core's cache


def bands_of(height: int, width: int) -> Iterator[slice]:
    """The rows of each band, from the top."""
    step = max(_PIXELS // width, 1)
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def join_bands(
    compute: Callable[[slice], np.ndarray], shape: tuple[int, ...], dtype: DTypeLike
) -> np.ndarray:
    """The map (H, W) whose rows `compute` gives for each slice of them."""
    joined = np.empty(shape, dtype)
    for rows in bands_of(*shape):
        joined[rows] = compute(rows)
    return joined
