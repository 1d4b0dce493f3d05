"""Weighted F (Margolin et al. 2014). It needs a distance transform, so it runs on the host."""

import numpy as np
from numpy.typing import ArrayLike

from sod_jax.levels import binarise, to_levels
from sod_jax.metrics.measures import f_measure


def weighted_f(saliency: ArrayLike, mask: ArrayLike) -> float:
    """Weighted F with β² = 1, for a map and a mask as `tally` takes them."""
    from scipy import ndimage

    levels, inside = to_levels(np.asarray(saliency)), binarise(np.asarray(mask))
    if not inside.any():
        return 0.0
    values = levels.astype(np.float32)
    span = np.ptp(values)
    errors = np.abs(((values - values.min()) / span if span else values / 255) - inside)

    distances, nearest = ndimage.distance_transform_edt(~inside, return_indices=True)
    smoothed = ndimage.gaussian_filter(errors[tuple(nearest)], 5, mode="constant", radius=3)
    missed = np.minimum(errors, smoothed)[inside].sum(dtype=np.float64)
    spurious = (errors * (2 - 0.5 ** (distances / 5)))[~inside].sum()
    found = inside.sum() - missed
    return float(f_measure(found / max(found + spurious, 1e-12), found / inside.sum(), 1))
