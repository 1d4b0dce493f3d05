"""The metrics that can be asked for by name. To add one, add its record here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from sod_jax.errors import SodError
from sod_jax.metrics import boundaries, mattes
from sod_jax.metrics.weighted import weighted_f


@dataclass(frozen=True)
class Metric:
    """One score.

    Attributes:
        name: its key in results, and on the command line.
        title: its heading in tables.
        higher_is_better: its direction.
        function: (a map, its soft mask), both uint8 (H, W) -> one image's value, or NaN to leave
            the image out. Such a metric runs on the host, and only when asked for. Those with
            none come from `dataset_scores`, at no further cost.
    """

    name: str
    title: str
    higher_is_better: bool = True
    function: Callable[[np.ndarray, np.ndarray], float] | None = None


METRICS = {
    metric.name: metric
    for metric in (
        Metric("max_f", "max F"),
        Metric("max_f_per_image", "max F per image"),
        Metric("s_measure", "S"),
        Metric("mae", "MAE", higher_is_better=False),
        Metric("mean_f", "mean F"),
        Metric("adaptive_f", "adaptive F"),
        Metric("weighted_f", "weighted F", function=weighted_f),
        Metric("max_e", "max E"),
        Metric("mean_e", "mean E"),
        Metric("adaptive_e", "adaptive E"),
        Metric("auc", "AUC"),
        Metric("precision", "precision"),
        Metric("recall", "recall"),
        Metric("f1", "F1"),
        Metric("iou", "IoU"),
        Metric("dice", "Dice"),
        Metric("mba", "mBA", function=boundaries.mba),
        Metric("boundary_iou", "boundary IoU", function=boundaries.boundary_iou),
        Metric("sad", "SAD", higher_is_better=False, function=mattes.sad),
        Metric("mse", "MSE", higher_is_better=False, function=mattes.mse),
        Metric("gradient", "gradient", higher_is_better=False, function=mattes.gradient),
    )
}
HEADLINE = ("max_f", "max_f_per_image", "s_measure", "mae")
SHOWN_BY_DEFAULT = (*HEADLINE, "mean_e", "auc")


def select_metrics(metrics: str | Iterable[str] | None) -> tuple[str, ...]:
    """Read "all" or "NAME,NAME". None means all that cost nothing extra."""
    if metrics is None:
        return tuple(name for name, metric in METRICS.items() if not metric.function)
    names = metrics.lower().replace(",", " ").split() if isinstance(metrics, str) else list(metrics)
    if names == ["all"]:
        return tuple(METRICS)
    unknown = [name for name in names if name not in METRICS]
    if unknown or not names:
        raise SodError(
            f"unknown metric {', '.join(unknown)!r}; choose all, or from {', '.join(METRICS)}"
        )
    return tuple(dict.fromkeys(names))
