"""How the refiner learns: its loss, and the changes that keep a patch a true example."""

import jax.numpy as jnp
from jax import Array, random

from gcpa_jax.recipe import Batch


def matting_objective(alpha: Array, batch: Batch) -> tuple[Array, dict[str, Array]]:
    """L1 and L2 on alpha, and L1 on its gradients, under each patch's weight.

    Going past 0 or 1 costs nothing where the truth lies there. So the clipped matte is exactly
    clear or solid, where a sigmoid would leave a haze.
    """
    truth, weight = batch.masks, batch.targets["weight"]
    lowest, highest = jnp.where(truth == 0, 0, -jnp.inf), jnp.where(truth == 1, 1, jnp.inf)
    error = alpha.astype(jnp.float32).clip(lowest, highest) - truth
    down, across = (jnp.abs(jnp.diff(error, axis=axis)) for axis in (1, 2))
    terms = {
        "l1": (weight * jnp.abs(error)).mean(),
        "l2": (weight * jnp.square(error)).mean(),
        "gradients": (weight[:, 1:] * down).mean() + (weight[:, :, 1:] * across).mean(),
    }
    return terms["l1"] + terms["l2"] + terms["gradients"], terms


def turn_and_tint(key: Array, example: Array) -> Array:
    """One of a square's eight symmetries, a change of exposure, and at times swapped colours."""
    choices_key, gain_key = random.split(key)
    mirror, invert, transpose, swap = random.bernoulli(choices_key, jnp.array([0.5] * 3 + [0.25]))
    example = jnp.where(mirror, example[:, ::-1], example)
    example = jnp.where(invert, example[::-1], example)
    example = jnp.where(transpose, example.swapaxes(0, 1), example)
    gains = random.uniform(gain_key, (4,), minval=-1, maxval=1)
    rgb = jnp.where(swap, example[..., 2::-1], example[..., :3])
    rgb *= (1 + 0.2 * gains[0]) * (1 + 0.08 * gains[1:])
    return jnp.concatenate([rgb.clip(0, 255), example[..., 3:]], -1)
