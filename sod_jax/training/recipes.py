"""From a config and a variant to the recipe and the options of the train step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import optax
from flax.traverse_util import flatten_dict

from gcpa_jax import augmentation, losses
from gcpa_jax.ops import normalize
from gcpa_jax.optimizers import OPTIMIZERS, peak_rates, scale_each, warmup_and_decay
from gcpa_jax.recipe import Augmentation, Recipe
from gcpa_jax.step import StepOptions
from sod_jax.config import Config
from sod_jax.data.composites.patches import TARGETS
from sod_jax.errors import SodError
from sod_jax.matting.objective import matting_objective, turn_and_tint
from sod_jax.models.config import ModelConfig
from sod_jax.models.variants import Variant
from sod_jax.runtime import compute_dtype
from sod_jax.training.starting import StartingPoint

OBJECTIVES = losses.OBJECTIVES | {"matting": matting_objective}
AUGMENTATIONS = augmentation.AUGMENTATIONS | {"patch": turn_and_tint}


def step_options(config: Config, model: ModelConfig) -> StepOptions:
    """How the step runs, at the largest scale."""
    dtype = compute_dtype(config.precision)
    is_refiner = model.task == "edges"
    # Strands are differences of a few levels, which bfloat16 would round away.
    scaling: Any = (
        {"mean": (0,) * 3, "std": (255,) * 3}
        if is_refiner
        else {"mean": model.mean, "std": model.std, "dtype": dtype}
    )
    return StepOptions(
        partial(normalize, **scaling),
        seed=config.seed,
        targets=TARGETS if is_refiner else config.targets,
        guided=is_refiner,
        freeze_batch_norm=config.freeze_batch_norm,
        freeze_backbone=config.freeze_encoder,
        recompute=config.recompute,
        average_decay=config.optimizer.ema,
    )


def learning_rate(config: Config, steps: int) -> optax.Schedule:
    """The rate of new weights at each step."""
    settings = config.optimizer
    share = warmup_and_decay(steps=steps, warmup=settings.warmup, decay=settings.schedule)
    return lambda step: settings.rate * share(step)


def follows_schedule(variant: Variant, params: Any) -> bool:
    """Whether the optimiser reads `learning_rate`. A variant's may have a rate of its own."""
    if not callable(variant.optimizer):
        return variant.optimizer is None
    readings = []

    def schedule(step: Any) -> float:
        readings.append(step)
        return 1.0

    optimizer = variant.optimizer(schedule)
    state = jax.eval_shape(optimizer.init, params)
    readings.clear()  # one that only starts from the schedule does not follow it
    jax.eval_shape(optimizer.update, params, state, params)
    return bool(readings)


def build_recipe(
    config: Config,
    start: StartingPoint,
    variant: Variant,
    steps: int,
    *,
    all_pretrained: bool = False,
) -> Recipe:
    """The config's parts, except where the variant has its own.

    With `all_pretrained`, the backbone's rate also applies to those of its weights that start at
    random, as in the runs of version 0.1.
    """
    settings, optimizer = config.optimizer, variant.optimizer
    if optimizer is None:
        options = {"momentum": settings.momentum, "weight_decay": settings.weight_decay}
        optimizer = partial(OPTIMIZERS[settings.name], **options)
    if callable(optimizer):
        optimizer = optimizer(learning_rate(config, steps))
    factors = peak_rates(
        step_options(config, start.model).trainable(start.shapes["params"]),
        pretrained_depth(start, all_pretrained),
        rate=1,
        backbone_rate=settings.backbone_rate / settings.rate,
        layer_decay=settings.layer_decay,
    )
    objective = variant.objective or (
        losses.sum_of(loss=variant.loss) if variant.loss else OBJECTIVES[config.loss]
    )
    return Recipe(
        start.network, objective, _augmentation(config, variant), scale_each(optimizer, factors)
    )


def pretrained_depth(
    start: StartingPoint, all_pretrained: bool
) -> Callable[[tuple[str, ...]], int | None]:
    """As `peak_rates` takes it. A backbone that does not say has all its weights at the top."""
    given = flatten_dict((start.shapes if all_pretrained else start.given).get("params", {}))
    depth = getattr(getattr(start.network, "backbone", None), "pretrained_depth", lambda _: 0)
    return lambda path: depth(path[1:]) if path[0] == "backbone" and path in given else None


def _augmentation(config: Config, variant: Variant) -> Augmentation:
    if config.freeze_encoder:
        if variant.augment:
            raise SodError(
                "freeze_encoder computes features once, so it cannot use a variant's augment"
            )
        return augmentation.chain()
    usual = variant.augment or AUGMENTATIONS[config.augmentation]
    if not config.rotation:
        return usual
    return augmentation.chain(partial(augmentation.rotate, degrees=config.rotation), usual)
