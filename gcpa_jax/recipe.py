"""What to train, as one value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

if TYPE_CHECKING:  # importing it would slow the start of every prediction
    import optax


class Batch(NamedTuple):
    """The augmented examples that one device holds.

    Attributes:
        images: what the network is given: normalised (N, H, W, 3).
        masks: float32 (N, H, W) in 0..1.
        targets: the dataset's further folders by name, each as `masks` is.
    """

    images: Array
    masks: Array
    targets: Mapping[str, Array]


# (the network's whole output, the batch) -> (the loss, scalars to log by name)
Objective = Callable[[Any, Batch], tuple[Array, Mapping[str, Array]]]
# (a key, one float32 example (H, W, C) in 0..255) -> the example, changed. Its channels are RGB,
# the mask, and any further targets.
Augmentation = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Recipe:
    """The four parts that a config builds and a variant may replace."""

    network: nn.Module
    objective: Objective
    augment: Augmentation
    optimizer: "optax.GradientTransformation"


def logits_of(output: Any) -> Array:
    """The heads (heads, N, H, W), finest first, of a network's output.

    Args:
        output: such an array, a list of heads, one head, or a dict with one of these as "logits".
    """
    logits = output["logits"] if isinstance(output, Mapping) else output
    logits = jnp.stack(logits) if isinstance(logits, Sequence) else logits
    return (logits[None] if logits.ndim == 3 else logits).astype(jnp.float32)
