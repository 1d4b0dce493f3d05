"""Reading another method's saliency maps."""

import numpy as np

from sod_jax.imaging.depth import MAP_SCALES, to_8_bit
from sod_jax.imaging.reading import Source, has_deep_values, open_image, upright
from sod_jax.imaging.shades import LOSSY_FORMATS, has_telling_alpha, is_grey, one_colour_on_black


def read_map(source: Source) -> np.ndarray:
    """A map as uint8 (H, W): a cut-out's alpha, grey, or the shades of one colour on black."""
    with open_image(source) as opened:
        image = upright(opened, MAP_SCALES)
        if has_deep_values(image):
            return to_8_bit(np.asarray(image), MAP_SCALES)
        if image.has_transparency_data and has_telling_alpha(
            rgba := np.asarray(image.convert("RGBA"))
        ):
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
