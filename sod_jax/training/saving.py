"""Keeping a run's latest and best weights."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import flax.linen as nn
import jax
import numpy as np

from gcpa_jax.step import TrainState
from sod_jax.errors import SodError
from sod_jax.heap import release_freed_memory
from sod_jax.models.checkpoints import (
    BEST,
    LATEST,
    Checkpoint,
    name_leaves,
    steps_in,
    write_checkpoint,
)
from sod_jax.models.second_look import GAIN
from sod_jax.models.variants import signed
from sod_jax.models.weights import Weights
from sod_jax.runtime import describe_hardware
from sod_jax.training.cluster import is_leader, largest
from sod_jax.training.folder import Progress

_AND = " and "


class Validate(Protocol):
    """Scores the weights of a step. It gives up as soon as `signals` holds one."""

    def __call__(self, weights: Weights, step: int, signals: Sequence[int]) -> dict[str, float]: ...


@dataclass
class Saver:
    run: Path
    network: nn.Module
    template: Weights  # everything but the variables
    identity: dict[str, Any]
    progress: Progress
    began: float = field(default_factory=time.monotonic)
    lasting: dict[str, float] = field(init=False)  # what holds until the next validation

    def __post_init__(self) -> None:
        latest = self.progress.latest
        self.lasting = _lasting_in(latest.weights.provenance if latest else {})

    def save(self, state: TrainState, validate: Validate | None, signals: Sequence[int]) -> Weights:
        """Save the state, after validating it if asked. Every process must call."""
        state = jax.device_get(state)
        release_freed_memory()  # steps, validation and saving cannot reuse what another has left
        step = int(state.step)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise self.diverged("the weights are", step)
        seconds = self.progress.seconds + time.monotonic() - self.began
        provenance = {
            **self.template.provenance,
            **self.lasting,
            "step": step,
            "training_seconds": round(seconds),
            "hardware": _with_this_hardware(self.progress.hardware),
        }
        weights = replace(
            self.template, variables=state.average or state.variables, provenance=provenance
        )
        weights = signed(self.network, weights)
        try:
            # The best goes first: a run killed between the two saves then repeats this step.
            weights = self.validated(weights, step, validate, signals) if validate else weights
        finally:
            unaveraged = state.variables if state.average else None
            latest = Checkpoint(
                step, weights, self.identity, name_leaves(state.optimizer), unaveraged
            )
            release_freed_memory()
            write_checkpoint(self.run / LATEST, latest)
            release_freed_memory()
        return weights

    def validated(
        self, weights: Weights, step: int, validate: Validate, signals: Sequence[int] = ()
    ) -> Weights:
        """The weights with their scores. They are saved as the best, if they are."""
        if not (scores := validate(weights, step, signals)):
            return weights
        self.lasting = _lasting_in(scores)
        provenance = {**weights.provenance, **self.lasting, "validation": scores}
        weights = replace(weights, provenance=provenance)
        is_better = (
            scores["s_measure"] > self.progress.best_score and step > self.progress.best_step
        )
        if largest(is_leader() and is_better):
            self.progress = replace(self.progress, best_step=step, best_score=scores["s_measure"])
            chosen = replace(
                weights, provenance={**weights.provenance, "weights": "best validation S"}
            )
            write_checkpoint(self.run / BEST, Checkpoint(step, chosen, self.identity))
        return weights

    def diverged(self, subject: str, step: int) -> SodError:
        """The error for values that are not finite."""
        saved = steps_in(self.run / LATEST)
        kept = f"the last good checkpoint is {saved[0]}" if saved else "nothing was saved"
        return SodError(f"{subject} not finite at step {step}; {kept}. Try a lower optimizer.rate")


def _lasting_in(values: dict[str, Any]) -> dict[str, float]:
    return {GAIN: values[GAIN]} if GAIN in values else {}


def _with_this_hardware(earlier: str | None) -> str:
    """All that a run has trained on, each named once, since its duration covers them all."""
    kinds = [*(earlier.split(_AND) if earlier else ()), describe_hardware()]
    return _AND.join(dict.fromkeys(kinds))
