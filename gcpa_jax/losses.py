"""Training losses: logits (heads, N, H, W) and masks (N, H, W) in 0..1 -> a scalar."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

Loss = Callable[[Array, Array], Array]

HEAD_WEIGHTS = (1.0, 0.8, 0.6, 0.4)


def weigh_heads(per_head: Array) -> Array:
    """The dominant loss plus the weighted auxiliary ones (eq. 17)."""
    return jnp.sum(per_head * jnp.asarray(HEAD_WEIGHTS[: len(per_head)]))


def bce(logits: Array, masks: Array) -> Array:
    """The paper's loss: each head's mean binary cross-entropy (eq. 16)."""
    return weigh_heads(optax.sigmoid_binary_cross_entropy(logits, masks).mean((1, 2, 3)))


def bce_iou(logits: Array, masks: Array) -> Array:
    """BCE + 1 - (I + 1) / (U + 1), with the soft intersection and union taken per image."""
    saliency = jax.nn.sigmoid(logits)
    intersection = (saliency * masks).sum((2, 3))
    union = (saliency + masks).sum((2, 3)) - intersection
    return bce(logits, masks) + weigh_heads((1 - (intersection + 1) / (union + 1)).mean(1))


LOSSES: dict[str, Loss] = {"bce": bce, "bce_iou": bce_iou}
