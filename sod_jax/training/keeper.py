"""What happens between steps: validating, and keeping the latest and the best weights."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from gcpa_jax.step import TrainState
from sod_jax.config import Config
from sod_jax.errors import SodError
from sod_jax.evaluation.methods import PredictedMaps
from sod_jax.evaluation.scoring import score
from sod_jax.models.checkpoints import BEST, LATEST, Checkpoint, steps_in, write_checkpoint
from sod_jax.models.network import network_predictor
from sod_jax.models.weights import Weights
from sod_jax.reporting.sheets import comparison_sheet
from sod_jax.training.cluster import is_leader, largest, together
from sod_jax.training.feeding import TrainingData
from sod_jax.training.journal import Journal

SAMPLES = 6


@dataclass
class Keeper:
    run: Path
    network: nn.Module
    template: Weights  # everything but the variables
    data: TrainingData
    identity: dict[str, Any]
    config: Config
    best_step: int
    best_score: float

    def keep(self, state: TrainState, journal: Journal | None, *, validate: bool) -> Weights:
        """Save the latest weights, after validating them if asked."""
        state = jax.device_get(state)
        step = int(state.step)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise self.diverged("the weights are", step)
        provenance = {**self.template.provenance, "step": step}
        weights = replace(self.template, variables=state.variables, provenance=provenance)
        optimizer = jax.tree.leaves(state.optimizer)

        def save() -> None:
            write_checkpoint(self.run / LATEST, Checkpoint(step, weights, self.identity, optimizer))

        if validate:
            try:
                with together():
                    scores = self._validate(weights, step, journal)
            except SodError:
                if step < self.data.steps(self.config):  # the last step would mark it finished
                    save()
                raise
            if scores:
                weights = replace(weights, provenance={**provenance, "validation": scores})
                # The best goes first: a run killed between the two saves then repeats this step.
                self._keep_if_best(weights, step, scores["s_measure"])
        save()
        return weights

    def _keep_if_best(self, weights: Weights, step: int, s_measure: float) -> None:
        # The leader decides, since hosts' scores can differ in their last digits.
        if largest(is_leader() and s_measure > self.best_score and step > self.best_step):
            self.best_step, self.best_score = step, s_measure
            chosen = {**weights.provenance, "weights": "best validation S"}
            best = Checkpoint(step, replace(weights, provenance=chosen), self.identity)
            write_checkpoint(self.run / BEST, best)

    def diverged(self, subject: str, step: int) -> SodError:
        saved = steps_in(self.run / LATEST)
        kept = f"the last good checkpoint is {saved[0]}" if saved else "nothing was saved"
        return SodError(f"{subject} not finite at step {step}; {kept}. Try a lower optimizer.rate")

    def _validate(self, weights: Weights, step: int, journal: Journal | None) -> dict[str, Any]:
        predictor = network_predictor(f"step {step}", self.network, weights, self.config.precision)
        if jax.default_backend() != "cpu":  # what fits for training fits for this
            predictor.batch_size = self.config.batch_size // jax.device_count()
        maps = PredictedMaps(predictor, self.data.validation or self.data.dataset)
        scores: dict[str, Any] = score(maps).scores if self.data.validation else {}
        if journal:
            journal.log_samples(step, comparison_sheet(maps, maps.dataset.pairs[:SAMPLES]))
            if scores:
                journal.log_validation(step, scores)
        return scores
