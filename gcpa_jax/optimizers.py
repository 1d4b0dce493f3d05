"""Schedules, the paper's SGD, the AdamW of the newer configs, and a rate for each weight."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import path_aware_map

from gcpa_jax.layers import KERNEL_NAMES

# The share of the peak rate, from the share of the decay that is still to come.
DECAYS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda left: left,
    "cosine": lambda left: (1 - jnp.cos(jnp.pi * left)) / 2,
    "poly": lambda left: left**0.9,
    "constant": jnp.ones_like,
}


def warmup_and_decay(*, steps: int, warmup: float, decay: str = "linear") -> optax.Schedule:
    """The share of the peak rate at each step, counted from 0.

    Args:
        steps: the length of the run.
        warmup: the share of it in which the rate rises linearly to 1.
        decay: how it then falls, a key of `DECAYS`. It would reach 0 one step after the last.
    """
    rising = max(round(warmup * steps), 1)

    def schedule(step: Any) -> Any:
        left = jnp.minimum((steps - step) / (steps - rising + 1), 1.0)
        return jnp.minimum((step + 1) / rising, DECAYS[decay](left))

    return schedule


def peak_rates(
    params: Any,
    pretrained_depth: Callable[[tuple[str, ...]], int | None],
    *,
    rate: float,
    backbone_rate: float,
    layer_decay: float = 1.0,
) -> Any:
    """A tree like `params`, of each weight's highest learning rate.

    Args:
        params: the weights, or their shapes.
        pretrained_depth: for a weight's path, how far below the backbone's top it lies, or None
            if it is not a pretrained weight of the backbone.
        rate: the rate of all other weights.
        backbone_rate: the rate at the backbone's top.
        layer_decay: the factor for each layer below it.
    """

    def peak(path: tuple[Any, ...], _: Any) -> float:
        depth = pretrained_depth(path)
        return rate if depth is None else backbone_rate * layer_decay**depth

    return path_aware_map(peak, params)


def sgd(
    schedule: optax.Schedule, *, momentum: float = 0.9, weight_decay: float = 5e-4
) -> optax.GradientTransformation:
    """g += weight_decay * w; v = momentum * v + g; w -= schedule * (g + momentum * v)."""
    return optax.named_chain(
        ("decay", optax.add_decayed_weights(weight_decay)),
        ("moments", optax.trace(momentum, nesterov=True)),
        ("schedule", optax.scale_by_learning_rate(schedule)),
    )


def adamw(
    schedule: optax.Schedule, *, momentum: float = 0.9, weight_decay: float = 0.05
) -> optax.GradientTransformation:
    """AdamW with β₁ = `momentum`, which decays kernels only, on gradients clipped to norm 1."""

    def kernels(params: Any) -> Any:
        return path_aware_map(lambda path, _: path[-1] in KERNEL_NAMES, params)

    return optax.named_chain(
        ("clip", optax.stateless(_clip_to_unit_norm)),
        ("moments", optax.scale_by_adam(momentum)),
        ("decay", optax.add_decayed_weights(weight_decay, kernels)),
        ("schedule", optax.scale_by_learning_rate(schedule)),
    )


def global_norm(tree: Any) -> jax.Array:
    """The Euclidean norm of all arrays together.

    Optax's totals each array first, which takes a GPU kernel each. So would XLA with no barrier.
    """
    squares = map(jnp.square, jax.tree.leaves(tree))
    parts = [(x.sum(-1) if x.ndim > 1 else x).ravel() for x in squares]
    return jnp.sqrt(jax.lax.optimization_barrier(jnp.concatenate(parts)).sum())


def _clip_to_unit_norm(gradients: Any, _: Any) -> Any:
    excess = jnp.maximum(global_norm(gradients), 1)
    return jax.tree.map(lambda x: x / excess.astype(x.dtype), gradients)


def scale_each(
    optimizer: optax.GradientTransformation, factors: Any
) -> optax.GradientTransformation:
    """`optimizer`, with each weight's update multiplied by its entry in the tree `factors`."""

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        updates, state = optimizer.update(gradients, state, params)
        return jax.tree.map(jnp.multiply, updates, factors), state

    return optax.GradientTransformation(optimizer.init, update)


OPTIMIZERS = {"sgd": sgd, "adamw": adamw}
