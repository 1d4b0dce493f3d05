"""Convolutions in forms that XLA runs well on a CPU. Use them through `ops`."""

import jax.numpy as jnp
from jax import Array, lax

from gcpa_jax.ops.resampling import window_places


def pointwise(x: Array, filters: Array, stride: int) -> Array:
    """A convolution with filters (1, 1, C, O), as one matrix product."""
    x = x[:, ::stride, ::stride]
    return (x.reshape(-1, x.shape[3]) @ filters[0, 0].astype(x.dtype)).reshape(*x.shape[:3], -1)


def by_patches(x: Array, filters: Array, stride: int) -> Array:
    """A 3x3 convolution as one matrix product. XLA's own is slow on a photo's few channels."""
    patches = jnp.concatenate(window_places(x, stride), -1)
    return pointwise(patches, filters.reshape(1, 1, patches.shape[3], -1), 1)


def tap_by_tap(x: Array, filters: Array, stride: int) -> Array:
    """A 3x3 convolution as nine matrix products.

    XLA's own first copies all the filters, which on a small map takes longer than the arithmetic.
    """
    shifts, channels = jnp.stack(window_places(x, stride)), x.shape[3]
    products = shifts.reshape(9, -1, channels) @ filters.reshape(9, channels, -1)
    return sum(products[1:], products[0]).reshape(*shifts.shape[1:4], -1)


def depthwise(x: Array, filters: Array, stride: int) -> Array:
    """A convolution of each channel alone, as a sum of shifts. Filters are (K, K, 1, C), K odd."""
    _, height, width, _ = x.shape
    size = len(filters)
    x = jnp.pad(x, ((0, 0), *[(size // 2, size // 2)] * 2, (0, 0)))

    def add_row(total: Array, numbered: tuple[Array, Array]) -> tuple[Array, None]:
        row, taps = numbered
        strip = lax.dynamic_slice_in_dim(x, row, height, 1)[:, ::stride]
        for column in range(size):
            total += strip[:, :, column : column + width : stride] * taps[column]
        return total, None

    zeros = jnp.zeros_like(x[:, :height:stride, :width:stride])
    return lax.scan(add_row, zeros, (jnp.arange(size), filters))[0]


def depthwise_filter_gradient(x: Array, cotangent: Array, size: int) -> Array:
    """The gradient (K, K, 1, C) of `depthwise` with stride 1."""
    x = jnp.pad(x, ((0, 0), *[(size // 2, size // 2)] * 2, (0, 0)))
    width = cotangent.shape[2]

    def add_image(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        def one_row(row: Array) -> Array:
            strip = lax.dynamic_slice_in_dim(pair[0], row, len(pair[1]))
            return jnp.stack([(strip[:, i : i + width] * pair[1]).sum((0, 1)) for i in range(size)])

        return total + lax.map(one_row, jnp.arange(size)), None

    return lax.scan(add_image, jnp.zeros((size, size, x.shape[3])), (x, cotangent))[0][:, :, None]
