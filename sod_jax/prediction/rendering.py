"""The last stage: a photo and its 8-bit map as an output. To add a format, add it to `FORMATS`."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageChops

from sod_jax.imaging.resizing import flatten

_TINT = (0, 255, 160)
_INVISIBLE = 8  # a map's background hovers this far above 0


def _map(_: Image.Image, saliency: Image.Image) -> Image.Image:
    return saliency


def _mask(_: Image.Image, saliency: Image.Image) -> Image.Image:
    return saliency.point(lambda level: 255 * (level >= 128))


def _cutout(photo: Image.Image, alpha: Image.Image) -> Image.Image:
    if photo.has_transparency_data:
        alpha = ImageChops.multiply(alpha, photo.getchannel("A"))
    photo.putalpha(alpha)
    # What was cut away must not travel on, unseen, under the transparency.
    photo.paste(0, mask=alpha.point(lambda level: 255 * (level <= _INVISIBLE)))
    return photo


def _overlay(photo: Image.Image, saliency: Image.Image) -> Image.Image:
    overlay = flatten(photo)
    overlay.info = (
        dict(photo.info) if photo.mode.startswith("RGB") else {}
    )  # a grey profile is no use
    overlay.paste(0, mask=saliency.point(lambda level: (255 - level) * 3 // 5))
    overlay.paste(_TINT, mask=saliency.point(lambda level: level // 3))
    return overlay


FORMATS: dict[str, Callable[[Image.Image, Image.Image], Image.Image]] = {
    "map": _map,
    "mask": _mask,
    "cutout": _cutout,
    "overlay": _overlay,
}


def render(photo: Image.Image, levels: np.ndarray, output_format: str) -> Image.Image:
    """One of `FORMATS`, at the photo's DPI. It may be drawn over the photo's own pixels."""
    output = FORMATS[output_format](photo, Image.fromarray(levels))
    output.info["dpi"] = photo.info.get("dpi")
    return output
