"""Running sums over a dataset, so that memory does not grow with its curves."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from sod_jax.evaluation.results import RESAMPLES
from sod_jax.metrics import dataset_scores

_NOT_RESAMPLED = ("false_positive_curve", "true_positive_curve")  # no score comes from their means


class Resampler:
    """Bootstrap resamples of a set, drawn a batch at a time. They depend only on its size."""

    def __init__(self, images: int) -> None:
        self._unseen, self._random = images, np.random.default_rng(0)
        self._draws_left = np.full(RESAMPLES, images)

    def draw(self, size: int) -> np.ndarray:
        """How often each resample draws each of the next images: a multinomial, in instalments."""
        draws = self._random.binomial(self._draws_left, size / self._unseen)
        self._draws_left -= draws
        self._unseen -= size
        cells = np.repeat(np.arange(RESAMPLES) * size, draws)
        cells += self._random.integers(size, size=len(cells))
        return np.bincount(cells, minlength=RESAMPLES * size).reshape(-1, size).astype(np.float32)


class Totals:
    """Collects one method's `image_scores`, a batch at a time. NaN leaves an image out."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, Any] = defaultdict(int)
        self._resampled_sums: dict[str, Any] = defaultdict(float)
        self._resampled_counts: dict[str, Any] = defaultdict(float)
        self._per_image: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, batch: Mapping[str, np.ndarray], times_drawn: np.ndarray) -> None:
        for name, values in batch.items():
            # A curve is defined at all thresholds or at none.
            defined = ~np.isnan(values[:, :1] if values.ndim > 1 else values)
            values = np.where(defined, values, 0)
            self._sums[name] += values.sum(0, np.float64)
            self._counts[name] += defined.sum(0)
            if name not in _NOT_RESAMPLED:
                self._resampled_sums[name] += times_drawn @ values
                self._resampled_counts[name] += times_drawn @ defined
        for name, values in dataset_scores(batch).items():
            self._per_image[name].append(values)

    def means(self) -> dict[str, np.ndarray]:
        """Each mean over the images that define it, or NaN if none does."""
        return _divide(self._sums, self._counts)

    def per_image(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate(parts) for name, parts in self._per_image.items()}

    def resampled_scores(self) -> dict[str, np.ndarray]:
        return dataset_scores(_divide(self._resampled_sums, self._resampled_counts))


def _divide(sums: Mapping[str, Any], counts: Mapping[str, Any]) -> dict[str, np.ndarray]:
    with np.errstate(invalid="ignore"):
        return {name: total / counts[name] for name, total in sums.items()}
