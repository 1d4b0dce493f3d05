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
        has_key = "transparency" in opened.info
        if image.has_transparency_data and _is_a_cutout(
            rgba := np.asarray(image.convert("RGBA")), has_key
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


def _is_a_cutout(rgba: np.ndarray, has_key: bool) -> bool:
    """A grey map may name one level as transparent, or have a clear border from being padded."""
    if not has_telling_alpha(rgba):
        return False
    alpha = rgba[..., 3]
    opaque = rgba[alpha >= 255 - NOISE][None, :, :3]
    if not (opaque.size and is_grey(opaque) and np.ptp(opaque) > NOISE):
        return True
    share, has_black_ground = opaque.shape[1] / alpha.size, (opaque < NOISE // 4).mean() > 0.2
    is_keyed = has_key and np.isin(alpha, (0, 255)).all()
    return not (is_keyed or share > 0.97 or (share > 0.5 and has_black_ground))


def _from_deep(values: np.ndarray) -> np.ndarray:
    """Fractions that end well short of 255 would keep few levels, so their peak counts as white."""
    peak = values.max()
    is_unscaled = 1.25 < peak < 32 and (values % 1).any()
    return to_8_bit(values / peak if is_unscaled else values, MAP_SCALES)
