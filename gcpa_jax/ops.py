"""Array operations that have a fast path. Each is tested against its plain function."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from gcpa_jax.cpu_kernels import filter_gradient, winograd

REPLICAS = "replicas"  # the name of the pmap axis


def normalize(
    images: Array, *, mean: Sequence[float], std: Sequence[float], dtype: DTypeLike = jnp.float32
) -> Array:
    """Standardise (..., 3) RGB in 0..255. A network computes in the type that this returns."""
    return ((images.astype(jnp.float32) - jnp.asarray(mean)) / jnp.asarray(std)).astype(dtype)


def replica_count() -> int:
    """The number of devices that share the batch; 0 outside the train step's `pmap`."""
    with suppress(NameError):
        return int(lax.axis_size(REPLICAS))
    return 0


def convolve(
    x: Array, filters: Array, *, stride: int = 1, layout: Literal["HWIO", "OHWI"] = "HWIO"
) -> Array:
    """Convolve (N, H, W, C), padding by half the kernel on both sides as PyTorch does."""
    pad = filters.shape[1] // 2
    return lax.conv_general_dilated(
        x,
        filters.astype(x.dtype),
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


def upsample(x: Array, size: Sequence[int]) -> Array:
    """Resize (N, H, W, C) to `size`, bilinear with half-pixel centres."""
    height, width = size
    if height % x.shape[1] or width % x.shape[2]:
        return jax.image.resize(x, (x.shape[0], height, width, x.shape[3]), "bilinear")
    return _stretch(_stretch(x, 1, height // x.shape[1]), 2, width // x.shape[2])


def _stretch(x: Array, axis: int, factor: int) -> Array:
    """Enlarge by a whole factor as a sum of shifts, which fuses where a matrix product cannot."""
    if factor == 1:
        return x
    length = x.shape[axis]
    part = partial(lax.slice_in_dim, x, axis=axis)
    before = jnp.concatenate([part(0, 1), part(0, length - 1)], axis)
    after = jnp.concatenate([part(1, length), part(length - 1, length)], axis)
    offsets = ((np.arange(factor) + 0.5) / factor - 0.5).reshape(-1, *[1] * (3 - axis))
    weights = (np.maximum(-offsets, 0), 1 - np.abs(offsets), np.maximum(offsets, 0))
    first, second, third = (
        jnp.expand_dims(neighbour, axis + 1) * weight.astype(x.dtype)
        for neighbour, weight in zip((before, x, after), weights, strict=True)
    )
    shape = (*x.shape[:axis], length * factor, *x.shape[axis + 1 :])
    return (first + second + third).reshape(shape)


def max_pool(x: Array) -> Array:
    """ResNet's 3x3 pooling with stride 2, for non-negative (N, H, W, C)."""
    # Padding comes first, because ONNX conversion drops the pooling operation's own.
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return nn.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding="VALID")


def gelu(x: Array) -> Array:
    """The exact GELU. `jax.nn.gelu` uses erfc, which takes over twice as long on a CPU."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def attend(query: Array, key: Array, value: Array) -> Array:
    """Scaled dot-product attention on (N, tokens, heads, channels)."""
    if jax.default_backend() == "gpu" and query.dtype == jnp.bfloat16:
        return attend_padded(query, key, value, implementation="cudnn")
    query, key, value = (x.transpose(0, 2, 1, 3) for x in (query, key, value))
    scores = ((query * query.shape[-1] ** -0.5) @ key.swapaxes(2, 3)).astype(jnp.float32)
    weights = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
    # Dividing the small output saves a pass over the tokens x tokens weights.
    output = (weights.astype(value.dtype) @ value) / weights.sum(-1, keepdims=True)
    return output.astype(value.dtype).transpose(0, 2, 1, 3)


def attend_padded(
    query: Array, key: Array, value: Array, *, implementation: Literal["cudnn", "xla"]
) -> Array:
    """Attention on a sequence padded to an even length, which cuDNN needs for training."""
    count, length = query.shape[:2]
    padding = ((0, 0), (0, length % 2), (0, 0), (0, 0))
    return jax.nn.dot_product_attention(
        *(jnp.pad(x, padding) for x in (query, key, value)),
        query_seq_lengths=jnp.full(count, length + length % 2, jnp.int32),
        key_value_seq_lengths=jnp.full(count, length, jnp.int32),
        implementation=implementation,
    )[:, :length]
