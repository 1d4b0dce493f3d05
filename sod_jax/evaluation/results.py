"""Scores, their uncertainty, and their JSON form."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from sod_jax.evaluation.methods import Maps

RESAMPLES = 1000
PROTOCOL = {
    "name": "PySODMetrics",
    "maps": "8-bit, at the mask's size, stretched to 0..1 unless constant",
    "foreground": "mask above 128",
    "thresholds": "256 levels, with >=",
    "beta_squared": 0.3,
    "empty_masks": "counted",
    "intervals": f"95% percentile bootstrap over images, {RESAMPLES} resamples",
}


@dataclass(frozen=True)
class Result:
    """One method on one dataset."""

    model: str
    dataset: str
    images: int
    empty_masks: int
    scores: dict[str, float | None]  # None where no image defines the metric
    curves: dict[str, np.ndarray] = field(repr=False)  # means, by threshold
    per_image: dict[str, np.ndarray] = field(repr=False)  # in the order of the dataset's pairs
    resampled: dict[str, np.ndarray] = field(repr=False)  # headline scores of each resample
    maps: Maps = field(repr=False)

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """95% confidence intervals of the headline scores."""
        return {name: _interval(values) for name, values in self.resampled.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "dataset": self.dataset,
            "images": self.images,
            "empty_masks": self.empty_masks,
            **self.scores,
            "intervals": self.intervals,
            "provenance": self.maps.provenance,
        }


def differences(results: Sequence[Result]) -> list[dict[str, Any]]:
    """First minus second, for each two methods on a dataset, with a paired 95% interval."""
    return [
        {
            "dataset": first.dataset,
            "first": first.model,
            "second": second.model,
            "metric": name,
            "difference": (first.scores[name] or 0) - (second.scores[name] or 0),
            # Resamples depend only on the number of images, so the two methods saw the same ones.
            "interval": _interval(first.resampled[name] - second.resampled[name]),
        }
        for first, second in combinations(results, 2)
        if first.dataset == second.dataset
        for name in first.resampled
    ]


def to_json(results: Sequence[Result]) -> dict[str, Any]:
    """What `--json` holds."""
    rows = [result.to_json() for result in results]
    return {"protocol": PROTOCOL, "results": rows, "differences": differences(results)}


def _interval(values: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(values, (0.025, 0.975))
    return float(low), float(high)
