"""Convolutions with few channels on one side, reshaped so that they fill a card's tensor cores."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax

from gcpa_jax.ops.resampling import window_places


def kernel_for(
    x: Array, shape: Sequence[int], stride: int, dilation: int
) -> Callable[[Array, Array], Array] | None:
    """The kernel for filters of the shape (O, H, W, I), if cuDNN's own is slow for them."""
    _, height, width, channels = x.shape
    if x.dtype != jnp.bfloat16 or dilation != 1:
        return None
    is_stem = shape[1:] in ((3, 3, channels), (7, 7, channels)) and channels <= 4
    if is_stem and stride == 2 and height % 2 == width % 2 == 0:
        return in_blocks
    return by_taps if shape == (1, 3, 3, channels) and stride == 1 else None


def in_blocks(x: Array, filters: Array) -> Array:
    """Stride 2 over up to four channels, as stride 1 over 2x2 blocks of sixteen.

    The sides of `x` are even, and those of the filters (O, H, W, I) are odd.
    """
    half, spare = filters.shape[1] // 2, (0, 4 - x.shape[3])
    # The filters grow to an even side, in the direction that lines them up with the blocks.
    growth, border = (half % 2, 1 - half % 2), (half + half % 2, half - half % 2)
    return _convolve_inside(
        _stack_blocks(jnp.pad(x, ((0, 0), border, border, spare))),
        _stack_blocks(jnp.pad(filters, ((0, 0), growth, growth, spare))),
    )


def by_taps(x: Array, filters: Array) -> Array:
    """Filters (1, 3, 3, I), as a 1x1 filter for each tap, whose outputs are shifted and added."""
    # Sixteen outputs fill a tile, where nine would not.
    taps = jnp.pad(filters.reshape(9, 1, 1, -1), ((0, 7), (0, 0), (0, 0), (0, 0)))
    places = window_places(_convolve_inside(x, taps), stride=1)
    shifted = [shares[..., tap, None].astype(jnp.float32) for tap, shares in enumerate(places)]
    return sum(shifted[1:], shifted[0]).astype(x.dtype)


def _convolve_inside(x: Array, filters: Array) -> Array:
    layouts = ("NHWC", "OHWI", "NHWC")
    return lax.conv_general_dilated(x, filters, (1, 1), "VALID", dimension_numbers=layouts)


def _stack_blocks(x: Array) -> Array:
    count, height, width, channels = x.shape
    blocks = x.reshape(count, height // 2, 2, width // 2, 2 * channels).swapaxes(2, 3)
    return blocks.reshape(count, height // 2, width // 2, 4 * channels)
