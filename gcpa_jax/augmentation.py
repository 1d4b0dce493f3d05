"""Random changes to one example: float32 (H, W, 4), RGB and then the mask, all in 0..255."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax, random

Augmentation = Callable[[Array, Array], Array]


def flip(key: Array, example: Array) -> Array:
    """Mirror left to right, half of the time."""
    return jnp.where(random.bernoulli(key), example[:, ::-1], example)


def crop(key: Array, example: Array) -> Array:
    """Cut out 90% of each side: 288 pixels of 320."""
    height, width = (round(0.9 * side) for side in example.shape[:2])
    room = jnp.array([example.shape[0] - height, example.shape[1] - width])
    top, left = random.randint(key, (2,), 0, room + 1)
    return lax.dynamic_slice(example, (top, left, 0), (height, width, 4))


def zoom(key: Array, example: Array) -> Array:
    """Cut out 75-100% of each side and resize it back."""
    share_key, start_key = random.split(key)
    share = random.uniform(share_key, (2,), minval=0.75, maxval=1.0)
    start = random.uniform(start_key, (2,)) * (1 - share) * jnp.array(example.shape[:2])
    return jax.image.scale_and_translate(
        example, example.shape, (0, 1), 1 / share, -start / share, "linear", antialias=False
    )


def jitter_colours(key: Array, example: Array) -> Array:
    """Change the gain, contrast, saturation and white balance, and leave the mask alone."""
    low = jnp.array([0.7, 0.7, 0.3, 0.92, 0.92, 0.92])
    high = jnp.array([1.3, 1.3, 1.6, 1.08, 1.08, 1.08])
    factors = random.uniform(key, (6,), minval=low, maxval=high)
    rgb = example[..., :3] * factors[0]
    rgb = rgb.mean() + (rgb - rgb.mean()) * factors[1]
    grey = rgb.mean(-1, keepdims=True)
    rgb = (grey + (rgb - grey) * factors[2]) * factors[3:]
    return jnp.concatenate([rgb.clip(0, 255), example[..., 3:]], -1)


def chain(*steps: Augmentation) -> Augmentation:
    """Apply `steps` in order, each with its own key."""

    def augment(key: Array, example: Array) -> Array:
        for index, step in enumerate(steps):
            example = step(random.fold_in(key, index), example)
        return example

    return augment


AUGMENTATIONS: dict[str, Augmentation] = {
    "none": chain(),
    "paper": chain(flip, crop),
    "modern": chain(flip, zoom, jitter_colours),
}
