"""A caller's images as sources that a stream may read later, on other threads."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

from PIL import Image

from sod_jax.imaging.reading import Source, read_photo, read_to_end


def snapshots(images: Any) -> Iterator[Source]:
    """Each of several images. A single one is refused, since its rows would pass for images."""
    is_one_array = hasattr(images, "shape") and not _is_stack(images.shape)
    is_one = isinstance(images, str | bytes | PathLike | Image.Image) or hasattr(images, "read")
    if is_one or is_one_array:
        raise TypeError("this takes several images; for one, call predict")
    return map(_snapshot, images)


def _is_stack(shape: tuple[int, ...]) -> bool:
    """Whether an array is (N,) of paths, (N, H, W, C) or grey (N, H, W), and not one photo."""
    return len(shape) in (1, 4) or (len(shape) == 3 and min(shape[1:]) > 4)


def _snapshot(image: Source) -> Source:
    """Take the content now, in case the stream closes the file or reuses one buffer."""
    if isinstance(image, str | bytes | PathLike):
        return image
    return read_to_end(image) if hasattr(image, "read") else read_photo(image).copy()
