"""The rule that turns a mask file into 0..255. docs/datasets.md states it for users."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageColor

from sod_jax.errors import SodError
from sod_jax.imaging import shades
from sod_jax.imaging.depth import MASK_SCALES, to_8_bit
from sod_jax.imaging.reading import (
    Source,
    open_image,
    orientation_of,
    read_geometry,
    upright,
)
from sod_jax.imaging.resizing import same_shape, turn_if_stored
from sod_jax.imaging.shades import NOISE
from sod_jax.levels import THRESHOLD

ASK_FOR_LABELS = (
    "say which labels are foreground with --foreground (the `foreground` setting): "
    "numbers such as 1,2, colours such as '#ff0000', 'any' or 'alpha'"
)
BRIGHT, DARK = "bright", "dark"  # keep a mask's soft values, and settle which way up they are

ZERO_ONE = "of 0 and 1"  # a kind of mask
FRINGE = "are soft, and the labels set as foreground only catch their edge"
RESCALED = "are a scaled copy of their photo's shape"
ASSUMED_UPRIGHT = "fit their EXIF-rotated photo both ways, and are taken to match it as displayed"


@dataclass(frozen=True)
class Mask:
    """A mask as it was read: uint8 (H, W), what kind of file it was, and how it met its photo."""

    values: np.ndarray
    kind: str
    lossy: bool = False
    notes: tuple[str, ...] = ()

    @property
    def foreground(self) -> np.ndarray:
        """What scoring counts."""
        return self.values > THRESHOLD

    @property
    def target(self) -> np.ndarray:
        """What training aims at: the soft values, or nothing if none of them counts."""
        return self.values if self.values.max() > THRESHOLD else np.zeros_like(self.values)


def read_mask(source: Source, *, photo: Source | None = None, labels: str | None = None) -> Mask:
    """Read a mask and line it up with its photo. `labels` names the foreground, if needed."""
    with open_image(source) as opened:
        lossy = opened.format in shades.LOSSY_FORMATS
        has_own_orientation = orientation_of(opened) > 1
        if labels in (None, BRIGHT, DARK):
            values, kind = _interpret(upright(opened, MASK_SCALES), lossy, labels)
            mask = Mask(values, kind, lossy)
        else:
            mask = _select(upright(opened, MASK_SCALES), lossy, str(labels))
    return mask if photo is None else align(mask, source, photo, has_own_orientation)


def _interpret(image: Image.Image, lossy: bool, polarity: str | None) -> tuple[np.ndarray, str]:
    if image.mode != "P" and len(image.getbands()) == 1 and not image.has_transparency_data:
        return _grey(np.asarray(image), invert=polarity == DARK)
    rgba = np.asarray(image.convert("RGBA"))
    colours, alpha = rgba[..., :3], rgba[..., 3]
    if polarity == DARK:
        colours = 255 - colours
    if shades.has_telling_alpha(rgba):
        visible = colours[alpha > alpha.max() // 2]
        if alpha.max() == 0 or np.ptp(visible, axis=0).max() <= NOISE:
            values = to_8_bit(alpha, MASK_SCALES)
            return 255 - values if polarity == DARK else values, "alpha"
        # An object that is painted on a transparent layer is all of one level, bar its edge.
        if polarity is None and np.bincount(visible.max(-1)).max() < 0.9 * len(visible):
            raise ValueError(
                "it has both transparency and shades, like a cut-out; pass --foreground alpha if "
                "the object is all that is opaque, or --foreground bright if it is what is bright"
            )
        colours = (colours * (alpha[..., None].astype(np.uint16)) // 255).astype(np.uint8)
    if shades.is_grey(colours):
        return _grey(np.asarray(Image.fromarray(colours).convert("L")), invert=False)
    share = shades.one_colour_on_black(colours, lossy=lossy)
    # A darker shade that fills a region is a class of its own.
    margin = 2 * NOISE if lossy else 1
    if share is None or any(
        shades.flat_levels(share, shades.histogram_of(share), margin, 255 - margin)
    ):
        found = ", ".join(shades.commonest_colours(colours))
        raise ValueError(f"this mask has several colours ({found}); {ASK_FOR_LABELS}")
    return share, "colour"


def _grey(stored: np.ndarray, *, invert: bool) -> tuple[np.ndarray, str]:
    peak = stored.max()
    if peak == 65535 and not ((stored > 20) & (stored < 65535)).any():
        stored = np.minimum(stored, 255)  # class numbers beside white must not round to 0 unseen
    values = to_8_bit(stored, MASK_SCALES)
    return (
        255 - values if invert else values,
        ZERO_ONE if peak == 1 and stored.dtype != bool else "grey",
    )


def _select(image: Image.Image, lossy: bool, labels: str) -> Mask:
    if labels == "alpha":
        if not image.has_transparency_data:
            raise ValueError("the foreground is set to 'alpha', but this mask has none")
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        stretched = np.rint(alpha * (255 / max(int(alpha.max()), 1)))
        return Mask(stretched.astype(np.uint8), "alpha", lossy)
    rgba = np.asarray(image.convert("RGBA"))
    colours = rgba[..., :3].astype(np.int16)
    indexed = len(image.getbands()) == 1
    numbers = (np.asarray(image) if indexed else rgba[..., 0]).astype(np.float32)
    has_numbers = indexed or shades.is_grey(rgba[..., :3])
    slack = 4 * NOISE if lossy else 0
    chosen = np.zeros(numbers.shape, bool)
    for label in labels.replace(",", " ").split():
        if label == "any":
            chosen |= (numbers if indexed else colours.max(-1)) > slack
        elif label.isdecimal():
            if not has_numbers:
                raise ValueError("this mask has colours, not numbers; name them like '#ff0000'")
            if lossy and slack > int(label) > 0:
                raise ValueError("lossy compression has blurred its class numbers; save it as PNG")
            chosen |= np.abs(numbers - int(label)) <= slack
        else:
            chosen |= np.abs(colours - ImageColor.getrgb(label)[:3]).max(-1) <= slack
    notes = (FRINGE,) if has_numbers and _is_a_fringe(chosen, numbers) else ()
    return Mask((chosen & (rgba[..., 3] > 0)) * np.uint8(255), "labels", lossy, notes)


def _is_a_fringe(chosen: np.ndarray, numbers: np.ndarray) -> bool:
    """Class numbers stay far below 255, whereas a soft edge passes through every level."""
    count, is_soft = chosen.sum(), ((numbers > 200) & (numbers < 255)).any()
    is_beside_an_object = is_soft and (~chosen & (numbers > 200)).sum() > count
    return bool(is_beside_an_object and shades.interior(chosen, 3).sum() < 0.3 * count)


def align(mask: Mask, source: object, photo: Source, has_own_orientation: bool = False) -> Mask:
    """Turn a mask as its photo is turned, and refuse one of another shape."""
    size, orientation = read_geometry(photo)
    orientation = 1 if has_own_orientation else orientation
    values = turn_if_stored(mask.values, size, orientation)
    height, width = values.shape
    if not same_shape((width, height), size):
        raise SodError(
            f"mask {source} is {width}x{height}, another shape than its photo's {size[0]}x{size[1]}"
        )
    fits_as_stored = orientation in (2, 3, 4) or (
        orientation > 4 and same_shape((height, width), size)
    )
    notes = [ASSUMED_UPRIGHT] * fits_as_stored + [RESCALED] * ((width, height) != size)
    return replace(mask, values=values, notes=(*mask.notes, *notes))
