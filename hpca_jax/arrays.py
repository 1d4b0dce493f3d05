"""Small operations that several steps share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# A GPU's default precision keeps ten bits, too few for eigenvectors and nearest centres.
einsum = partial(jnp.einsum, precision=lax.Precision.HIGHEST)


def normalize(x: Array, *, flat: float = 1e-6) -> Array:
    """Stretch to 0..1 (eq. 1-4). A range of at most `flat` gives zeros."""
    span = x.max() - x.min()
    return jnp.where(span > flat, (x - x.min()) / jnp.maximum(span, flat), 0).clip(0, 1)


def resize(x: Array, height: int, width: int) -> Array:
    """Resize the first two axes: bilinear, and antialiased when shrinking."""
    return jax.image.resize(x, (height, width, *x.shape[2:]), "bilinear")


def blur(x: Array, sigma: float) -> Array:
    """Blur (H, W) with a Gaussian of radius 3 sigma, reflecting at the edges."""
    radius = round(3 * sigma)
    if radius == 0:
        return x
    kernel = jnp.exp(-(jnp.arange(-radius, radius + 1) ** 2) / (2 * sigma**2))
    for _ in range(2):
        padded = jnp.pad(x, ((radius, radius), (0, 0)), "reflect")
        shifts = jnp.stack([padded[i : i + len(x)] for i in range(len(kernel))])
        x = einsum("k,khw->wh", kernel / kernel.sum(), shifts)
    return x


def map_leading(function: Callable[[Any], Any], inputs: Any) -> Any:
    """`vmap` in bounded memory: 128 at a time on an accelerator, and one at a time on a CPU.

    One fits a CPU's cache. Batched LAPACK calls also wait on XLA's own thread pool, and
    deadlock when as many run at once as there are cores.
    """
    return lax.map(function, inputs, batch_size=None if jax.default_backend() == "cpu" else 128)


def pixel_grid(size: int) -> Array:
    """(size, size, 2): each pixel's row and column, as shares of the side."""
    return jnp.stack(jnp.meshgrid(*[pixel_centres(size)] * 2, indexing="ij"), -1)


def pixel_centres(size: int) -> Array:
    """The coordinates of `size` pixels, as shares of the side."""
    return (jnp.arange(size) + 0.5) / size
