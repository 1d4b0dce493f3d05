"""Reading another method's saliency maps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from sod_jax.imaging.depth import MAP_SCALES, DeepImage, scale_of, to_8_bit
from sod_jax.imaging.reading import Source, has_deep_values, open_image, upright
from sod_jax.imaging.shades import (
    LOSSY_FORMATS,
    NOISE,
    has_telling_alpha,
    is_grey,
    one_colour_on_black,
)


def read_map(source: Source, white: float = 1) -> np.ndarray:
    """A map as uint8 (H, W): a cut-out's alpha, grey, or the shades of one colour on black.

    In a file of more than 8 bits, full brightness is at least `white`.
    """
    scales = [white, *(scale for scale in MAP_SCALES if scale > white)]
    with open_image(source) as opened:
        image = upright(opened, scales)
        if has_deep_values(image):
            values = np.asarray(image)
            is_unscaled = white == 1 and _is_unscaled(values)
            return to_8_bit(values / values.max() if is_unscaled else values, scales)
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


def deep_whites(paths: Sequence[Path], measure: Callable[[np.ndarray], float]) -> dict[Path, float]:
    """The full brightness of each file that has more than 8 bits."""
    whites = {}
    for path in paths:
        with open_image(path) as opened:
            if isinstance(opened, DeepImage) or has_deep_values(opened):
                values = opened.read() if isinstance(opened, DeepImage) else np.asarray(opened)
                whites[path] = measure(np.atleast_3d(values)[..., 0])
    return whites


def by_suffix(
    whites: Mapping[Path, float], choose: Callable[[Iterable[float]], float]
) -> dict[str, float]:
    """For each suffix, the choice among its files' `deep_whites`."""
    return {
        suffix: choose(white for path, white in whites.items() if path.suffix == suffix)
        for suffix in {path.suffix for path in whites}
    }


def own_white(values: np.ndarray) -> float:
    """The full brightness that these values are read at, when no other file has a say."""
    return float(values.max()) if _is_unscaled(values) else scale_of(values, MAP_SCALES)


def plain_white(values: np.ndarray) -> float:
    """The scale that the values plainly have, or else 1. Floats must fill theirs."""
    least, most = (0.8, 1.25) if values.dtype.kind == "f" else (0, 1)
    peak = values.max()
    return next((scale for scale in MAP_SCALES if least * scale <= peak <= most * scale), 1)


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


def _is_unscaled(values: np.ndarray) -> bool:
    """Fractions that end well short of 255 would keep few levels, so their peak counts as white."""
    return bool(1.25 < values.max() < 32 and (values % 1).any())
