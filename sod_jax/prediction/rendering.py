"""The four output formats. Each derives from the same 8-bit map."""

import numpy as np
from PIL import Image, ImageChops

from sod_jax.data.images import Source, flatten, read_photo

_TINT = (0, 255, 160)


def to_levels(saliency: np.ndarray) -> np.ndarray:
    """A map in 0..1 as uint8, with no contrast stretch."""
    scaled = saliency * np.float32(255)
    return np.rint(scaled, out=scaled).astype(np.uint8)


def render(source: Source, levels: np.ndarray, output_format: str) -> Image.Image:
    """A "map", "mask", "cutout" or "overlay" of the photo at `source`."""
    saliency = Image.fromarray(levels)
    if output_format == "map":
        return saliency
    if output_format == "mask":
        return saliency.point(lambda level: 255 * (level >= 128))

    photo = read_photo(source)  # again, since holding every photo in flight costs more
    if output_format == "cutout":
        if photo.has_transparency_data:
            saliency = ImageChops.multiply(saliency, photo.getchannel("A"))
        photo.putalpha(saliency)
        # What was cut away must not travel on, unseen, under the transparency.
        photo.paste(0, mask=saliency.point(lambda level: 255 * (level == 0)))
        return photo
    overlay = flatten(photo)
    overlay.info = photo.info if photo.mode.startswith("RGB") else {}
    overlay.paste(0, mask=saliency.point(lambda level: (255 - level) * 3 // 5))
    overlay.paste(_TINT, mask=saliency.point(lambda level: level // 3))
    return overlay
