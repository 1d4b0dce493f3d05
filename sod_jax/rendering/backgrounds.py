"""What goes behind a cut-out: a colour, the photo's own background blurred, or a picture."""

import re
import zlib
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image, ImageColor, ImageOps

from sod_jax.errors import SodError
from sod_jax.imaging.colour_spaces import convert_colours, fit_for_rgb
from sod_jax.imaging.reading import read_photo
from sod_jax.imaging.resizing import flatten, scaled, shrink

_BLUR_SIDE, _BLUR_SIGMA = 400, 5  # the blur is this wide on a copy with this longer side


class Background(Protocol):
    @property
    def digest(self) -> str: ...

    def behind(self, photo: Image.Image, alpha: Image.Image) -> Image.Image:
        """A new RGB picture of the photo's size, in the photo's colour space."""


class Blur:
    digest = "blur"

    def behind(self, photo: Image.Image, alpha: Image.Image) -> Image.Image:
        from scipy.ndimage import gaussian_filter

        size = scaled(photo.size, min(_BLUR_SIDE / max(photo.size), 1))
        colours, covered = np.asarray(shrink(photo, size)), np.asarray(shrink(alpha, size))[..., :1]
        # Only the background is blurred, or the subject would glow around its own outline.
        weight = (1 - covered / np.float32(255)) ** 4 + 1e-4
        sigma = _BLUR_SIGMA * max(size) / _BLUR_SIDE
        sums = gaussian_filter(np.dstack([colours * weight, weight]), sigma, axes=(0, 1))
        blurred = Image.fromarray(np.rint(sums[..., :3] / sums[..., 3:]).astype(np.uint8))
        return blurred.resize(photo.size, Image.Resampling.BILINEAR)


@dataclass(eq=False)
class Picture:
    """A picture that fills the frame, keeping its shape. A colour is a picture of one pixel."""

    picture: Image.Image
    profile: bytes | None = None
    _fitted: tuple[Any, Image.Image] | None = field(default=None, repr=False)

    @property
    def digest(self) -> str:
        content = zlib.crc32(self.profile or b"", zlib.crc32(self.picture.tobytes()))
        return f"{self.picture.size} {content:08x}"

    def behind(self, photo: Image.Image, alpha: Image.Image) -> Image.Image:
        profile = rgb_profile(photo)
        if self.picture.size == (1, 1):
            return Image.new("RGB", photo.size, self.in_profile(profile).getpixel((0, 0)))
        fitted = self._fitted  # frames of a video, and often photos, share their size
        if fitted is None or fitted[0] != (photo.size, profile):
            picture = ImageOps.fit(self.in_profile(profile), photo.size)
            fitted = self._fitted = (photo.size, profile), picture
        return fitted[1].copy()

    def in_profile(self, profile: bytes | None) -> Image.Image:
        """The picture with its colours converted; None is sRGB."""
        return convert_colours(self.picture, self.profile, profile)


def rgb_profile(photo: Image.Image) -> bytes | None:
    """The colour profile that an RGB copy of the photo may keep."""
    return photo.info.get("icc_profile") if photo.mode.startswith("RGB") else None


def parse_background(text: str) -> Background | None:
    """A colour as CSS writes it, "R,G,B", six hexadecimal digits or "blur"; None for all else."""
    text = text.strip().lower()
    if text == "blur":
        return Blur()
    text = re.sub(r"^([0-9a-f]{6})$", r"#\1", text)
    text = re.sub(r"^\(?(\d+ *, *\d+ *, *\d+)\)?$", r"rgb(\1)", text)
    try:
        colour = ImageColor.getrgb(text)
    except ValueError:
        return None
    if max(colour) > 255 or colour[3:] not in ((), (255,)):
        raise SodError(f"the background {text} must be opaque, with levels from 0 to 255")
    return Picture(Image.new("RGB", (1, 1), colour[:3]))


def open_background(value: Any) -> Background | None:
    """From what `parse_background` takes, a tuple (R, G, B), or an image as `read_photo` takes."""
    if value is None:
        return None
    if isinstance(value, tuple | list):
        value = f"rgb{'a' * (len(value) == 4)}({','.join(map(str, value))})"
    if isinstance(value, str) and (background := parse_background(value)):
        return background
    if isinstance(value, str | PathLike) and not Path(value).expanduser().is_file():
        raise SodError(
            f"the background {str(value)!r} is not a colour such as white or '#00b140', "
            "the word blur, or an image file"
        )
    picture = fit_for_rgb(read_photo(value))
    return Picture(flatten(picture), rgb_profile(picture))
