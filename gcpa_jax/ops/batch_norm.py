"""Batch norm of (N, H, W, C) with the batch's own statistics, over all devices."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gcpa_jax.ops.convolution import convolve_for_training
from gcpa_jax.ops.devices import replica_count, replica_mean

EPSILON = 1e-5
_PIXELS = (0, 1, 2)

Sums = tuple[Array, Array]


class Statistics(NamedTuple):
    """The mean and the biased variance of each channel."""

    mean: Array
    variance: Array

    def gain_and_shift(self, scale: Array, bias: Array) -> tuple[Array, Array]:
        """The norm as `x * gain + shift`."""
        gain = scale * lax.rsqrt(self.variance + EPSILON)
        return gain, bias - self.mean * gain


def rescale(x: Array, gain: Array, shift: Array, relu: bool) -> Array:
    """`x * gain + shift`, computed in float32, and then ReLU if asked."""
    y = (x.astype(jnp.float32) * gain + shift).astype(x.dtype)
    return jax.nn.relu(y) if relu else y


def batch_norm(x: Array, scale: Array, bias: Array, relu: bool) -> tuple[Array, Statistics]:
    """The normalised `x`, after ReLU if asked, and the statistics that it used.

    A custom gradient rules out forward-mode differentiation, so only the train step gets it.
    """
    return (_with_two_pass_gradient if replica_count() else plain_batch_norm)(x, scale, bias, relu)


def _sum_each(first: Array, second: Array) -> Sums:
    return first.sum(_PIXELS), second.sum(_PIXELS)


def _sum_together(first: Array, second: Array) -> Sums:
    """`_sum_each` as one reduction. A GPU ends each reduction with a kernel of its own."""
    if jax.default_backend() == "cpu":
        return _sum_each(first, second)
    zeros = (np.float32(0),) * 2
    return lax.reduce((first, second), zeros, partial(jax.tree.map, jnp.add), _PIXELS)


def plain_batch_norm(
    x: Array, scale: Array, bias: Array, relu: bool, add_up: Callable[..., Sums] = _sum_each
) -> tuple[Array, Statistics]:
    """`batch_norm`, left to automatic differentiation."""
    wide = x.astype(jnp.float32)
    # Both moments come from one pass over memory and one exchange between devices.
    mean, square = _means(add_up(wide, jnp.square(wide)), x)
    statistics = Statistics(mean, jnp.maximum(square - jnp.square(mean), 0))
    return rescale(x, *statistics.gain_and_shift(scale, bias), relu), statistics


def _means(sums: Sums, x: Array) -> list[Array]:
    return [total / (x.size // x.shape[-1]) for total in replica_mean(sums)]


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _with_two_pass_gradient(x: Array, scale: Array, bias: Array, relu: bool) -> Any:
    return plain_batch_norm(x, scale, bias, relu)


def _forward(x: Array, scale: Array, bias: Array, relu: bool) -> tuple[Any, Any]:
    y, statistics = plain_batch_norm(x, scale, bias, relu, _sum_together)
    return (y, statistics), (x, statistics, *statistics.gain_and_shift(scale, bias))


def _backward(relu: bool, saved: Any, cotangents: Any) -> tuple[Array, Array, Array]:
    """One pass for two sums, and one for the input's gradient (Ioffe and Szegedy 2015, §3)."""
    x, (mean, variance), gain, shift = saved
    inverse_deviation = lax.rsqrt(variance + EPSILON)

    def read(x: Array, cotangent: Array, gain: Array, floor: Array) -> tuple[Array, Array]:
        wide = x.astype(jnp.float32)
        passed = jnp.where(wide * gain > floor, cotangent, 0) if relu else cotangent
        return passed.astype(jnp.float32), wide - mean

    # Each barrier keeps the pass before it from storing terms that are cheaper to find again.
    stored = lax.optimization_barrier((x, cotangents[0], gain, -shift))
    passed, centred = read(*stored)
    stored, sums = lax.optimization_barrier((stored, _sum_together(passed, passed * centred)))
    passed, centred = read(*stored)
    level, slope = _means(sums, x)
    of_x = gain * (passed - level - centred * (slope * inverse_deviation**2))
    return of_x.astype(x.dtype), sums[1] * inverse_deviation, sums[0]


_with_two_pass_gradient.defvjp(_forward, _backward)


def pointwise_statistics(x: Array, filters: Array) -> Statistics:
    """The statistics of `x @ filters`, from the mean m and covariance S of x: m W and Wᵀ S W."""
    mean, products = replica_mean(_moments(x))
    covariance = products - jnp.outer(mean, mean)
    variance = (jnp.matmul(covariance, filters, precision="highest") * filters).sum(0)
    return Statistics((mean[:, None] * filters).sum(0), jnp.maximum(variance, 0))


@jax.custom_vjp
def _moments(x: Array) -> tuple[Array, Array]:
    """The float32 means of the channels (C,) and of their products (C, C)."""
    rows = x.reshape(-1, x.shape[-1])
    products = jnp.einsum("ni,nj->ij", rows, rows, preferred_element_type=jnp.float32)
    return x.mean(_PIXELS, jnp.float32), products / len(rows)


def _moments_backward(x: Array, cotangents: tuple[Array, Array]) -> tuple[Array]:
    """One convolution in x's type, where differentiation would copy x to float32."""
    level, slopes = (part / (x.size // x.shape[-1]) for part in cotangents)
    return (convolve_for_training(x, (slopes + slopes.T)[None, None]) + level.astype(x.dtype),)


_moments.defvjp(lambda x: (_moments(x), x), _moments_backward)
