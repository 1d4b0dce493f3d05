"""Convolutions: the plain one, and its fast paths on a CPU."""

from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from gcpa_jax.ops.cpu_kernels import filter_gradient, winograd
from gcpa_jax.ops.devices import replica_count


def convolve(
    x: Array, filters: Array, *, stride: int = 1, layout: Literal["HWIO", "OHWI"] = "HWIO"
) -> Array:
    """Convolve (N, H, W, C), padding by half the kernel on both sides as PyTorch does."""
    pad = filters.shape[1] // 2
    return lax.conv_general_dilated(
        x,
        filters if filters.dtype == x.dtype else _narrow(filters, x.dtype),
        (stride, stride),
        ((pad, pad), (pad, pad)),
        dimension_numbers=("NHWC", layout, "NHWC"),
    )


def convolve_for_training(x: Array, filters: Array, *, stride: int = 1) -> Array:
    """`convolve`, through the CPU kernels in both directions when it runs on one.

    A custom gradient rules out forward-mode differentiation, so only the train step gets it.
    """
    large = x.shape[1] * x.shape[2] >= 256 and x.shape[3] >= 32 and x.dtype == jnp.float32
    on_cpu = replica_count() > 0 and jax.default_backend() == "cpu"
    if on_cpu and large and filters.shape[0] == 3 and stride == 1:
        return _convolve_with_fast_gradient(x, filters)
    return convolve(x, filters, stride=stride)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _narrow(filters: Array, dtype: DTypeLike) -> Array:
    return filters.astype(dtype)


@_narrow.defjvp
def _keep_the_gradients_order(dtype: DTypeLike, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Have cuDNN's gradient transposed while it is narrow, on its way through a flat array.

    Otherwise XLA transposes the updated filters and moments, and cannot update them in place.
    """
    flat = lax.optimization_barrier(tangents[0].astype(dtype).ravel())
    return _narrow(primals[0], dtype), flat.reshape(primals[0].shape)


@jax.custom_vjp
def _convolve_with_fast_gradient(x: Array, filters: Array) -> Array:
    return convolve_on_cpu(x, filters)


def _backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, filters = inputs
    mirrored = filters[::-1, ::-1].swapaxes(2, 3)
    return convolve_on_cpu(cotangent, mirrored), filter_gradient(x, cotangent)


_convolve_with_fast_gradient.defvjp(lambda *inputs: (convolve_on_cpu(*inputs), inputs), _backward)


def convolve_on_cpu(x: Array, filters: Array, *, stride: int = 1) -> Array:
    """`convolve`, by Winograd's algorithm on maps large enough to repay its transforms."""
    _, height, width, channels = x.shape
    large = height * width >= 1024 and min(channels, filters.shape[3]) >= 128
    if large and filters.shape[0] == 3 and stride == 1:
        return winograd(x, filters)
    return convolve(x, filters, stride=stride)
