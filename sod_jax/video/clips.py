"""What videos and animated pictures have in common, and telling them from photos."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from io import BytesIO
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np
from PIL import Image

from sod_jax.errors import SodError
from sod_jax.imaging.reading import MAX_PIXELS, Record, is_animated, open_image
from sod_jax.outputs.file_types import FILE_TYPES, FileType

VIDEO_SUFFIXES = {suffix for x in FILE_TYPES.values() if x.is_video for suffix in x.suffixes}
Kind = Literal["photo", "animation", "video"]

_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_PICTURE_BRANDS = (b"hei", b"hev", b"mif", b"msf", b"avi", b"crx")  # HEIC, AVIF and raw photos


class Colours(NamedTuple):
    """A video's colour tags, numbered as in ITU-T H.273. The defaults are BT.709's."""

    primaries: int = 1
    transfer: int = 1
    matrix: int = 1
    range: int = 1


BT709 = Colours()


@dataclass(frozen=True)
class Frame:
    image: Image.Image  # upright, in 8 bits
    start: Fraction  # seconds
    duration: Fraction
    remainder: np.ndarray | None = None  # int8 (H, W, 3): a deeper frame less `image`, in 256ths


@dataclass(frozen=True)
class Clip:
    """An open video or animation. Its frames can be read once."""

    name: str
    frames: Iterator[Frame]
    count: int  # of frames; for some videos only an estimate, or 0
    size: tuple[int, int]
    tick: Fraction  # all times are multiples of this
    rate: Fraction
    plays: int = 0  # how often an animation is shown; 0 is for ever
    pixel_shape: Fraction = Fraction(1)
    colours: Colours = BT709
    is_deep: bool = False  # it has more than 8 bits
    has_alpha: bool = False
    file: Path | Record | None = None  # of a video, which may also hold sound

    def with_square_pixels(self) -> "Clip":
        """Stretched to the width at which it is shown."""
        if self.pixel_shape == 1:
            return self
        size = max(round(self.size[0] * self.pixel_shape), 1), self.size[1]
        if size[0] * size[1] > MAX_PIXELS:
            raise SodError(f"{self.name} is shown at over {MAX_PIXELS // 10**6} megapixels")
        frames = (Frame(x.image.resize(size), x.start, x.duration) for x in self.frames)
        return replace(self, frames=frames, size=size, pixel_shape=Fraction(1))


def needs_vp9(file_type: FileType, has_alpha: bool) -> bool:
    """Whether a video of this type is written as VP9, which has 8 bits and square pixels."""
    return file_type.name == "webm" or (file_type.name == "mkv" and has_alpha)


def open_bytes(source: Path | Record) -> IO[bytes]:
    return source.open("rb") if isinstance(source, Path) else BytesIO(source.read())


def container_of(header: bytes) -> str | None:
    """FFmpeg's name for the video container that a file starts as, if it is one of ours."""
    if header.startswith(b"\x1a\x45\xdf\xa3"):
        return "matroska"
    return "mov" if header[4:8] in _MP4_BOXES and header[8:11] not in _PICTURE_BRANDS else None


def kind_of(source: Path | Record) -> Kind:
    """By its content. What is unreadable goes by its name, and its reader will say why."""
    try:
        with open_bytes(source) as file:
            header = file.read(12)
        if container_of(header):
            return "video"
        if header.startswith(b"\xff\xd8"):  # JPEG, which most photos are
            return "photo"
        with open_image(source) as image:
            return "animation" if is_animated(image) else "photo"
    except (OSError, SodError):
        return "video" if Path(source.name).suffix.lower() in VIDEO_SUFFIXES else "photo"
