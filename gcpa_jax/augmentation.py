"""Random changes to one float32 example (H, W, C) in 0..255: RGB, the mask, and any targets."""

import jax
import jax.numpy as jnp
from jax import Array, lax, random
from jax.scipy.ndimage import map_coordinates

from gcpa_jax.recipe import Augmentation


def flip(key: Array, example: Array) -> Array:
    """Mirror left to right, half of the time."""
    return jnp.where(random.bernoulli(key), example[:, ::-1], example)


def crop(key: Array, example: Array) -> Array:
    """Cut out 90% of each side: 288 pixels of 320."""
    height, width = (round(0.9 * side) for side in example.shape[:2])
    room = jnp.array([example.shape[0] - height, example.shape[1] - width])
    top, left = random.randint(key, (2,), 0, room + 1)
    return lax.dynamic_slice(example, (top, left, 0), (height, width, example.shape[2]))


def zoom(key: Array, example: Array) -> Array:
    """Cut out 75-100% of each side and resize it back."""
    share_key, start_key = random.split(key)
    share = random.uniform(share_key, (2,), minval=0.75, maxval=1.0)
    start = random.uniform(start_key, (2,)) * (1 - share) * jnp.array(example.shape[:2])
    return jax.image.scale_and_translate(
        example, example.shape, (0, 1), 1 / share, -start / share, "linear", antialias=False
    )


def rotate(key: Array, example: Array, *, degrees: float) -> Array:
    """Turn about the centre by up to `degrees` either way. The corners show a mirror image."""
    angle = jnp.radians(random.uniform(key, minval=-degrees, maxval=degrees))
    centre = (jnp.array(example.shape[:2]) - 1) / 2
    down, across = jnp.indices(example.shape[:2]) - centre[:, None, None]
    rows = centre[0] + jnp.cos(angle) * down + jnp.sin(angle) * across
    columns = centre[1] - jnp.sin(angle) * down + jnp.cos(angle) * across
    return jax.vmap(lambda x: map_coordinates(x, [rows, columns], 1, "reflect"), 2, 2)(example)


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
