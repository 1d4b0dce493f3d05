"""The one image reader, and the one function that resizes a photo for a model."""

import io
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from sod_jax.errors import SodError, first_line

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

    def __str__(self) -> str:
        return self.name


Source = str | PathLike[str] | Record | Image.Image | np.ndarray


def one_at_a_time_if_large(size: Size) -> AbstractContextManager[Any]:
    """Keep threads from holding several huge images at once."""
    return _LARGE_IMAGE if size[0] * size[1] > 20_000_000 else nullcontext()


@contextmanager
def open_image(source: Source) -> Iterator[Image.Image]:
    """Read the header. Whatever then goes wrong in decoding is an error that names the file."""
    name = source if isinstance(source, str | PathLike | Record) else "the image"
    try:
        content = source.read() if isinstance(source, Record) else source
        with _open(content) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.width * image.height == 0:
                raise ValueError("it has no pixels")
            with one_at_a_time_if_large(image.size):
                yield image
    except Image.DecompressionBombError as error:
        raise SodError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        raise SodError(f"{name} is not an image, or its header is damaged") from error
    except Exception as error:  # each decoder fails in its own way
        cause = getattr(error, "strerror", None) or first_line(error)
        raise SodError(f"cannot read {name}: {cause}") from error


def _open(content: Any) -> AbstractContextManager[Image.Image]:
    if isinstance(content, Image.Image):
        return nullcontext(content)
    _register_heif()
    if isinstance(content, bytes):
        return Image.open(io.BytesIO(content), formats=FORMATS)
    if isinstance(content, str | PathLike):
        return Image.open(Path(content).expanduser(), formats=FORMATS)
    return nullcontext(_from_array(np.asarray(content)))


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > 4):
        raise ValueError(f"an array must be (H, W), (H, W, 3) or (H, W, 4), not {array.shape}")
    return Image.fromarray(array if array.dtype == np.uint8 else to_8_bit(array))


def to_8_bit(values: np.ndarray, *, any_scale: bool = False) -> np.ndarray:
    """Rescale to 0..255 from the smallest of 1, 255 and 65,535 that holds the values.

    Unless `any_scale`, uint16 always spans 65,535 and other integers at least 255, because a
    dark photo must stay dark.
    """
    peak = float(values.max())
    if not (values.min() >= 0 and peak <= 65535):
        raise ValueError("its values must lie in 0..1, 0..255 or 0..65535")
    least = 1
    if not any_scale and values.dtype.kind in "iu":
        least = 65535 if values.dtype.kind == "u" and values.itemsize == 2 else 255
    # Floats that were resized or filtered overshoot their scale a little.
    slack = 1.25 if values.dtype.kind == "f" else 1
    scale = next(s for s in (1, 255, 65535) if s >= least and s * slack >= peak)
    if scale == 255 and values.dtype == np.uint8:
        return values
    scaled = values.astype(np.float32)
    scaled *= 255 / scale
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation, from 1 (upright) to 8."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):  # viewers, too, show a photo with damaged EXIF as stored
        return 1
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def turn(image: Image.Image, orientation: int) -> Image.Image:
    """Undo an EXIF orientation."""
    return image.transpose(_TO_UPRIGHT[orientation]) if orientation > 1 else image


def upright(image: Image.Image) -> Image.Image:
    """Decode an open image as a viewer shows it."""
    image.load()  # first, because loading turns a TIFF and clears its tag
    return turn(image, orientation_of(image))


def read_geometry(source: Source) -> tuple[Size, int]:
    """The upright size and the EXIF orientation, from the header where the format allows."""
    with open_image(source) as image:
        orientation = orientation_of(image)
        sideways = orientation > 4 and image.format != "TIFF"
        return (image.height, image.width) if sideways else image.size, orientation


def read_photo(source: Source) -> Image.Image:
    """An upright 8-bit image in mode L, LA, RGB or RGBA, with its colour profile."""
    with open_image(source) as image:
        photo, profile = upright(image), image.info.get("icc_profile")
        if photo.mode in ("I", "F") or photo.mode.startswith("I;16"):
            photo = Image.fromarray(to_8_bit(np.asarray(photo)))
        elif photo.mode in ("CMYK", "LAB"):
            photo, profile = _to_srgb(photo, profile), None
        else:
            mode = "L" if photo.mode in ("1", "L", "LA") else "RGB"
            mode += "A" if photo.has_transparency_data else ""
            if photo.mode != mode or photo is source:
                photo = photo.convert(mode)
        photo.info = {"icc_profile": profile} if profile else {}
        return photo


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


def flatten(photo: Image.Image) -> Image.Image:
    """RGB, with white behind any transparency: colours that nobody sees must not count."""
    if not photo.has_transparency_data:
        return photo if photo.mode == "RGB" else photo.convert("RGB")
    canvas = Image.new("RGB", photo.size, "white")
    canvas.paste(photo, mask=photo)
    return canvas


def resize_photo(photo: Image.Image, side: int) -> np.ndarray:
    """What a model sees, in training and prediction alike: uint8 (side, side, 3)."""
    return np.asarray(flatten(photo).resize((side, side), Image.Resampling.BILINEAR))


def resize_map(values: np.ndarray, size: Size) -> np.ndarray:
    """Resize uint8 or float32 (H, W): bilinear, and antialiased when shrinking."""
    if values.shape[::-1] == size:
        return values
    return np.asarray(Image.fromarray(values).resize(size, Image.Resampling.BILINEAR))


def read_map(source: Source) -> np.ndarray:
    """Another method's saliency map as uint8 (H, W)."""
    photo = read_photo(source)
    if photo.has_transparency_data:
        alpha = np.asarray(photo.getchannel("A"))
        if alpha.min() < alpha.max():
            return alpha  # a cut-out
    return np.asarray(photo if photo.mode == "L" else photo.convert("L"))
