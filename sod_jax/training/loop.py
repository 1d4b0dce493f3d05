"""`train`: set a run up, then step it to its end."""

import logging
import math
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from gcpa_jax.augmentation import AUGMENTATIONS
from gcpa_jax.losses import LOSSES, Loss
from gcpa_jax.ops import normalize
from gcpa_jax.optimizers import OPTIMIZERS, peak_rates, warmup_linear_decay
from gcpa_jax.step import TrainState, make_train_step, replicate
from sod_jax import __version__
from sod_jax.config import Config, dump_config, load_config
from sod_jax.errors import SodError, explain_out_of_memory
from sod_jax.files import write_bytes, write_json
from sod_jax.models.checkpoints import Checkpoint
from sod_jax.models.network import variant_label
from sod_jax.models.weights import Weights
from sod_jax.runtime import compute_dtype
from sod_jax.training.cluster import is_leader, largest, require_agreement, together
from sod_jax.training.feeding import TrainingData, open_training_sets, prepare_data
from sod_jax.training.folder import clear_leftovers, find_progress, own_run
from sod_jax.training.identity import identify
from sod_jax.training.journal import Journal, format_scores
from sod_jax.training.keeper import Keeper
from sod_jax.training.signals import Interrupted, deferred_signals
from sod_jax.training.starting import Start, find_start

logger = logging.getLogger(__name__)

STEPS_IN_FLIGHT = 3  # losses are read this late, so the devices never wait for the host


def train(
    config: Config | str | PathLike[str],
    *,
    data: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    init: str | PathLike[str] | None = None,
    network: nn.Module | None = None,
    loss: Loss | None = None,
    backbone_variables: dict[str, Any] | None = None,
) -> Path:
    """Train, or resume, and return the run folder.

    Args:
        config: a `Config`, a YAML file, or the name of a shipped config.
        data: the training set, in place of the config's.
        out: the run folder; `runs/<config name>` by default.
        init: a model to fine-tune, which also supplies the architecture.
        network: a Flax module, in place of the config's.
        loss: logits (heads, N, H, W) and masks (N, H, W) -> a scalar, in place of the config's.
        backbone_variables: the pretrained variables of one's own backbone.
    """
    config = config if isinstance(config, Config) else load_config(config)
    paths = {key: fspath(x) for key, x in (("data", data), ("init", init)) if x is not None}
    if "" in paths.values():
        raise SodError("--data and --init cannot be empty")
    config = config.model_copy(update=paths)
    run = Path(out or f"runs/{config.name}").expanduser()

    with ExitStack() as cleanup:
        with together():
            _check_batch(config)
            sets = open_training_sets(config)
            start = find_start(config, network, backbone_variables)
            if is_leader():
                cleanup.enter_context(own_run(run))
        with together():
            if not run.is_dir():
                raise SodError(f"this host cannot see {run}; --out must be shared by all hosts")
            prepared = prepare_data(config, *sets, start.model.size)
            identity = identify(config, start, prepared, own_network=bool(network), own_loss=loss)
            latest, best_step, best_score = find_progress(run, identity)
        steps, done = prepared.steps(config), latest.step if latest else 0
        require_agreement([identity, done, best_step])
        if latest and done == steps:
            _conclude(run, latest.weights, "is already finished")
            return run

        journal = None
        with together():
            if is_leader():
                clear_leftovers(run, resuming=done > 0)
                resolved = config.model_copy(update={"model": start.model})
                write_bytes(run / "config.yaml", dump_config(resolved).encode())
                _announce(run, start, prepared, done, steps)
                journal = Journal(run, start=done, steps=steps, batch_size=config.batch_size)
                cleanup.enter_context(closing(journal))

        label = variant_label(network) if network else None
        template = Weights(start.model, {}, label, _provenance(config, start, prepared, loss))
        keeper = Keeper(
            run, start.network, template, prepared, identity, config, best_step, best_score
        )
        optimizer = _optimizer(config, start, steps)
        step = build_step(config, start, optimizer, loss)
        with explain_out_of_memory(f"lower batch_size (now {config.batch_size}) or model.size"):
            state = replicate(_first_state(start, optimizer, latest, config.seed))
            final = _run_steps(config, step, state, keeper, journal)
        if journal:
            journal.close()
        _conclude(run, final, "is finished")
    return run


def build_step(config: Config, start: Start, optimizer: Any, loss: Any, devices: Any = None) -> Any:
    return make_train_step(
        start.network,
        optimizer,
        loss=loss or LOSSES[config.loss],
        augment=AUGMENTATIONS[config.augmentation],
        normalize=partial(
            normalize,
            mean=start.model.mean,
            std=start.model.std,
            dtype=compute_dtype(config.precision),
        ),
        seed=config.seed,
        freeze_batch_norm=config.freeze_batch_norm,
        devices=devices,
    )


def _run_steps(
    config: Config,
    train_step: Callable[[TrainState, Any], tuple[TrainState, jax.Array]],
    state: TrainState,
    keeper: Keeper,
    journal: Journal | None,
) -> Weights:
    done, steps = int(state.step), keeper.data.steps(config)
    pending: deque[tuple[int, jax.Array]] = deque()

    def read_losses(leave: int) -> None:
        while len(pending) > leave:
            step, loss = pending.popleft()
            if not math.isfinite(value := float(loss)):
                raise keeper.diverged("the loss is", step)
            if journal:
                journal.note_loss(value)
                if step % config.log_every == 0 or step in (done + 1, steps):
                    journal.log_training(step)

    with deferred_signals() as signals:
        for step, batch in enumerate(keeper.data.batches(config, done), done + 1):
            state, loss = train_step(state, batch)
            pending.append((step, loss))
            read_losses(leave=STEPS_IN_FLIGHT)
            # Hosts must agree on where to stop, and asking them all makes each one wait.
            may_stop = jax.process_count() == 1 or step % 10 == 0
            stop = largest(max(signals, default=0)) if may_stop else 0
            validate = step == steps or step % config.validation.every == 0
            if stop or validate or step % config.checkpoint_every == 0:
                read_losses(leave=0)
                weights = keeper.keep(state, journal, validate=validate)
            if stop and step < steps:
                raise Interrupted(stop, step)
    return weights


def _check_batch(config: Config) -> None:
    if config.batch_size % jax.device_count():
        raise SodError(
            f"batch_size {config.batch_size} must be a multiple of the {jax.device_count()} devices"
        )


def _optimizer(config: Config, start: Start, steps: int) -> optax.GradientTransformation:
    settings = config.optimizer
    rates = peak_rates(
        start.shapes["params"],
        getattr(start.network, "backbone", None),
        rate=settings.rate,
        backbone_rate=settings.backbone_rate,
        layer_decay=settings.layer_decay,
    )
    schedule = warmup_linear_decay(steps=steps, warmup=settings.warmup)
    return OPTIMIZERS[settings.name](
        rates, schedule, momentum=settings.momentum, weight_decay=settings.weight_decay
    )


def _first_state(
    start: Start, optimizer: optax.GradientTransformation, latest: Checkpoint | None, seed: int
) -> TrainState:
    if latest is None:
        variables = start.variables(seed)
        moments = jax.device_get(jax.jit(optimizer.init)(variables["params"]))
        return TrainState(np.int32(0), variables, moments)
    variables = latest.weights.variables
    structure = jax.tree.structure(jax.eval_shape(optimizer.init, variables["params"]))
    return TrainState(
        np.int32(latest.step), variables, jax.tree.unflatten(structure, latest.optimizer)
    )


def _provenance(
    config: Config, start: Start, data: TrainingData, loss: Loss | None
) -> dict[str, Any]:
    """How the weights came about. It travels with them, so it holds names and no paths."""
    origin = {
        key: Path(value).name if value and Path(value).expanduser().exists() else value
        for key, value in start.origin.items()
    }
    recipe = config.model_dump(
        mode="json",
        exclude={
            "model": True,
            "data": True,
            "init": True,
            "pretrained": True,
            "validation": {"data"},
        },
    )
    return {
        "trained_by": f"sod-jax {__version__}",
        "config": config.name,
        "data": data.dataset.name,
        "training_pairs": len(data.indices),
        "validation_pairs": len(data.validation or ()),
        "validation_data": data.validation and data.validation.name,
        "weights": "latest",
        "steps": data.steps(config),
        **origin,
        "recipe": recipe | ({"loss": getattr(loss, "__name__", "custom")} if loss else {}),
    }


def _announce(run: Path, start: Start, data: TrainingData, done: int, steps: int) -> None:
    logger.info(
        "%s %s: %d steps on %d pairs, validating on %d, on %d %s device(s), from %s",
        f"resuming from step {done} of" if done else "starting",
        *(run, steps, len(data.indices), len(data.validation or ())),
        *(jax.device_count(), jax.default_backend()),
        next(iter(start.origin.values())) or "random weights",
    )


def _conclude(run: Path, weights: Weights, status: str) -> None:
    if is_leader():
        write_json(run / "results.json", {**weights.provenance, "weights": "final"})
        scores = weights.provenance.get("validation")
        logger.info(
            "%s %s%s", run, status, f"; validation: {format_scores(scores)}" if scores else ""
        )
