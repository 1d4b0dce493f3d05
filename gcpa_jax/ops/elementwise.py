"""Operations on single values, and their precision."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from gcpa_jax.ops.devices import computed_once


def normalize(
    images: Array, *, mean: Sequence[float], std: Sequence[float], dtype: DTypeLike = jnp.float32
) -> Array:
    """Standardise (..., 3) RGB in 0..255. A network computes in the type that this returns."""
    return ((images.astype(jnp.float32) - jnp.asarray(mean)) / jnp.asarray(std)).astype(dtype)


def spread(values: Array, like: Array) -> Array:
    """Broadcast a bias or a gate to `like`'s shape and type.

    Broadcasting comes before the cast, so the gradient is summed in the type of `values`.
    """
    if values.dtype == like.dtype:
        return values
    return jnp.broadcast_to(values, like.shape).astype(like.dtype)


@jax.custom_jvp
def relu(x: Array) -> Array:
    """ReLU whose derivative reads its output, which the next layer keeps anyway."""
    return jnp.maximum(x, 0)


@jax.custom_jvp
def stored_relu(x: Array) -> Array:
    """`relu` that is `computed_once`, for its derivative too."""
    return computed_once(relu(x))


def _where_passed(tangent: Array, output: Array, _: Array) -> Array:
    """XLA turns `output > 0` back into `x > 0`, and then cannot fuse ReLU into a convolution."""
    return jnp.where(output == 0, 0, tangent)


relu.defjvps(_where_passed)
stored_relu.defjvps(_where_passed)


@jax.checkpoint  # or the gradient stores erf or tanh too, and XLA computes that twice
def gelu(x: Array) -> Array:
    """The exact GELU in float32, by erf, which a CPU computes twice as fast as `jax.nn`'s erfc.

    In bfloat16 it is the tanh form, which cuBLAS applies for free after a matrix product. That is
    off by at most 5e-4, a sixteenth of bfloat16's own step at 1.
    """
    if x.dtype == jnp.bfloat16:
        return jax.nn.gelu(x, approximate=True)
    return 0.5 * x * (1 + lax.erf(x * 0.5**0.5))
