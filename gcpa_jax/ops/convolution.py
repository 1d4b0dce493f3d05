"""Convolutions: the plain one, and the choice among its fast paths."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from gcpa_jax.ops.cpu_kernels import (
    by_patches,
    depthwise,
    depthwise_filter_gradient,
    pointwise,
    tap_by_tap,
)
from gcpa_jax.ops.devices import computed_once, trains_on_cpu, trains_on_gpu
from gcpa_jax.ops.gpu_kernels import kernel_for
from gcpa_jax.ops.winograd import filter_gradient, to_spectrum, winograd


def convolve(
    x: Array,
    filters: Array,
    *,
    stride: int = 1,
    dilation: int = 1,
    layout: Literal["HWIO", "OHWI"] = "HWIO",
) -> Array:
    """Convolve (N, H, W, C), in groups if the filters take only a share of the channels.

    An odd kernel is padded by half on both sides, as in PyTorch. An even one is padded only as
    far as an output of ceil(H / stride) needs, the larger part after.
    """
    size = filters.shape[1]
    return lax.conv_general_dilated(
        x,
        filters if filters.dtype == x.dtype else _narrow(filters, x.dtype),
        (stride, stride),
        [(size // 2 * dilation,) * 2] * 2 if size % 2 else "SAME",
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", layout, "NHWC"),
        feature_group_count=x.shape[3] // filters.shape[layout.index("I")],
    )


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


def convolve_on_gpu(x: Array, filters: Array, *, stride: int = 1, dilation: int = 1) -> Array:
    """`convolve` for inference, with filters (O, H, W, I), by the kernel that suits them."""
    if x.dtype == filters.dtype and (kernel := kernel_for(x, filters.shape, stride, dilation)):
        return kernel(x, filters)
    return convolve(x, filters, stride=stride, dilation=dilation, layout="OHWI")


def convolve_on_cpu(
    x: Array,
    filters: Array,
    spectrum: Sequence[Array] | None = None,
    *,
    stride: int = 1,
    dilation: int = 1,
) -> Array:
    """`convolve`, by the kernel that suits these shapes. `spectrum` is from `to_spectrum`."""
    channels = x.shape[3]
    if _is_dense_3x3(x, filters, stride, dilation):
        if spectrum is not None and _repays_transforming_maps(x, filters):
            return winograd(x, spectrum)
        if _repays_transforming_filters_too(x, filters):
            return winograd(x, to_spectrum(filters, _outgrows_the_cache(x)))
    if _is_dense_3x3(x, filters, 1, dilation) and channels <= 4:
        return by_patches(x, filters, stride)
    if _has_wide_taps(x, filters, dilation):
        return tap_by_tap(x, filters, stride)
    if filters.shape[:3] == (1, 1, channels):
        return pointwise(x, filters, stride)
    if _is_depthwise(x, filters, dilation):
        return depthwise(x, filters, stride)
    return convolve(x, filters, stride=stride, dilation=dilation)


def convolve_for_training(x: Array, filters: Array, *, stride: int = 1, dilation: int = 1) -> Array:
    """`convolve`, through this device's kernels in both directions.

    A custom gradient rules out forward-mode differentiation, so only the train step gets it.
    """
    outputs_first = (filters.shape[3], *filters.shape[:3])
    if trains_on_gpu() and (kernel := kernel_for(x, outputs_first, stride, dilation)):
        return kernel(x, _narrow(filters, x.dtype).transpose(3, 0, 1, 2))
    if trains_on_cpu() and x.dtype == jnp.float32:
        large = x.shape[1] * x.shape[2] >= 256 and x.shape[3] >= 64
        if large and _is_dense_3x3(x, filters, stride, dilation):
            return computed_once(_convolve_with_fast_gradient(x, filters))
        if filters.shape[:3] == (1, 1, x.shape[3]):
            return pointwise(computed_once(x), filters, stride)
        if _is_depthwise(x, filters, dilation):
            return (
                _depthwise_with_fast_gradient(x, filters)
                if stride == 1
                else depthwise(x, filters, stride)
            )
    return convolve(x, filters, stride=stride, dilation=dilation)


def _is_dense_3x3(x: Array, filters: Array, stride: int, dilation: int) -> bool:
    return filters.shape[:3] == (3, 3, x.shape[3]) and stride == dilation == 1


def _repays_transforming_maps(x: Array, filters: Array) -> bool:
    """With the spectrum at hand, small maps do too, if their work repays the compiling."""
    is_much_work = _pixels_in(x) >= 1024 or x.size * filters.shape[3] >= 8_000_000
    return is_much_work and x.shape[1] * x.shape[2] >= 256


def _repays_transforming_filters_too(x: Array, filters: Array) -> bool:
    narrowest = 64 if _pixels_in(x) >= 4096 else 128
    return _pixels_in(x) >= 1024 and min(filters.shape[2:]) >= narrowest


def _outgrows_the_cache(x: Array) -> bool:
    return x.size >= 1_000_000


def _pixels_in(x: Array) -> int:
    return x.size // x.shape[3]


def _has_wide_taps(x: Array, filters: Array, dilation: int) -> bool:
    return _is_dense_3x3(x, filters, 1, dilation) and min(filters.shape[2:]) >= 256


def _is_depthwise(x: Array, filters: Array, dilation: int) -> bool:
    return filters.shape[2:] == (1, x.shape[3]) and len(filters) % 2 == dilation == 1


@jax.custom_vjp
def _convolve_with_fast_gradient(x: Array, filters: Array) -> Array:
    return convolve_on_cpu(x, filters)


def _backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    # Without the barrier, the forward pass keeps its transform of x, which is over twice as large.
    (x, filters), cotangent = lax.optimization_barrier((inputs, cotangent))
    # One gradient after the other, so that their transforms are not all held at once.
    of_filters = filter_gradient(x, cotangent, _outgrows_the_cache(x))
    of_filters, cotangent = lax.optimization_barrier((of_filters, cotangent))
    return convolve_on_cpu(cotangent, filters[::-1, ::-1].swapaxes(2, 3)), of_filters


_convolve_with_fast_gradient.defvjp(lambda *inputs: (convolve_on_cpu(*inputs), inputs), _backward)


@jax.custom_vjp
def _depthwise_with_fast_gradient(x: Array, filters: Array) -> Array:
    return depthwise(x, filters, 1)


def _depthwise_backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, filters = inputs
    return depthwise(cotangent, filters[::-1, ::-1], 1), depthwise_filter_gradient(
        x, cotangent, len(filters)
    )


_depthwise_with_fast_gradient.defvjp(
    lambda x, filters: (depthwise(x, filters, 1), (x, filters)), _depthwise_backward
)
