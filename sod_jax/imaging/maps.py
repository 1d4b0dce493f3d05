"""Reading another method's saliency maps."""

import numpy as np

from sod_jax.imaging.depth import MAP_SCALES, to_8_bit
from sod_jax.imaging.reading import Source, has_deep_values, open_image, upright
from sod_jax.imaging.shades import (
    LOSSY_FORMATS,
    NOISE,
    has_telling_alpha,
    is_grey,
    one_colour_on_black,
)


def read_map(source: Source) -> np.ndarray:
    """A map as uint8 (H, W): a cut-out's alpha, grey, or the shades of one colour on black."""
    with open_image(source) as opened:
        image = upright(opened, MAP_SCALES)
        if has_deep_values(image):
            return _from_deep(np.asarray(image))
        # A grey file can only name a level as transparent, and no cut-out is saved so.
        has_alpha = image.has_transparency_data and image.mode != "L"
        if has_alpha and _is_a_cutout(rgba := np.asarray(image.convert("RGBA"))):
            return np.ascontiguousarray(rgba[..., 3])
        if image.mode == "L":
            return np.asarray(image)
        colours = np.asarray(image.convert("RGB"))
        if is_grey(colours):
            return np.asarray(image.convert("L"))
        shades = one_colour_on_black(colours, lossy=opened.format in LOSSY_FORMATS)
        if shades is None:
            raise ValueError(
                "it is in colour, like a heat map, an overlay or a photo, so its brightness is "
                "not its saliency; save the maps in grey"
            )
        return shades


def _is_a_cutout(rgba: np.ndarray) -> bool:
    """A grey map may have transparent corners or edges, from turning or padding it."""
    if not has_telling_alpha(rgba):
        return False
    colours, is_opaque = rgba[..., :3], rgba[..., 3] >= 255 - NOISE
    return not (is_opaque.mean() > 0.9 and is_grey(colours) and np.ptp(colours[is_opaque]) > NOISE)


def _from_deep(values: np.ndarray) -> np.ndarray:
    """Fractions that end well short of 255 would keep few levels, so their peak counts as white."""
    peak = values.max()
    is_unscaled = 1.25 < peak < 32 and (values % 1).any()
    return to_8_bit(values / peak if is_unscaled else values, MAP_SCALES)
