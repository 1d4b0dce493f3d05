"""`train`: set a run up, or find where it stands, and take it to its end."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gcpa_jax.recipe import Recipe
from gcpa_jax.step import StepOptions, replicate
from sod_jax.config import Config, load_config
from sod_jax.errors import SodError, explain_out_of_memory
from sod_jax.models.loading import Location, WrongVariant, load
from sod_jax.models.predictor import Predictor
from sod_jax.models.variants import Variant, gather_variant, signed
from sod_jax.models.weights import Weights
from sod_jax.training import record
from sod_jax.training.cluster import is_leader, require_agreement, together
from sod_jax.training.feeding import Sources, TrainingData, batches, open_sources, prepare_data
from sod_jax.training.folder import Progress, clear_unfinished, find_progress, own_run
from sod_jax.training.frozen import FrozenFeatures
from sod_jax.training.identity import identify, identify_code, require_same
from sod_jax.training.logs import RunLog
from sod_jax.training.patches import PatchValidator, prepare_patches
from sod_jax.training.recipes import build_recipe, follows_schedule, learning_rate, step_options
from sod_jax.training.saving import Saver, Validate
from sod_jax.training.starting import StartingPoint, find_start
from sod_jax.training.stepping import first_state, run_steps, steps_for_scales
from sod_jax.training.validation import Validator

_ALL_PRETRAINED = "the backbone's rate also applies to its random weights"


@dataclass(frozen=True)
class Plan:
    """All that is settled before the first step."""

    run: Path
    config: Config
    variant: Variant
    start: StartingPoint
    data: TrainingData
    recipe: Recipe
    options: StepOptions
    identity: dict[str, Any]
    progress: Progress


def train(
    config: Config | Location,
    *,
    data: Location | Sequence[Location] | None = None,
    out: Location | None = None,
    init: Location | None = None,
    variant: Location | None = None,
    network: Any = None,
    loss: Any = None,
    objective: Any = None,
    augment: Any = None,
    optimizer: Any = None,
    backbone_variables: dict[str, Any] | None = None,
) -> Path:
    """Train, or resume, and return the run folder.

    Args:
        config: a `Config`, a YAML file, or the name of a shipped config.
        data: the training set, or several, in place of the config's.
        out: the run folder; `runs/<config name>` by default.
        init: a model to fine-tune, which also supplies the architecture.
        variant: a Python file that defines any of the next five.
        network: a Flax module, or a function from `config.model` to one.
        loss: logits (heads, N, H, W) and masks (N, H, W) -> a scalar.
        objective: the network's output and a `Batch` -> a scalar, and a dict of scalars to log.
        augment: a key and one example (H, W, C) -> the example, changed.
        optimizer: a function from the config's schedule to an Optax optimiser, or an optimiser.
        backbone_variables: the pretrained variables of one's own backbone.
    """
    config = with_arguments(
        config if isinstance(config, Config) else load_config(config), data, init
    )
    run = Path(out or f"runs/{config.name}").expanduser()
    with ExitStack() as cleanup:
        with together():
            parts = gather_variant(
                variant,
                network=network,
                loss=loss,
                objective=objective,
                augment=augment,
                optimizer=optimizer,
            )
            _check(config, parts)
            sources, start = open_sources(config), find_start(config, parts, backbone_variables)
            if is_leader():
                cleanup.enter_context(own_run(run))
        with together():
            plan = _plan(run, config, parts, start, sources)
        require_agreement([plan.identity, plan.progress.done, plan.progress.best_step])
        advice = (
            f"lower batch_size (now {config.batch_size}) and raise accumulate, or set recompute"
        )
        with explain_out_of_memory(advice):
            _carry_out(plan)
    return run


def with_arguments(config: Config, data: Any, init: Location | None) -> Config:
    """The config with `--data` and `--init` in the place of its own."""
    datasets = [fspath(x) for x in ([data] if isinstance(data, str | PathLike) else data or ())]
    if "" in datasets or init == "":
        raise SodError("--data and --init cannot be empty")
    changes = {
        "data": tuple(datasets) if datasets[1:] else "".join(datasets),
        "init": init and fspath(init),
    }
    return config.model_copy(update={key: value for key, value in changes.items() if value})


def _check(config: Config, variant: Variant) -> None:
    variant.refuse_misspellings()
    if config.batch_size % jax.device_count():
        raise SodError(
            f"batch_size {config.batch_size} must be a multiple of the {jax.device_count()} devices"
        )
    if config.model.task == "edges" and variant.network is not None:
        raise SodError("a variant cannot replace the edge refiner's network")
    if config.variant and not variant.parts:
        raise SodError(
            f"this config is a variant's ({config.variant}); add --variant FILE.py, "
            "or --set variant=null to train without it"
        )


def _plan(
    run: Path, config: Config, variant: Variant, start: StartingPoint, sources: Sources
) -> Plan:
    if not run.is_dir():
        raise SodError(f"this host cannot see {run}; --out must be shared by all hosts")
    if config.freeze_encoder and not (
        hasattr(start.network, "backbone") and "backbone" in start.given.get("params", {})
    ):
        raise SodError("freeze_encoder needs a trained `backbone`, from --init or pretrained")
    config, side = (
        record.resolve_config(config, start, variant),
        max(config.training_sides(start.model.size)),
    )
    teacher = _load_teacher(config.teacher, config.precision, variant) if config.teacher else None
    prepare = prepare_patches if start.model.task == "edges" else prepare_data
    data, progress = prepare(config, sources, side, teacher), find_progress(run)

    # Version 1 checkpoints lack the key, and go on with the rates that they began with.
    all_pretrained = (
        progress.latest.identity.get(_ALL_PRETRAINED, True) if progress.latest else False
    )
    recipe = build_recipe(config, start, variant, data.steps(config), all_pretrained=all_pretrained)
    options = step_options(config, start.model)
    identity = identify(config, start, data.digests) | identify_code(
        variant, recipe, options, start, side
    )
    if progress.latest:
        require_same(progress.latest, identity, start, run)
    identity[_ALL_PRETRAINED] = all_pretrained
    return Plan(run, config, variant, start, data, recipe, options, identity, progress)


def _load_teacher(teacher: str, precision: str, variant: Variant) -> Predictor:
    try:
        return load(teacher, variant=variant.file, precision=precision)
    except WrongVariant as error:
        raise SodError(
            f"the teacher {teacher} has a network of its own, so its student needs the same "
            "--variant file; to teach another, save its maps with sod predict and train on those"
        ) from error


def _carry_out(plan: Plan) -> None:
    run, config, latest = plan.run, plan.config, plan.progress.latest
    steps, done = plan.data.steps(config), plan.progress.done
    if latest and done == steps and not _owes_validation(plan):
        record.conclude(run, latest.weights, "is already finished")
        return
    template = record.weights_template(
        config, plan.start, plan.variant, plan.data, plan.identity["initial weights"]
    )
    saver = Saver(run, plan.start.network, template, plan.identity, plan.progress)
    with ExitStack() as cleanup:
        with together():
            log = cleanup.enter_context(closing(_open_log(plan))) if is_leader() else None
        validate: Validate = Validator(plan.start.network, plan.data, config, log)
        if plan.data.held_out_patches is not None:
            validate = PatchValidator(plan.start.network, plan.data.held_out_patches, log)
        if latest and _owes_validation(plan):
            final = saver.validated(latest.weights, done, validate)
        if done < steps:
            final = _train(plan, saver, validate, log)
    record.conclude(run, final, "is finished")


def _owes_validation(plan: Plan) -> bool:
    """Whether the latest step was saved after its validation had failed or been cut short."""
    latest, done = plan.progress.latest, plan.progress.done
    if not (latest and plan.data.validation) or "validation" in latest.weights.provenance:
        return False
    return done == plan.data.steps(plan.config) or done % plan.config.validation.every == 0


def _open_log(plan: Plan) -> RunLog:
    steps, done = plan.data.steps(plan.config), plan.progress.done
    clear_unfinished(plan.run, plan.progress)
    record.announce(plan.run, plan.config, plan.start, plan.variant, plan.data, done)
    rates = None
    if follows_schedule(plan.variant, plan.options.trainable(plan.start.shapes["params"])):
        rates = np.asarray(jax.jit(learning_rate(plan.config, steps))(np.arange(steps)))
    return RunLog(plan.run, done, steps, plan.config.step_size, rates)


def _train(plan: Plan, saver: Saver, validate: Validate, log: RunLog | None) -> Weights:
    config, data, steps = plan.config, plan.data, plan.data.steps(plan.config)
    state = first_state(plan.start, plan.recipe, plan.options, plan.progress.latest)
    # A network that cannot predict must fail now, and not at its first save.
    signed(plan.start.network, replace(saver.template, variables=state.variables))
    read: Any = partial(data.read, config)
    if config.freeze_encoder:
        read = FrozenFeatures(
            config, data, plan.start.network.backbone, state.variables, plan.options
        ).read
    state = replicate(state)  # here, so that the host's copy is freed
    train_steps = steps_for_scales(
        plan.recipe, plan.options, config.training_sides(plan.start.model.size)
    )
    examples = batches(config, len(data.examples), range(plan.progress.done, steps), read)
    return run_steps(
        config, train_steps, state, examples, steps, saver=saver, validate=validate, log=log
    )
