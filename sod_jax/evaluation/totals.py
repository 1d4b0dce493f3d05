"""Running sums over a dataset, so that memory does not grow with its curves."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from sod_jax.evaluation.results import RESAMPLES
from sod_jax.metrics import dataset_scores

_RESAMPLED = ("mae", "s_measure", "precision_curve", "recall_curve", "f_curve")


class Totals:
    """Collects `image_scores` for a known number of images, a batch at a time."""

    def __init__(self, images: int) -> None:
        self._images = self._unseen = images
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, Any] = defaultdict(int)
        self._resampled_sums: dict[str, Any] = defaultdict(float)
        self._per_image: dict[str, list[np.ndarray]] = defaultdict(list)
        self._random = np.random.default_rng(0)
        self._draws_left = np.full(RESAMPLES, images)

    def add(self, batch: Mapping[str, np.ndarray]) -> None:
        for name, values in batch.items():
            self._sums[name] += np.nansum(values, 0, np.float64)
            self._counts[name] += (~np.isnan(values)).sum(0)
        for name, values in dataset_scores(batch).items():
            self._per_image[name].append(values)
        times_drawn = self._draw(len(batch["mae"]))
        for name in _RESAMPLED:
            self._resampled_sums[name] += (times_drawn @ batch[name]).astype(np.float64)

    def _draw(self, size: int) -> np.ndarray:
        """How often each resample draws each of the next images: a multinomial, in instalments."""
        draws = self._random.binomial(self._draws_left, size / self._unseen)
        self._draws_left -= draws
        self._unseen -= size
        cells = np.repeat(np.arange(RESAMPLES) * size, draws)
        cells += self._random.integers(size, size=len(cells))
        return np.bincount(cells, minlength=RESAMPLES * size).reshape(-1, size).astype(np.float32)

    def means(self) -> dict[str, np.ndarray]:
        """Each mean over the images that define it, or NaN if none does."""
        with np.errstate(invalid="ignore"):
            return {name: total / self._counts[name] for name, total in self._sums.items()}

    def per_image(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate(parts) for name, parts in self._per_image.items()}

    def resampled_scores(self) -> dict[str, np.ndarray]:
        return dataset_scores({k: v / self._images for k, v in self._resampled_sums.items()})
