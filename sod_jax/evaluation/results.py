"""Scores and their uncertainty, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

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
    """One method on one dataset.

    Attributes:
        model: the method's name.
        dataset: the dataset's name.
        images: how many were scored.
        empty_masks: how many of their masks have no foreground.
        resized_maps: how many maps had another size than their mask.
        scores: by metric; None where no image defines one.
        masks_digest: the same for two results only if they were scored on the same masks.
        names: the images, in the order of `areas` and `per_image`.
        areas: the share of each mask that is foreground.
        curves: means over the images, by threshold.
        per_image: each image's scores, by metric.
        resampled: each bootstrap resample's scores, by metric.
        provenance: how a model's weights came about.
        inference: the choices that a model ran with, such as its size.
        cost: a model's parameters, GFLOP and images a second, if they were measured.
        group: the name shared by runs that differ only in their seed.
        seeds: how many such runs this is the mean of.
        spread: the standard deviations of their scores, if there are several.
    """

    model: str
    dataset: str
    images: int
    empty_masks: int
    resized_maps: int
    scores: dict[str, float | None]
    masks_digest: str = field(repr=False)
    names: Sequence[str] = field(repr=False)
    areas: np.ndarray = field(repr=False)
    curves: dict[str, np.ndarray] = field(repr=False)
    per_image: dict[str, np.ndarray] = field(repr=False)
    resampled: dict[str, np.ndarray] = field(repr=False)
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    inference: dict[str, Any] = field(default_factory=dict, repr=False)
    cost: dict[str, Any] = field(default_factory=dict, repr=False)
    group: str | None = field(default=None, repr=False)
    seeds: int = field(default=1, repr=False)
    spread: dict[str, float] = field(default_factory=dict, repr=False)

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The scores' 95% confidence intervals."""
        return {name: _interval(values) for name, values in self.resampled.items()}


def differences(results: Sequence[Result], baseline: str | None = None) -> list[dict[str, Any]]:
    """First minus second, with a paired 95% interval: for each two methods, or against one."""
    pairs = list(combinations(results, 2))
    if baseline is not None:
        pairs = [
            (x, base)
            for base in results
            if base.model == baseline
            for x in results
            if x is not base
        ]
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
        for first, second in pairs
        if first.dataset == second.dataset
        for name in first.resampled
        if name in second.resampled
    ]


def fold_seeds(results: Sequence[Result]) -> list[Result]:
    """Replace the results of each `group` on each dataset with their mean."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result.group or result.model, result.dataset), []).append(result)
    return [_mean_of(runs, name) for (name, _), runs in groups.items()]


def _mean_of(runs: Sequence[Result], name: str) -> Result:
    if len(runs) == 1:
        return replace(runs[0], model=name)

    def stacked(parts: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        shared = [key for key in parts[0] if all(part.get(key) is not None for part in parts)]
        return {key: np.array([part[key] for part in parts]) for key in shared}

    def means(key: str) -> dict[str, Any]:
        return {k: values.mean(0) for k, values in stacked([getattr(x, key) for x in runs]).items()}

    scores = stacked([run.scores for run in runs])
    return replace(
        runs[0],
        model=name,
        scores={key: float(values.mean()) for key, values in scores.items()},
        spread={key: float(values.std(ddof=1)) for key, values in scores.items()},
        seeds=len(runs),
        curves=means("curves"),
        per_image=means("per_image"),
        resampled=means("resampled"),
    )


def _interval(values: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(values[~np.isnan(values)], (0.025, 0.975))
    return float(low), float(high)
