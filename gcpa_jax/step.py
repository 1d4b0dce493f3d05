"""One data-parallel training step: augment, differentiate, update, average."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax, random
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gcpa_jax.layers import RECOMPUTE
from gcpa_jax.ops import REPLICAS, true_precision
from gcpa_jax.optimizers import global_norm
from gcpa_jax.recipe import Augmentation, Batch, Recipe


class TrainState(NamedTuple):
    """All that a run needs to continue: its randomness is a function of `step`."""

    step: Any
    variables: dict[str, Any]
    optimizer: Any
    average: dict[str, Any] | None = None  # of `variables`, if the run keeps one


class Examples(NamedTuple):
    """A step's input. Each array starts with the axes (devices, passes, N).

    A device runs its passes one after another, and the step uses their mean gradient.
    """

    pixels: Any  # uint8 (..., H, W, C): RGB, the mask, and any further targets
    features: Sequence[Any] = ()  # a frozen backbone's output for them, if it is known already


@dataclass(frozen=True)
class StepOptions:
    """How a recipe is run.

    Attributes:
        normalize: RGB in 0..255 -> the network's input, in the type that it computes in.
        seed: of the augmentation and of dropout.
        targets: the names of the channels after the mask.
        guided: the last of those is the network's fourth input channel, in 0..1.
        scale: what the augmented examples' sides are multiplied by.
        freeze_batch_norm: use the stored statistics, and leave them alone.
        freeze_backbone: leave its weights out of the gradient and the optimiser.
        recompute: store less for the gradient, and run `recomputable` blocks twice.
        average_decay: the decay of `TrainState.average`.
    """

    normalize: Callable[[Array], Array]
    seed: int = 0
    targets: Sequence[str] = ()
    guided: bool = False
    scale: float = 1.0
    freeze_batch_norm: bool = False
    freeze_backbone: bool = False
    recompute: bool = False
    average_decay: float = 0.0

    def trainable(self, params: dict[str, Any]) -> dict[str, Any]:
        """The weights that the optimiser sees."""
        return {k: v for k, v in params.items() if not (self.freeze_backbone and k == "backbone")}


def make_train_step(
    recipe: Recipe, options: StepOptions, devices: Sequence[Any] | None = None
) -> Callable[[TrainState, Examples], tuple[TrainState, dict[str, Array]]]:
    """Return (state, examples) -> (state, measurements). The state is donated.

    The measurements are the objective's, "loss" and "gradient_norm".
    """

    def step(state: TrainState, examples: Examples) -> tuple[TrainState, dict[str, Array]]:
        variables, gradients, measurements = _accumulate(recipe, options, state, examples)
        gradients, measurements = lax.pmean((gradients, measurements), REPLICAS)
        params = options.trainable(variables["params"])
        updates, optimizer = recipe.optimizer.update(gradients, state.optimizer, params)
        params = {**variables["params"], **optax.apply_updates(params, updates)}  # type: ignore[dict-item]
        variables = {**variables, "params": params}
        average = state.average and update_average(
            state.average, variables, options.average_decay, state.step + 1
        )
        measurements["gradient_norm"] = global_norm(gradients)
        return TrainState(state.step + 1, variables, optimizer, average), measurements

    return jax.pmap(
        step, REPLICAS, in_axes=(None, 0), out_axes=None, donate_argnums=0, devices=devices
    )


def replicate(state: TrainState) -> TrainState:
    """Place a state as the step returns it, so that the first step compiles for all the others."""
    placed = jax.device_put(state, _on_local_devices(), may_alias=False)
    # A CPU borrows NumPy's memory even when told not to, and a step cannot update that in place.
    return jax.device_put(placed, may_alias=False) if jax.default_backend() == "cpu" else placed


def distribute(examples: Examples) -> Examples:
    """Send each device its examples. Done ahead of their step, the copy overlaps earlier steps."""
    return jax.device_put(examples, _on_local_devices(REPLICAS))


def _on_local_devices(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()), (REPLICAS,)), PartitionSpec(*axes))


def update_average(average: Any, latest: Any, decay: float, count: Array) -> Any:
    """The mean of `count` trees in which each weighs `decay` times as much as the next.

    With decay 1/2, the values 3 and 6 average to (3 / 2 + 6) / (1 / 2 + 1) = 5. The starting
    point has no weight, so a short run is not held back by it.
    """
    share = (1 - decay) / (1 - decay**count)
    return jax.tree.map(
        lambda old, new: (old + share * (new - old)).astype(old.dtype), average, latest
    )


def to_batch(augment: Augmentation, options: StepOptions, keys: Array, pixels: Array) -> Batch:
    """Augment uint8 (N, H, W, C), with a key for each example, and split it into its parts."""
    examples = jax.vmap(augment)(keys, pixels.astype(jnp.float32))
    if options.scale != 1:
        count, height, width, channels = examples.shape
        shape = (count, round(height * options.scale), round(width * options.scale), channels)
        examples = jax.image.resize(examples, shape, "bilinear")
    targets = {name: examples[..., 4 + i] / 255 for i, name in enumerate(options.targets)}
    images = options.normalize(examples[..., :3])
    if options.guided:
        images = jnp.concatenate([images, (examples[..., -1:] / 255).astype(images.dtype)], -1)
    return Batch(images, examples[..., 3] / 255, targets)


def _accumulate(
    recipe: Recipe, options: StepOptions, state: TrainState, examples: Examples
) -> tuple[dict[str, Any], Any, dict[str, Array]]:
    """The variables with new statistics, and this device's mean gradients and measurements."""
    passes = len(examples.pixels)
    run = partial(_differentiate, recipe, options, state.step)
    if passes == 1:
        return run(state.variables, 0, jax.tree.map(lambda x: x[0], examples))

    def add(carry: Any, numbered: Any) -> tuple[Any, Any]:
        variables, gradients, measurements = run(carry[0], *numbered)
        return (variables, optax.tree.add_scale(carry[1], 1 / passes, gradients)), measurements

    zeros = optax.tree.zeros_like(options.trainable(state.variables["params"]))
    numbered = (jnp.arange(passes), examples)
    (variables, gradients), measurements = lax.scan(add, (state.variables, zeros), numbered)
    return variables, gradients, jax.tree.map(jnp.mean, measurements)


def _differentiate(
    recipe: Recipe,
    options: StepOptions,
    step: Array,
    variables: Any,
    number: Any,
    examples: Examples,
) -> tuple[dict[str, Any], Any, dict[str, Array]]:
    augment_key, dropout_key = random.split(random.fold_in(random.key(options.seed), step))
    # Keys follow an example's place in the whole batch, however devices and passes divide it.
    share, count = number * lax.axis_size(REPLICAS) + lax.axis_index(REPLICAS), len(examples.pixels)
    keys = jax.vmap(random.fold_in, (None, 0))(augment_key, share * count + jnp.arange(count))
    batch = to_batch(recipe.augment, options, keys, examples.pixels)
    mutable = ["batch_stats"] * (not options.freeze_batch_norm) + [RECOMPUTE] * options.recompute

    def measure(params: Any) -> tuple[Array, Any]:
        with _backbone_answers([x.astype(batch.images.dtype) for x in examples.features]):
            output, changed = recipe.network.apply(
                {**variables, "params": {**variables["params"], **params}},
                batch.images,
                mutable=mutable,
                rngs={"dropout": random.fold_in(dropout_key, share)},
            )
        loss, measurements = recipe.objective(output, batch)
        statistics = {kind: tree for kind, tree in changed.items() if kind in variables}
        return loss, (statistics, {**measurements, "loss": loss})

    with true_precision(batch.images.dtype):
        params = options.trainable(variables["params"])
        gradients, (statistics, measurements) = jax.grad(measure, has_aux=True)(params)
    return {**variables, **statistics}, gradients, measurements


def _backbone_answers(features: Sequence[Array]) -> Any:
    """A context in which the network's backbone returns `features`, if any, without running."""

    def intercept(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        is_backbone = context.module.path == ("backbone",) and context.method_name == "__call__"
        return features if is_backbone else call(*arguments, **keywords)

    return nn.intercept_methods(intercept) if features else nullcontext()
