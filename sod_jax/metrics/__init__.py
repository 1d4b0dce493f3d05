"""The field's metrics, as pure functions that work under `jit` and `vmap`.

`tally` makes the one pass over the pixels, and every measure is a function of its result:

    counts = tally(saliency, mask)
    mae(counts), s_measure(counts), pr_curve(counts)
"""

from sod_jax.metrics.counting import Tally, tally
from sod_jax.metrics.measures import (
    adaptive_scores,
    auc,
    dataset_scores,
    e_curve,
    f_curve,
    f_measure,
    image_scores,
    mae,
    pr_curve,
    roc_curve,
)
from sod_jax.metrics.structure import s_measure
from sod_jax.metrics.weighted import weighted_f

__all__ = [
    "Tally",
    "adaptive_scores",
    "auc",
    "dataset_scores",
    "e_curve",
    "f_curve",
    "f_measure",
    "image_scores",
    "mae",
    "pr_curve",
    "roc_curve",
    "s_measure",
    "tally",
    "weighted_f",
]
