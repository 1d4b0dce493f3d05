"""Matting errors (Rhemann et al. 2009): the unstretched map against the soft mask, on the host.

Both are (H, W), as integers in 0..255 or floats in 0..1. Every pixel counts, with no trimap.
"""

import numpy as np
from numpy.typing import ArrayLike

from sod_jax.levels import to_levels

_SIGMA, _RADIUS = 1.4, 4  # the kernel ends where the Gaussian falls under 0.01


def sad(saliency: ArrayLike, mask: ArrayLike) -> float:
    """The sum of absolute differences, in thousands of pixels."""
    return float(np.abs(_alpha(saliency) - _alpha(mask)).sum(dtype=np.float64)) / 1000


def mse(saliency: ArrayLike, mask: ArrayLike) -> float:
    """The mean squared difference."""
    return float(np.square(_alpha(saliency) - _alpha(mask)).mean(dtype=np.float64))


def gradient(saliency: ArrayLike, mask: ArrayLike) -> float:
    """The sum of squared differences between Gaussian gradient magnitudes, in thousands."""
    difference = _steepness(_alpha(saliency)) - _steepness(_alpha(mask))
    return float(np.square(difference).sum(dtype=np.float64)) / 1000


def _alpha(values: ArrayLike) -> np.ndarray:
    return to_levels(np.asarray(values)) / np.float32(255)


def _steepness(alpha: np.ndarray) -> np.ndarray:
    from scipy.ndimage import correlate1d

    offsets = np.arange(-_RADIUS, _RADIUS + 1)
    bell = np.exp(-(offsets**2) / (2 * _SIGMA**2))
    smooth, slope = (kernel / np.linalg.norm(kernel) for kernel in (bell, offsets * bell))
    down, across = (
        correlate1d(correlate1d(alpha, first, 0, mode="nearest"), second, 1, mode="nearest")
        for first, second in ((slope, smooth), (smooth, slope))
    )
    return np.sqrt(down * down + across * across)
