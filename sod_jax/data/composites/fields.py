"""Random numbers, smooth random fields, and the small array operations that composites share."""

import numpy as np
from PIL import Image
from scipy import ndimage

Random = np.random.Generator


def log_uniform(random: Random, low: float, high: float) -> float:
    """A number between the two, with every doubling equally likely."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def smooth_noise(random: Random, side: int, wavelength: float) -> np.ndarray:
    """Float32 (side, side) of about unit spread, which changes over `wavelength` pixels."""
    knots = round(side / wavelength) + 2
    coarse = Image.fromarray(random.standard_normal((knots, knots), np.float32))
    return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))


def blur(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur of (H, W) or (H, W, C)."""
    return ndimage.gaussian_filter(values, sigma, mode="nearest", truncate=3, axes=(0, 1))


def signed_distance(inside: np.ndarray) -> np.ndarray:
    """Each pixel's distance from a shape's outline, positive inside it."""
    if inside.all() or not inside.any():
        return np.full(inside.shape, len(inside) * (1 if inside.all() else -1), np.float32)
    depth, reach = ndimage.distance_transform_edt(inside), ndimage.distance_transform_edt(~inside)
    return np.where(inside, depth - 0.5, 0.5 - reach).astype(np.float32)


def cut(image: Image.Image, box: tuple[float, float, float], side: int) -> np.ndarray:
    """The square (left, top, length) of an image, as float32 in 0..1 with the given side."""
    left, top, length = box
    square = (left, top, min(left + length, image.width), min(top + length, image.height))
    return (
        np.asarray(image.resize((side, side), Image.Resampling.BICUBIC, square), np.float32) / 255
    )


def box_around(
    centre: np.ndarray, length: float, size: tuple[int, int]
) -> tuple[float, float, float]:
    """The square nearest to the one about (x, y) that fits in a picture of `size`."""
    length = min(length, *size)
    left, top = np.clip(centre - length / 2, 0, np.subtract(size, length))
    return float(left), float(top), length
