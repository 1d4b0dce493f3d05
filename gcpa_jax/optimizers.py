"""The paper's SGD and the modern recipe's AdamW, each with one peak rate for every weight."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import path_aware_map

from gcpa_jax.backbones import Backbone
from gcpa_jax.layers import KERNEL_NAMES


def warmup_linear_decay(*, steps: int, warmup: float) -> optax.Schedule:
    """The share of the peak rate: up to 1 over the first `warmup` of the run, then down."""
    rising = max(round(warmup * steps), 1)
    return lambda step: jnp.minimum((step + 1) / rising, (steps - step) / (steps - rising + 1))


def peak_rates(
    params: Any,
    backbone: Backbone | None,
    *,
    rate: float,
    backbone_rate: float,
    layer_decay: float = 1.0,
) -> Any:
    """A tree like `params`: `backbone_rate`, less with depth, where pretrained; else `rate`."""

    def peak(path: tuple[Any, ...], _: Any) -> float:
        depth = backbone.pretrained_depth(path[1:]) if backbone and path[0] == "backbone" else None
        return rate if depth is None else backbone_rate * layer_decay**depth

    return path_aware_map(peak, params)


def sgd(
    rates: Any, schedule: optax.Schedule, *, momentum: float = 0.9, weight_decay: float = 5e-4
) -> optax.GradientTransformation:
    """g += decay * w; v = momentum * v + g; w -= rate * (g + momentum * v)."""
    return optax.chain(
        optax.add_decayed_weights(weight_decay),
        optax.sgd(schedule, momentum, nesterov=True),
        _scale_each(rates),
    )


def adamw(
    rates: Any, schedule: optax.Schedule, *, momentum: float = 0.9, weight_decay: float = 0.05
) -> optax.GradientTransformation:
    """AdamW that decays kernels only, on gradients clipped to norm 1."""
    kernels = path_aware_map(lambda path, _: path[-1] in KERNEL_NAMES, rates)
    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(schedule, b1=momentum, weight_decay=weight_decay, mask=kernels),
        _scale_each(rates),
    )


def _scale_each(rates: Any) -> optax.GradientTransformation:
    return optax.stateless(lambda updates, _: jax.tree.map(jnp.multiply, updates, rates))


OPTIMIZERS = {"sgd": sgd, "adamw": adamw}
