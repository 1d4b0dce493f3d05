"""Changing the size of photos and maps, and lining a mask or a map up with its photo."""

import numpy as np
from PIL import Image

from sod_jax.imaging.reading import Size, turn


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


def scaled(size: Size, scale: float) -> Size:
    """Rounded, with no side under one pixel."""
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def shrink(photo: Image.Image, size: Size) -> Image.Image:
    """A sharp RGB copy at a smaller size, or the photo itself at its own."""
    if photo.size == size:
        return flatten(photo)
    return flatten(photo).resize(size, Image.Resampling.HAMMING, reducing_gap=2)


def halve(photo: Image.Image) -> Image.Image:
    """An RGB copy of half the size, several times as fast as `shrink` makes one."""
    size = max(photo.width // 2, 1), max(photo.height // 2, 1)
    return flatten(photo).resize(size, Image.Resampling.HAMMING, reducing_gap=1)


def resize_map(values: np.ndarray, size: Size) -> np.ndarray:
    """Resize uint8 or float32 (H, W): bilinear, and antialiased when shrinking."""
    return values if values.shape[::-1] == size else np.asarray(resize_map_image(values, size))


def resize_map_image(values: np.ndarray, size: Size) -> Image.Image:
    """`resize_map` before its copy into an array."""
    return Image.fromarray(values).resize(size, Image.Resampling.BILINEAR)


def same_shape(first: Size, second: Size) -> bool:
    """Whether one size is the other scaled, give or take a pixel of the smaller."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(*first, *second)


def is_sideways(values: np.ndarray, size: Size) -> bool:
    """Whether (H, W) has the shape of `size` only after a quarter turn."""
    height, width = values.shape
    return same_shape((height, width), size) and not same_shape((width, height), size)


def turn_if_stored(values: np.ndarray, size: Size, orientation: int) -> np.ndarray:
    """Turn a mask or map that has only the shape in which its EXIF-rotated photo is stored."""
    if orientation > 4 and is_sideways(values, size):
        return np.asarray(turn(Image.fromarray(values), orientation))
    return values


def thumbnail(image: Image.Image | np.ndarray, side: int) -> Image.Image:
    """A grey or RGB copy whose longer side is `side`, with none of the original's metadata."""
    picture = Image.fromarray(image) if isinstance(image, np.ndarray) else flatten(image)
    small = picture.resize(
        scaled(picture.size, side / max(picture.size)), Image.Resampling.BILINEAR
    )
    small.info = {}
    return small
