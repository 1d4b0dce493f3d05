"""A stem's convolution, reshaped so that it fills a card's tensor cores."""

import jax.numpy as jnp
from jax import Array, lax


def in_blocks(x: Array, filters: Array) -> Array:
    """Stride 2 over up to four channels, as stride 1 over 2x2 blocks of sixteen.

    The sides of `x` are even, and those of the filters (O, H, W, I) are odd.
    """
    half, spare = filters.shape[1] // 2, (0, 4 - x.shape[3])
    # The filters grow to an even side, in the direction that lines them up with the blocks.
    growth, border = (half % 2, 1 - half % 2), (half + half % 2, half - half % 2)
    return lax.conv_general_dilated(
        _stack_blocks(jnp.pad(x, ((0, 0), border, border, spare))),
        _stack_blocks(jnp.pad(filters, ((0, 0), growth, growth, spare))),
        (1, 1),
        "VALID",
        dimension_numbers=("NHWC", "OHWI", "NHWC"),
    )


def _stack_blocks(x: Array) -> Array:
    count, height, width, channels = x.shape
    blocks = x.reshape(count, height // 2, 2, width // 2, 2 * channels).swapaxes(2, 3)
    return blocks.reshape(count, height // 2, width // 2, 4 * channels)
