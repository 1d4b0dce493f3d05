"""Scoring a run's current weights, with the pairs shared out among its processes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import flax.linen as nn
import jax
import numpy as np

from sod_jax.config import Config
from sod_jax.data.dataset import Dataset
from sod_jax.evaluation.scoring import score
from sod_jax.evaluation.sources import PredictedMaps
from sod_jax.metrics import dataset_scores
from sod_jax.metrics.catalogue import HEADLINE
from sod_jax.models.inference import Inference
from sod_jax.models.network import network_predictor
from sod_jax.models.predictor import Predictor
from sod_jax.models.second_look import GAIN
from sod_jax.models.weights import Weights
from sod_jax.reporting.sheets import comparison_sheet
from sod_jax.training.cluster import stop_if_any_is_signalled, together, total
from sod_jax.training.feeding import TrainingData
from sod_jax.training.logs import RunLog
from sod_jax.training.second_look import gain_on, pairs_to_try
from sod_jax.training.signals import Interrupted

SAMPLES = 6
_SCALARS = ("s_measure", "mae")
_CURVES = ("precision_curve", "recall_curve", "f_curve")


@dataclass(frozen=True)
class Validator:
    network: nn.Module
    data: TrainingData
    config: Config
    log: RunLog | None  # only the leader has one

    def __call__(self, weights: Weights, step: int, signals: Sequence[int]) -> dict[str, float]:
        """The headline scores, or none if the run holds nothing out. Every process must call."""

        def give_up_if_signalled(*_: object) -> None:
            if signals:
                raise Interrupted(signals[0], step)

        inference = Inference(precision=self.config.precision)
        predictor = network_predictor(f"step {step}", self.network, weights, inference)
        if jax.default_backend() != "cpu":  # what fits for training fits for this
            predictor.batch_size = self.config.batch_size // jax.device_count()
        maps, dataset = PredictedMaps(predictor), self.data.validation
        with together():
            if self.log:
                shown = dataset or self.data.dataset
                self.log.samples(
                    step, comparison_sheet(shown.subset(range(min(SAMPLES, len(shown)))), maps)
                )
            if dataset is None:
                return {}
            with suppress(Interrupted):  # the processes must stop together
                sums = _sum_own_share(maps, dataset, give_up_if_signalled)
                gains = _sum_own_gains(predictor, dataset, give_up_if_signalled)
        stop_if_any_is_signalled(signals, step)
        means = total(sums) / len(dataset)
        named = dict(zip(_SCALARS + _CURVES, [*means[:2], *means[2:].reshape(3, -1)], strict=True))
        scores = {name: float(dataset_scores(named)[name]) for name in HEADLINE}
        scores[GAIN] = float(total(gains)) / len(pairs_to_try(dataset))
        if self.log:
            self.log.validation(step, scores)
        return scores


def _sum_own_share(maps: PredictedMaps, dataset: Dataset, check: Callable[..., None]) -> np.ndarray:
    """The sums, over this process's pairs, of `_SCALARS` and `_CURVES` in one array."""
    share = dataset.subset(range(jax.process_index(), len(dataset), jax.process_count()))
    if not len(share):
        return np.zeros(len(_SCALARS) + 256 * len(_CURVES))
    [result] = score(share, [maps], _SCALARS, audit_masks=False, keep=check)
    means = [result.scores[x] for x in _SCALARS], *(result.curves[x] for x in _CURVES)
    return len(share) * np.concatenate(means)  # type: ignore[arg-type]


def _sum_own_gains(predictor: Predictor, dataset: Dataset, check: Callable[[], None]) -> np.ndarray:
    """The sum of what a second look gains on this process's share of the pairs to try."""
    gains = []
    for index in pairs_to_try(dataset)[jax.process_index() :: jax.process_count()]:
        check()
        gains.append(gain_on(dataset.pairs[index], dataset, predictor))
    return np.asarray(sum(gains), float)
