"""MAE, and the measures that threshold the map. Curves are indexed by threshold, 0 to 255."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sod_jax.levels import LEVELS
from sod_jax.metrics.alignment import enhanced_alignment
from sod_jax.metrics.counting import Tally, exact_mean
from sod_jax.metrics.structure import s_measure

BETA_SQUARED = 0.3


def mae(tally: Tally) -> Array:
    """The mean absolute error of the stretched map."""
    errors = jnp.abs(tally.values() - jnp.arange(2)[:, None])
    return (errors * tally.by_class).sum() / tally.counts.sum()


def f_measure(precision: Any, recall: Any, beta_squared: float = BETA_SQUARED) -> Any:
    """(1 + β²) P R / (β² P + R), or 0 where both are 0."""
    denominator = beta_squared * precision + recall
    return (1 + beta_squared) * precision * recall / (denominator + (denominator == 0))


def pr_curve(tally: Tally) -> tuple[Array, Array]:
    """Precision and recall, each (256,)."""
    return _precision_recall(tally, _positives(tally))


def f_curve(tally: Tally) -> Array:
    """F with β² = 0.3: (256,)."""
    return f_measure(*pr_curve(tally))


def e_curve(tally: Tally) -> Array:
    """The enhanced-alignment measure (Fan et al. 2018): (256,)."""
    return _enhanced_alignment(tally, _positives(tally))


def roc_curve(tally: Tally) -> tuple[Array, Array]:
    """The false and true positive rates, each (256,); NaN unless the mask has both classes."""
    sizes = tally.by_class.sum(1, keepdims=True)
    rates = jnp.where(sizes.min() > 0, _positives(tally) / jnp.maximum(sizes, 1), jnp.nan)
    return rates[0], rates[1]


def auc(tally: Tally) -> Array:
    """The area under the ROC curve; NaN unless the mask has both classes."""
    false_rate, true_rate = (jnp.append(rate, 0)[::-1] for rate in roc_curve(tally))
    return jnp.trapezoid(true_rate, false_rate)


def adaptive_scores(tally: Tally) -> dict[str, Array]:
    """The measures at the adaptive threshold: twice the map's mean, capped at 1."""
    low, span = tally.stretch()
    levels = jnp.arange(LEVELS) - low
    whole, remainder, _ = exact_mean(2 * levels, tally.by_class.sum(0))
    positives = (tally.by_class * (levels >= jnp.minimum(whole + (remainder > 0), span))).sum(1)
    precision, recall = _precision_recall(tally, positives)
    return {
        "adaptive_f": f_measure(precision, recall),
        "adaptive_e": _enhanced_alignment(tally, positives),
        "precision": precision,  # eq. 13-15 of the HPCA paper
        "recall": recall,
        "f1": f_measure(precision, recall, 1),
    }


def overlap_scores(tally: Tally) -> dict[str, Array]:
    """IoU and Dice of where the stretched map exceeds one half. An empty mask scores 0."""
    low, span = tally.stretch()
    false, true = (tally.by_class * (2 * (jnp.arange(LEVELS) - low) > span)).sum(1)
    union = false + tally.by_class[1].sum()
    return {"iou": true / jnp.maximum(union, 1), "dice": 2 * true / jnp.maximum(union + true, 1)}


def image_scores(tally: Tally) -> dict[str, Array]:
    """Every number and curve of one image. Their means over a set go to `dataset_scores`."""
    precision, recall = pr_curve(tally)
    false_rate, true_rate = roc_curve(tally)
    return {
        "mae": mae(tally),
        "s_measure": s_measure(tally),
        "auc": auc(tally),
        **adaptive_scores(tally),
        **overlap_scores(tally),
        "precision_curve": precision,
        "recall_curve": recall,
        "f_curve": f_measure(precision, recall),
        "e_curve": e_curve(tally),
        "false_positive_curve": false_rate,
        "true_positive_curve": true_rate,
    }


def dataset_scores(means: Mapping[str, Any]) -> dict[str, Any]:
    """A set's scores, from the means of its `image_scores` (leave NaNs out of those means)."""
    scores = {name: value for name, value in means.items() if not name.endswith("_curve")}
    scores["max_f"] = f_measure(means["precision_curve"], means["recall_curve"]).max(-1)
    scores["max_f_per_image"] = means["f_curve"].max(-1)
    scores["mean_f"] = means["f_curve"].mean(-1)
    if "e_curve" in means:
        scores["max_e"], scores["mean_e"] = means["e_curve"].max(-1), means["e_curve"].mean(-1)
    return scores


@jax.jit  # traced once, though every curve uses it
def _positives(tally: Tally) -> Array:
    """(2, 256): the false and true positives at each threshold."""
    low, span = tally.stretch()
    scaled = (jnp.arange(LEVELS) - low).clip(0, span) * 255
    starts, slips = (jnp.asarray(table) for table in _rounding_slips())
    tie = starts[span] + (scaled // span) * (starts[span + 1] - starts[span] - 1) // 255
    levels = scaled // span - (scaled % span == 0) * slips[low, tie]
    histograms = jnp.zeros_like(tally.by_class).at[:, levels].add(tally.by_class)
    return histograms[:, ::-1].cumsum(1)[:, ::-1]


@cache
def _rounding_slips() -> tuple[np.ndarray, np.ndarray]:
    """Where PySODMetrics' float64 stretch lands just under a threshold that it should hit.

    Agreeing with it matters more than that last bit, and devices lack float64, so the cases are
    tabulated. Row: the lowest level. Column: `starts[span]`, plus the number of the exact hit.
    """
    spans = np.arange(LEVELS)
    steps = np.gcd(spans, 255)
    starts = np.append(0, np.cumsum(steps + 1))
    span, step = np.repeat(spans, steps + 1), np.repeat(steps, steps + 1)
    hit = np.arange(starts[-1]) - starts[span]
    span, low = np.maximum(span, 1), spans[:, None]
    value = ((low + hit * span // step) / 255 - low / 255) / ((low + span) / 255 - low / 255)
    return starts.astype(np.int32), value * 255 < hit * 255 // step


def _precision_recall(tally: Tally, positives: Array) -> tuple[Array, Array]:
    false, true = positives
    return true / jnp.maximum(true + false, 1), true / jnp.maximum(tally.by_class[1].sum(), 1)


def _enhanced_alignment(tally: Tally, positives: Array) -> Array:
    (false, true), (background, foreground) = positives, tally.by_class.sum(1)
    return enhanced_alignment(false, true, background, foreground)
