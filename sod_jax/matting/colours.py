"""The subject's own colours at its edge, where the photo mixes them with the background's."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from sod_jax.matting.tiles import blend_tiles, find_tiles, has_outline
from sod_jax.matting.windows import nearest_mean, over_window

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)[:, None, None]
_SPILL_REACH = 3  # pixels over which JPEG and lenses smear the background's colour


def unmix_colours(photo: Image.Image, alpha: np.ndarray) -> None:
    """Take the background's colour out of the pixels along the outline, in place."""
    tiles = find_tiles(alpha, has_outline)
    for tile, change in blend_tiles(foreground, photo, alpha, tiles, slice(0, 3)):
        part = photo.crop(tile.box)
        pixels = np.array(part.convert("RGBA"))
        pixels[..., :3] = (pixels[..., :3] + change).clip(0, 255)
        photo.paste(Image.fromarray(pixels).convert(photo.mode), tile.box)


@jax.jit
def foreground(tiles: Array) -> Array:
    """Uint8 RGB and alpha (N, H, W, 4) -> F in 0..1 (N, H, W, 3), where RGB = αF + (1 − α)B.

    As in Forte and Pitié (ICIP 2021), local means of F and B are corrected at each pixel by what
    they leave unexplained. Then whatever hue of B remains near the outline is taken out.
    """
    planes = jnp.moveaxis(tiles, -1, 1) / 255
    photo, alpha = planes[:, :3], planes[:, 3:]
    depth = over_window(jnp.minimum, alpha, _SPILL_REACH)
    clear, solid = (1 - alpha) ** 8 + 1e-6, depth**32
    with jax.default_matmul_precision("highest"):
        back = nearest_mean(clear * photo, clear)
        # Far from anything solid, as among strands, this becomes the least-squares fit.
        # A faint pixel says little there, since a small error in its alpha changes its colour.
        trust = alpha * (0.03 * alpha**32 + 3e-5)
        own_light = trust * (photo - (1 - alpha) * back)
        front = nearest_mean(solid * photo + own_light, solid + trust * alpha).clip(0, 1)
    unexplained = photo - alpha * front - (1 - alpha) * back
    colours = front + alpha / (alpha**2 + (1 - alpha) ** 2) * unexplained

    towards_back, found = _chroma(back - front), _chroma(colours - front)
    strength = jnp.square(towards_back).sum(1, keepdims=True) + 1e-3
    spill = ((found * towards_back).sum(1, keepdims=True) / strength).clip(0, 1)
    colours -= spill * towards_back * (4 * (1 - depth)).clip(0, 1)
    return jnp.moveaxis(jnp.where(alpha > 0, colours.clip(0, 1), photo), 1, -1)


def _chroma(colours: Array) -> Array:
    return colours - (colours * _LUMA).sum(1, keepdims=True)
