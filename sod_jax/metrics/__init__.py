"""The field's metrics, as pure functions that work under `jit` and `vmap`.

`tally` makes the one pass over the pixels, and every measure is a function of its result:

    counts = tally(saliency, mask)
    mae(counts), s_measure(counts), pr_curve(counts)

The others need the pixels' neighbours, so they take the map and the mask, and run on the host.
"""

from sod_jax.metrics.boundaries import boundary_iou, mba
from sod_jax.metrics.counting import Tally, tally
from sod_jax.metrics.mattes import gradient, mse, sad
from sod_jax.metrics.measures import (
    adaptive_scores,
    auc,
    dataset_scores,
    e_curve,
    f_curve,
    f_measure,
    image_scores,
    mae,
    overlap_scores,
    pr_curve,
    roc_curve,
)
from sod_jax.metrics.structure import s_measure
from sod_jax.metrics.weighted import weighted_f

__all__ = [
    "Tally",
    "adaptive_scores",
    "auc",
    "boundary_iou",
    "dataset_scores",
    "e_curve",
    "f_curve",
    "f_measure",
    "gradient",
    "image_scores",
    "mae",
    "mba",
    "mse",
    "overlap_scores",
    "pr_curve",
    "roc_curve",
    "s_measure",
    "sad",
    "tally",
    "weighted_f",
]
