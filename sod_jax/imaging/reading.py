"""The one image reader."""

import io
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from numbers import Number
from os import PathLike
from pathlib import Path
from types import NoneType
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from sod_jax.errors import SodError, TooLargeError, first_line
from sod_jax.imaging import depth, tiff
from sod_jax.imaging.colour_spaces import CODES, codes_in_header, high_range_of, profile_of
from sod_jax.imaging.depth import DeepImage
from sod_jax.imaging.high_range import from_high_range
from sod_jax.imaging.metadata import DAMAGED_EXIF, dpi_of

MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "HEIF")

Size = tuple[int, int]  # width, height

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LARGE_IMAGE = threading.RLock()


@dataclass(frozen=True)
class Record:
    """An image that is not a file of its own."""

    name: str
    read: Callable[[], Any]  # gives encoded bytes, a PIL image or an array
    stamp: str  # changes whenever the image does
    place: str = ""  # where it is stored, if anywhere

    def __str__(self) -> str:
        return self.name


Source = str | PathLike[str] | bytes | IO[bytes] | Record | Image.Image | np.ndarray


def name_of(source: Source) -> str:
    """What messages call an image."""
    return str(source) if isinstance(source, str | PathLike | Record) else "the image"


def one_at_a_time_if_large(size: Size) -> AbstractContextManager[Any]:
    """Keep threads from holding several huge images at once."""
    return _LARGE_IMAGE if size[0] * size[1] > 20_000_000 else nullcontext()


@contextmanager
def open_image(source: Source, megapixels: float = math.inf) -> Iterator[Image.Image | DeepImage]:
    """Read the header. Whatever then goes wrong in decoding is an error that names the file.

    `megapixels` can only lower the limit on its size.
    """
    if isinstance(source, NoneType | Number | Mapping):
        kind = type(source).__name__
        raise TypeError(f"an image is a path, bytes, a file, a PIL image or an array, not {kind}")
    name, limit = name_of(source), min(megapixels * 1e6, MAX_PIXELS)
    try:
        with ExitStack() as cleanup:
            image = _open(source.read() if isinstance(source, Record) else source, cleanup)
            width, height = image.size
            if width * height > limit:
                raise Image.DecompressionBombError
            if width * height == 0:
                raise ValueError("it has no pixels")
            yield image
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"{name} is over the limit of {limit / 1e6:g} megapixels") from error
    except UnidentifiedImageError as error:
        raise SodError(f"{name} is not an image, or its header is damaged") from error
    except MemoryError as error:
        raise SodError(f"cannot read {name}: out of memory") from error
    except Exception as error:  # each decoder fails in its own way
        cause = getattr(error, "strerror", None) or first_line(error)
        raise SodError(f"cannot read {name}: {cause}") from error


def _open(content: Any, cleanup: ExitStack) -> Image.Image | DeepImage:
    if isinstance(content, Image.Image):
        return content
    if isinstance(content, str | PathLike):
        return _open_file(cleanup.enter_context(Path(content).expanduser().open("rb")), cleanup)
    if isinstance(content, bytes | bytearray) or hasattr(content, "read"):
        encoded = read_to_end(content) if hasattr(content, "read") else content
        return _open_file(io.BytesIO(encoded), cleanup)
    return depth.from_array(np.asarray(content))


def read_to_end(file: Any) -> bytes:
    """What is left of a file object, or all of one that was just written or read."""
    if (content := file.read()) or not getattr(file, "seekable", bool)():
        return content
    file.seek(0)
    return file.read()


def _open_file(file: IO[bytes], cleanup: ExitStack) -> Image.Image | DeepImage:
    header = file.read(32)
    file.seek(0)
    if header.startswith(depth.NPY_SIGNATURE):
        return depth.open_npy(file)
    if header.startswith(tiff.SIGNATURES) and (deep := tiff.open_deep_tiff(file)):
        return deep
    _register_heif()
    image = cleanup.enter_context(Image.open(file, formats=FORMATS))
    if codes := codes_in_header(file, image.format):
        image.info[CODES] = codes
    if image.format == "PNG" and header[24] == 16:  # the bit depth, in a PNG's first chunk
        return depth.open_deep_png(image, file, orientation_of)
    return image


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()


def orientation_of(image: Image.Image | DeepImage) -> int:
    """The EXIF orientation, from 1 (upright) to 8."""
    if isinstance(image, DeepImage):
        return image.orientation
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except DAMAGED_EXIF:  # viewers, too, show a photo with damaged EXIF as stored
        return 1
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def turn(image: Image.Image, orientation: int) -> Image.Image:
    """Undo an EXIF orientation."""
    return image.transpose(_TO_UPRIGHT[orientation]) if orientation > 1 else image


def upright(image: Image.Image | DeepImage, scales: Sequence[float] | None = None) -> Image.Image:
    """Decode an open image as a viewer shows it. `scales` is as for `depth.to_8_bit`."""
    if isinstance(image, DeepImage):
        decoded = turn(image.to_pillow(scales), image.orientation)
        decoded.info |= image.info
        decoded.info.pop("transparency", None)  # the decoder has made it an alpha channel
        return decoded
    image.load()  # first, because loading turns a TIFF and clears its tag
    return turn(image, orientation_of(image))


def read_geometry(source: Source) -> tuple[Size, int]:
    """The upright size and the EXIF orientation, from the header where the format allows."""
    with open_image(source) as image:
        orientation = orientation_of(image)
        already_turned = image.format == "TIFF" and isinstance(image, Image.Image)
        width, height = image.size
        return (
            height,
            width,
        ) if orientation > 4 and not already_turned else image.size, orientation


def count_pixels(source: Source) -> int:
    """How many pixels the header announces, or 0 if it is unreadable."""
    try:
        with open_image(source) as image:
            return image.size[0] * image.size[1]
    except SodError:
        return 0


def is_animated(image: Any) -> bool:
    """Whether an open image moves. A TIFF's pages and a JPEG's further views do not."""
    return image.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(image, "is_animated", False)


def has_deep_values(image: Image.Image) -> bool:
    """Whether Pillow holds this grey image in more than 8 bits."""
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def read_photo(source: Source) -> Image.Image:
    """An upright 8-bit image in mode L, LA, RGB or RGBA, with its colour profile and its DPI."""
    with open_image(source) as image, one_at_a_time_if_large(image.size):
        is_on_its_side = _is_stored_on_its_side(image)  # first, because loading clears a TIFF's tag
        photo = upright(image)
        profile, dpi = profile_of(photo), dpi_of(photo)
        if dpi and is_on_its_side:
            dpi = dpi[::-1]
        if has_deep_values(photo):
            photo = Image.fromarray(depth.to_8_bit(np.asarray(photo)))
        elif high_range := high_range_of(photo):
            photo = from_high_range(photo, *high_range)
        elif photo.mode in ("CMYK", "LAB"):
            photo, profile = _to_srgb(photo, profile), None
        else:
            mode = "L" if photo.mode in ("1", "L", "LA") else "RGB"
            mode += "A" if photo.has_transparency_data else ""
            # Other decoders stay attached to their image, and may need what its `info` held.
            if photo.mode != mode or photo is source or photo.format not in (None, "JPEG"):
                photo = photo.convert(mode)
        # Pillow reports 1 DPI for a TIFF that states none.
        kept = {
            "is_first_frame": image is not source and is_animated(image),
            "icc_profile": profile,
            "dpi": dpi if dpi and 1 < min(dpi) <= max(dpi) < 1e6 else None,
        }
        photo.info = {key: value for key, value in kept.items() if value}
        return photo


def _is_stored_on_its_side(image: Image.Image | DeepImage) -> bool:
    of_heic = image.info.get("original_orientation")  # turned as it is opened
    return (of_heic or orientation_of(image)) > 4


def _to_srgb(photo: Image.Image, profile: bytes | None) -> Image.Image:
    from PIL import ImageCms

    if not profile:
        return photo.convert("RGB")
    try:
        srgb = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(photo, io.BytesIO(profile), srgb, outputMode="RGB")
    except ImageCms.PyCMSError as error:
        raise ValueError(f"its colour profile is damaged ({error})") from error
    assert converted is not None
    return converted
