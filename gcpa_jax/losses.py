"""Training losses: logits (heads, N, H, W) and masks (N, H, W) in 0..1 -> a scalar."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from gcpa_jax.recipe import Batch, Objective, logits_of

Loss = Callable[[Array, Array], Array]

HEAD_WEIGHTS = (1.0, 0.8, 0.6, 0.4)


def weigh_heads(per_head: Array) -> Array:
    """The dominant loss plus the weighted auxiliary ones (eq. 17). Further heads weigh 0.4 too."""
    weights = HEAD_WEIGHTS + HEAD_WEIGHTS[-1:] * len(per_head)
    return jnp.sum(per_head * jnp.asarray(weights[: len(per_head)]))


def bce(logits: Array, masks: Array) -> Array:
    """The paper's loss: each head's mean binary cross-entropy (eq. 16)."""
    return weigh_heads(optax.sigmoid_binary_cross_entropy(logits, masks).mean((1, 2, 3)))


def iou(logits: Array, masks: Array, weights: Array | float = 1.0) -> Array:
    """1 - (I + 1) / (U + 1), with the soft intersection and union taken per image."""
    saliency = jax.nn.sigmoid(logits)
    intersection = (saliency * masks * weights).sum((2, 3))
    union = ((saliency + masks) * weights).sum((2, 3)) - intersection
    return weigh_heads((1 - (intersection + 1) / (union + 1)).mean(1))


def bce_iou(logits: Array, masks: Array) -> Array:
    """`bce` + `iou`."""
    return bce(logits, masks) + iou(logits, masks)


def boundary_weights(masks: Array) -> Array:
    """1 + 5 |the mask's mean over 31x31 pixels - the mask|, as in F3Net (Wei et al. 2020)."""
    rows = lax.reduce_window(masks, 0.0, lax.add, (1, 1, 31), (1, 1, 1), "SAME")
    boxes = lax.reduce_window(rows, 0.0, lax.add, (1, 31, 1), (1, 1, 1), "SAME")
    return 1 + 5 * jnp.abs(boxes / 31**2 - masks)


def weighted_bce(logits: Array, masks: Array) -> Array:
    """`bce`, as each image's mean under `boundary_weights`."""
    weights = boundary_weights(masks)
    errors = optax.sigmoid_binary_cross_entropy(logits, masks)
    return weigh_heads(((errors * weights).sum((2, 3)) / weights.sum((1, 2))).mean(1))


def weighted_iou(logits: Array, masks: Array) -> Array:
    """`iou` under `boundary_weights`."""
    return iou(logits, masks, boundary_weights(masks))


def sum_of(**terms: Loss) -> Objective:
    """The objective that adds up `terms`, and logs each under its name if there are several."""

    def objective(output: Any, batch: Batch) -> tuple[Any, dict[str, Array]]:
        values = {name: term(logits_of(output), batch.masks) for name, term in terms.items()}
        return sum(values.values()), values if len(values) > 1 else {}

    return objective


OBJECTIVES: dict[str, Objective] = {
    "bce": sum_of(bce=bce),
    "bce_iou": sum_of(bce=bce, iou=iou),
    "weighted_bce_iou": sum_of(bce=weighted_bce, iou=weighted_iou),
}
