"""The loop: step a run from where it stands to its end."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gcpa_jax.recipe import Recipe
from gcpa_jax.step import Examples, StepOptions, TrainState, make_train_step
from sod_jax.config import Config
from sod_jax.heap import release_freed_memory
from sod_jax.models.checkpoints import Checkpoint, restore_optimizer
from sod_jax.models.weights import Weights
from sod_jax.training.cluster import StopVote
from sod_jax.training.feeding import batch_positions
from sod_jax.training.logs import RunLog
from sod_jax.training.saving import Saver, Validate
from sod_jax.training.signals import Interrupted, deferred_signals
from sod_jax.training.starting import StartingPoint

STEPS_IN_FLIGHT = 3  # measurements are read this late, so the devices never wait for the host
LITTLE_MEMORY = {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "cse_barrier_expander",
}

Step = Callable[[TrainState, Examples], tuple[TrainState, dict[str, jax.Array]]]


def first_state(
    start: StartingPoint, recipe: Recipe, options: StepOptions, latest: Checkpoint | None
) -> TrainState:
    """A new run's state or a checkpoint's, on the host."""
    if latest is None:
        variables = start.variables(options.seed)
        moments = jax.device_get(
            jax.jit(recipe.optimizer.init)(options.trainable(variables["params"]))
        )
        return TrainState(
            np.int32(0), variables, moments, variables if options.average_decay else None
        )
    variables = latest.unaveraged or latest.weights.variables
    shapes = jax.eval_shape(recipe.optimizer.init, options.trainable(variables["params"]))
    average = latest.weights.variables if latest.unaveraged else None
    return TrainState(
        np.int32(latest.step), variables, restore_optimizer(shapes, latest.optimizer), average
    )


def steps_for_scales(recipe: Recipe, options: StepOptions, sides: Sequence[int]) -> list[Step]:
    """A step for each side. Examples come at the largest, and are shrunk after augmentation."""
    steps = [make_train_step(recipe, replace(options, scale=side / max(sides))) for side in sides]
    on_one_cpu = jax.default_backend() == "cpu" and jax.device_count() == 1
    return list(map(_in_little_memory, steps)) if on_one_cpu else steps


def _in_little_memory(step: Any) -> Step:
    """On a CPU, XLA otherwise starts every operation as early as it can, and keeps its result.

    It also drops the barriers that ask for a value to be computed again, and so stores that.
    """
    compiled = None

    def run(state: TrainState, examples: Examples) -> Any:
        nonlocal compiled
        if compiled is None:
            compiled = step.lower(state, examples).compile(LITTLE_MEMORY)
            release_freed_memory()
        return compiled(state, examples)

    return run


def run_steps(
    config: Config,
    train_steps: Sequence[Step],
    state: TrainState,
    batches: Iterable[Examples],
    last: int,
    *,
    saver: Saver,
    validate: Validate,
    log: RunLog | None,
) -> Weights:
    """Train a replicated state on `batches` up to step `last`, and return the final weights."""
    done, vote = int(state.step), StopVote()
    pending: deque[tuple[int, float, dict[str, jax.Array]]] = deque()

    def read_measurements(leave: int) -> None:
        while len(pending) > leave:
            step, began, on_device = pending.popleft()
            measurements = {name: float(x) for name, x in jax.device_get(on_device).items()}
            if not math.isfinite(measurements["loss"]):
                raise saver.diverged("the loss is", step)
            if log:
                log.note(measurements, began)
                if step % config.log_every == 0 or step in (done + 1, last):
                    log.training(step)

    with deferred_signals() as signals:
        for step, batch in enumerate(batches, done + 1):
            # Scales take turns, in an order that is shuffled anew for each round.
            [scale] = batch_positions(step - 1, 1, len(train_steps), config.seed)
            state, measurements = train_steps[scale](state, batch)
            pending.append((step, time.perf_counter(), measurements))
            read_measurements(leave=STEPS_IN_FLIGHT)
            stop = vote(max(signals, default=0))
            is_validated = step % config.validation.every == 0
            if step < last and (stop or is_validated or step % config.checkpoint_every == 0):
                read_measurements(leave=0)
                # Its result is not kept: while it views the state, a step must copy that.
                saver.save(state, validate if is_validated and not stop else None, signals)
                if stop:
                    raise Interrupted(stop, step)
        read_measurements(leave=0)
        return saver.save(state, validate, signals)
