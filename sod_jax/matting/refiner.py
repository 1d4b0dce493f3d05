"""The edge refiner: a small U-Net that corrects a coarse map near its outline.

It works on cells of 2x2 pixels, since a CPU convolves 32 channels at half the size much faster
than 8 at the full size. Each cell answers with a correction for each of its pixels and with a
local linear model of alpha in the photo's colours, which keeps strands one pixel wide.
"""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from gcpa_jax import ConvBN
from gcpa_jax.ops import true_precision, upsample
from sod_jax.matting.windows import add_up, over_window
from sod_jax.programs import storable


class Refiner(nn.Module):
    """RGB and the coarse map, all in 0..1, (N, H, W, 4) -> alpha (N, H, W), not yet clipped.

    H and W are multiples of 16.

    Attributes:
        widths: the channels at a half, a quarter, an eighth and a sixteenth of the size.
    """

    widths: Sequence[int] = (32, 48, 64, 80)

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        cells = to_cells(inputs)
        colours, coarse = cells[..., :3], cells[..., 3]
        front, back = local_colours(colours, coarse)
        span = front - back
        from_back = colours - back[..., None, :]
        contrast = add_up(jnp.square(span))[..., None]
        # The alpha that would mix this pixel from the two local colours.
        mix = (add_up(from_back * span[..., None, :]) + 2e-3 * coarse) / (contrast + 2e-3)
        mix = mix.clip(-0.5, 1.5)
        from_front = add_up(jnp.abs(colours - front[..., None, :]))
        clues = [
            *(2 * coarse - 1, 2 * mix - 1, 4 * from_back.reshape(*coarse.shape[:3], 12)),
            *(2 * from_front, 4 * span, 2 * back - 1, 4 * jnp.sqrt(contrast)),
            jnp.ones_like(contrast),  # tells a tile's border from a dark pixel
        ]
        features = self._u_net(jnp.concatenate(clues, -1))

        answer = nn.Dense(9, kernel_init=nn.initializers.zeros, name="head")(features)
        offset, trust, sharpen, slope = jnp.split(answer, [4, 5, 6], -1)
        detail = 4 * colours - add_up(colours, -2)[..., None, :]
        alpha = coarse + offset + trust * (mix - coarse) + sharpen * (coarse - 0.5)
        return from_cells(alpha + add_up(detail * slope[..., None, :]))

    def _u_net(self, x: Array) -> Array:
        x, skips = ConvBN(self.widths[0], 1, name="stem")(x), []
        for level, width in enumerate(self.widths):
            if level:
                x = ConvBN(width, stride=2, name=f"down{level}")(x)
            x = x + ConvBN(width, name=f"encode{level}")(x)
            skips.append(x)
        x = x + ConvBN(self.widths[-1], name="middle")(x)
        for level, skip in reversed(list(enumerate(skips[:-1]))):
            narrowed = ConvBN(self.widths[level], 1, relu=False, name=f"up{level}")(x)
            x = skip + _repeat(narrowed)
            x = x + ConvBN(self.widths[level], name=f"decode{level}")(x)
        return x


@storable
def refine_tiles(network: nn.Module, variables: Any, tiles: Array) -> Array:
    """Uint8 RGB and coarse map (N, H, W, 4) -> float32 alpha (N, H, W) in 0..1."""
    inputs = tiles / 255
    with true_precision(jnp.float32):
        alpha: Any = network.apply(variables, inputs)
    coarse = inputs[..., 3]
    nearness = _near_outline(coarse)
    return nearness * alpha.clip(0, 1) + (1 - nearness) * jnp.round(coarse)


def _near_outline(coarse: Array) -> Array:
    """1 within about 20 pixels of the outline, and 0 from about 36.

    Further off, alpha is clear or solid: anything else could only be a speck or a haze.
    """
    count, height, width = coarse.shape
    blocks = coarse.reshape(count, height // 8, 8, width // 8, 8).mean((2, 4))
    most, least = (over_window(extreme, blocks, 3) for extreme in (jnp.maximum, jnp.minimum))
    nearness = (8 * jnp.minimum(most, 1 - least)).clip(0, 1)
    return upsample(nearness[..., None], (height, width))[..., 0]


def to_cells(pixels: Array) -> Array:
    """(N, H, W, C) -> (N, H / 2, W / 2, 4, C)."""
    count, height, width, channels = pixels.shape
    split = pixels.reshape(count, height // 2, 2, width // 2, 2, channels)
    return split.swapaxes(2, 3).reshape(count, height // 2, width // 2, 4, channels)


def from_cells(cells: Array) -> Array:
    """(N, H / 2, W / 2, 4) -> (N, H, W)."""
    count, rows, columns, _ = cells.shape
    split = cells.reshape(count, rows, columns, 2, 2)
    return split.swapaxes(2, 3).reshape(count, 2 * rows, 2 * columns)


def local_colours(colours: Array, coarse: Array) -> tuple[Array, Array]:
    """The mean colours of the object and of the background around each cell.

    The mean is over 12 pixels, and over 48 where those hold next to nothing of that side.
    """
    opaque = jnp.concatenate([colours, jnp.ones_like(colours[..., :1])], -1)
    sides = [add_up(opaque * share[..., None] ** 4, -2) / 4 for share in (coarse, 1 - coarse)]
    near = _halve(jnp.concatenate(sides, -1))
    far = _box(_halve(_halve(near)))
    sums = _box(near) + 0.03 * upsample(far, near.shape[1:3])
    sums = sums.reshape(*sums.shape[:3], 2, 4)
    means = (sums[..., :3] + 0.5e-5) / (sums[..., 3:] + 1e-5)
    means = upsample(means.reshape(*sums.shape[:3], 6), colours.shape[1:3])
    return means[..., :3], means[..., 3:]


def _halve(x: Array) -> Array:
    return (x[:, ::2, ::2] + x[:, ::2, 1::2] + x[:, 1::2, ::2] + x[:, 1::2, 1::2]) / 4


def _box(x: Array) -> Array:
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    x = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
    return (x[:, :, :-2] + x[:, :, 1:-1] + x[:, :, 2:]) / 9


def _repeat(x: Array) -> Array:
    return x.repeat(2, 1).repeat(2, 2)
