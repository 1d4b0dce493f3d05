"""A photo and its 8-bit map, drawn in a style."""

import logging
from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image, ImageChops

from sod_jax.imaging.colour_spaces import fit_for_rgb
from sod_jax.imaging.resizing import flatten
from sod_jax.levels import INVISIBLE
from sod_jax.matting.backdrop import clear_backdrop
from sod_jax.matting.boxes import subject_box
from sod_jax.matting.colours import unmix_colours
from sod_jax.rendering.backgrounds import rgb_profile
from sod_jax.rendering.style import Style

logger = logging.getLogger(__name__)

_TINT = (0, 255, 160)


def render(
    photo: Image.Image, levels: np.ndarray, style: Style, *, is_matte: bool = False
) -> Image.Image:
    """The finished picture, at the photo's DPI. It may be drawn over the photo's own pixels.

    Args:
        photo: from `read_photo`.
        levels: its uint8 map.
        style: what to draw.
        is_matte: the map's edges are refined, so the colours along them can be unmixed.
    """
    if style.clear_backdrop:
        cleared = clear_backdrop(photo, levels)
        if cleared is None:
            _mention_busy_backdrop()
        levels = levels if cleared is None else cleared
    if is_matte and style.format == "cutout":
        unmix_colours(photo, levels)
    alpha = Image.fromarray(levels)
    if threshold := style.threshold or (style.format == "mask" and 0.5):
        alpha = alpha.point(lambda level: 255 * (level >= 255 * threshold))
    box = subject_box(np.asarray(alpha)) if style.crop else None
    if style.background or style.format == "overlay":
        photo = fit_for_rgb(photo)
    output = _DRAW[style.format](photo, alpha, style)
    output.info["dpi"] = photo.info.get("dpi")
    return output.crop(box) if box else output


@cache
def _mention_busy_backdrop() -> None:
    """Once, and not for each frame of a video."""
    logger.warning("a backdrop is not plain; such photos are cut out as usual")


def _cutout(photo: Image.Image, alpha: Image.Image, style: Style) -> Image.Image:
    if photo.has_transparency_data:
        alpha = ImageChops.multiply(alpha, photo.getchannel("A"))
    if style.background:
        canvas = style.background.behind(photo, alpha)
        canvas.paste(photo, mask=alpha.point(lambda level: level * (level > INVISIBLE)))
        canvas.info = {"icc_profile": rgb_profile(photo)}
        return canvas
    photo.putalpha(alpha)
    # What was cut away must not travel on, unseen, under the transparency.
    photo.paste(0, mask=alpha.point(lambda level: 255 * (level <= INVISIBLE), "1"))
    return photo


def _overlay(photo: Image.Image, saliency: Image.Image, _: Style) -> Image.Image:
    overlay = flatten(photo)
    overlay.info = {**photo.info, "icc_profile": rgb_profile(photo)}
    overlay.paste(0, mask=saliency.point(lambda level: (255 - level) * 3 // 5))
    overlay.paste(_TINT, mask=saliency.point(lambda level: level // 3))
    return overlay


_DRAW: dict[str, Callable[[Image.Image, Image.Image, Style], Image.Image]] = {
    "map": lambda _, alpha, __: alpha,
    "mask": lambda _, alpha, __: alpha,
    "cutout": _cutout,
    "overlay": _overlay,
}
