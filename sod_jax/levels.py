"""The 8-bit conventions that files and metrics share. They take NumPy or JAX arrays."""

from typing import Any

import numpy as np

LEVELS = 256
THRESHOLD = 128  # the benchmarks' foreground lies above this
INVISIBLE = 8  # a map's background hovers this far above 0
_HAZE = 0.04


def to_levels(saliency: Any) -> Any:
    """A map as uint8, with no contrast stretch. Floats span 0..1, and integers 0..255."""
    if saliency.dtype.kind in "iu":
        return saliency if saliency.dtype == np.uint8 else saliency.clip(0, 255).astype(np.uint8)
    return (saliency.astype(np.float32, copy=False) * 255).clip(0, 255).round().astype(np.uint8)


def to_sure_levels(saliency: Any) -> Any:
    """`to_levels` of a float map, without the haze that a sigmoid leaves next to 0 and 1."""
    return to_levels((saliency - _HAZE) / (1 - 2 * _HAZE))


def binarise(mask: Any) -> Any:
    """The foreground of a mask that is boolean, 0..1 or 0..255."""
    if mask.dtype == bool:
        return mask
    return (mask > THRESHOLD) | ((mask > 0.5) & (mask.max() <= 1))
