"""The rule that turns a mask file into 0..255. docs/datasets.md states it for users."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image, ImageColor

from sod_jax.data.images import (
    Size,
    Source,
    open_image,
    read_geometry,
    to_8_bit,
    turn,
    upright,
)
from sod_jax.errors import SodError, listing

logger = logging.getLogger(__name__)

THRESHOLD = 128  # the benchmarks' foreground lies above this
_NOISE = 16  # levels by which lossy formats make equal colours differ
_ASK = (
    "say which labels are foreground with --foreground (the `foreground` setting): "
    "numbers such as 1,2, colours such as '#ff0000', 'any' or 'alpha'"
)

FAINT = "have nothing above half, so they count as empty"
RESCALED = "are a scaled copy of their photo's shape"
ASSUMED_UPRIGHT = "fit their EXIF-rotated photo both ways, and are taken to match it as displayed"


@dataclass(frozen=True)
class Mask:
    values: np.ndarray  # uint8 (H, W)
    kind: str
    notes: tuple[str, ...] = ()

    @property
    def foreground(self) -> np.ndarray:
        return self.values > THRESHOLD

    def summary(self) -> "Mask":
        """Only the brightest pixel, which is all that a `MaskAudit` needs."""
        return replace(self, values=self.values.max(keepdims=True))


def read_mask(source: Source, *, photo: Source | None = None, labels: str | None = None) -> Mask:
    """Read a mask and line it up with its photo. `labels` names the foreground, if needed."""
    with open_image(source) as opened:
        image = upright(opened)
        values, kind = _select(image, labels) if labels else _interpret(image)
        has_own_orientation = image is not opened
    mask = Mask(values, kind)
    if 0 < values.max() <= THRESHOLD:
        mask = Mask(np.zeros_like(values), "faint", (FAINT,))
    return mask if photo is None else _align(mask, source, photo, has_own_orientation)


def _interpret(image: Image.Image) -> tuple[np.ndarray, str]:
    if image.mode != "P" and len(image.getbands()) == 1 and not image.has_transparency_data:
        return to_8_bit(np.asarray(image), any_scale=True), "grey"
    rgba = np.asarray(image.convert("RGBA"))
    colours, alpha = rgba[..., :3], rgba[..., 3]
    if alpha.min() < alpha.max():
        if np.ptp(colours[alpha > alpha.max() // 2], axis=0).max() <= _NOISE:
            return to_8_bit(alpha, any_scale=True), "alpha"
        colours = (colours * (alpha[..., None].astype(np.uint16)) // 255).astype(np.uint8)

    red, green, blue = np.moveaxis(colours, -1, 0)
    brightest = np.maximum(np.maximum(red, green), blue)
    if (brightest - np.minimum(np.minimum(red, green), blue)).max() <= min(
        _NOISE, brightest.max() // 8
    ):
        return to_8_bit(np.asarray(Image.fromarray(colours).convert("L")), any_scale=True), "grey"
    painted = np.unique(_pack(colours[brightest > 0]))
    if len(painted) > 1:
        found = listing([f"#{colour:06x}" for colour in painted[:1000]], 5)
        raise ValueError(f"this mask has several colours ({found}); {_ASK}")
    return (brightest > 0) * np.uint8(255), "colour"


def _pack(colours: np.ndarray) -> np.ndarray:
    return colours @ np.array([1 << 16, 1 << 8, 1], np.int32)


def _select(image: Image.Image, labels: str) -> tuple[np.ndarray, str]:
    if labels == "alpha":
        if not image.has_transparency_data:
            raise ValueError("the foreground is set to 'alpha', but this mask has none")
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        return np.rint(alpha * (255 / max(int(alpha.max()), 1))).astype(np.uint8), "alpha"
    rgba = np.asarray(image.convert("RGBA"))
    colours = _pack(rgba[..., :3])
    indexed = len(image.getbands()) == 1
    numbers = np.asarray(image) if indexed else rgba[..., 0]
    chosen = np.zeros(colours.shape, bool)
    for label in labels.replace(",", " ").split():
        if label == "any":
            chosen |= (numbers if indexed else colours) != 0
        elif label.isdecimal():
            if not indexed and (colours != numbers * np.int32(0x010101)).any():
                raise ValueError("this mask has colours, not numbers; name them like '#ff0000'")
            chosen |= numbers == int(label)
        else:
            chosen |= colours == _pack(np.array(ImageColor.getrgb(label)[:3]))
    return (chosen & (rgba[..., 3] > 0)) * np.uint8(255), "labels"


def match_upright(values: np.ndarray, photo: Source) -> np.ndarray:
    """Turn a mask or map that has only the shape in which its EXIF-rotated photo is stored."""
    return _turn_if_stored(values, *read_geometry(photo))


def _turn_if_stored(values: np.ndarray, size: Size, orientation: int) -> np.ndarray:
    height, width = values.shape
    if (
        orientation > 4
        and _same_shape((height, width), size)
        and not _same_shape((width, height), size)
    ):
        return np.asarray(turn(Image.fromarray(values), orientation))
    return values


def _align(mask: Mask, source: Source, photo: Source, has_own_orientation: bool) -> Mask:
    size, orientation = read_geometry(photo)
    orientation = 1 if has_own_orientation else orientation
    values = _turn_if_stored(mask.values, size, orientation)
    height, width = values.shape
    if not _same_shape((width, height), size):
        raise SodError(
            f"mask {source} is {width}x{height}, another shape than its photo's {size[0]}x{size[1]}"
        )
    fits_as_stored = orientation in (2, 3, 4) or (
        orientation > 4 and _same_shape((height, width), size)
    )
    notes = [ASSUMED_UPRIGHT] * fits_as_stored + [RESCALED] * ((width, height) != size)
    return Mask(values, mask.kind, (*mask.notes, *notes))


def _same_shape(first: Size, second: Size) -> bool:
    """Whether one size is the other scaled, give or take a pixel of the smaller."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(*first, *second)


@dataclass
class MaskAudit:
    """What can only be judged on a whole set of masks."""

    noted: dict[str, list[str]] = field(default_factory=dict)
    painted: int = 0  # masks that are not all zero
    labelled: int = 0  # masks read through the foreground setting

    def add(self, name: str, mask: Mask) -> None:
        self.painted += bool(mask.values.any()) or FAINT in mask.notes
        self.labelled += mask.kind == "labels"
        for note in mask.notes:
            self.noted.setdefault(note, []).append(name)

    def problem(self, dataset: str) -> str | None:
        """Why the set cannot be used as it is read, if it cannot."""
        faint = self.noted.get(FAINT, [])
        if 2 * len(faint) > self.painted:
            return (
                f"most masks of {dataset} have nothing above half ({listing(faint, 3)}), "
                f"so they look like class numbers; {_ASK}"
            )
        if self.labelled and not self.painted:
            return f"no mask of {dataset} has any of the labels set as foreground"
        return None

    def conclude(self, dataset: str) -> None:
        """Refuse an unusable set, and name the masks that deserve a look."""
        if problem := self.problem(dataset):
            raise SodError(problem)
        for note, names in self.noted.items():
            logger.warning("%s: %d mask(s) %s: %s", dataset, len(names), note, listing(names))
