"""What the colours and levels of a mask or a map are made of."""

from collections.abc import Iterator

import numpy as np

from sod_jax.levels import LEVELS

NOISE = 16  # levels by which lossy formats make equal colours differ
LOSSY_FORMATS = ("JPEG", "MPO", "WEBP", "AVIF", "HEIF")
_PIXELS_AT_ONCE = 1 << 20  # each may start a run, which takes 32 bytes to count


def interior(region: np.ndarray, depth: int = 1) -> np.ndarray:
    """The pixels that lie `depth` or more inside a boolean region, less the image's border."""
    for _ in range(depth):
        region = region[:-2] & region[1:-1] & region[2:]
        region = region[:, :-2] & region[:, 1:-1] & region[:, 2:]
    return region


def flat_levels(values: np.ndarray, histogram: np.ndarray, low: int, high: int) -> Iterator[int]:
    """The levels in low..high that fill a region, and not just an outline's soft edge."""
    least = max(values.size // 1000, 4)
    counts = histogram[low : high + 1]
    for level in low + np.argsort(-counts, kind="stable")[:4]:
        if histogram[level] >= least and np.count_nonzero(interior(values == level)) >= least:
            yield int(level)


def histogram_of(values: np.ndarray, length: int = LEVELS) -> np.ndarray:
    """How often each number below `length` occurs.

    Masks and maps are mostly flat, so it counts runs of one value, and not pixels.
    """
    histogram, flat = np.zeros(length, np.intp), values.ravel()
    for start in range(0, len(flat), _PIXELS_AT_ONCE):
        part = flat[start : start + _PIXELS_AT_ONCE]
        is_border = np.ones(len(part) + 1, bool)
        np.not_equal(part[1:], part[:-1], out=is_border[1:-1])
        borders = is_border.nonzero()[0]
        np.add.at(histogram, part.take(borders[:-1]), borders[1:] - borders[:-1])
    return histogram


def is_shaded(histogram: np.ndarray) -> bool:
    """Whether the levels spread as a photo's do, where a mask's gather on a few."""
    counts = np.sort(histogram[NOISE + 1 :])
    return bool(counts[-24:].sum() < 0.6 * counts.sum())


def has_telling_alpha(rgba: np.ndarray) -> bool:
    """Whether alpha varies, or hides a blank layer. Some tools leave it 0 over a real picture."""
    alpha = rgba[..., 3]
    if alpha.min() >= 255 - NOISE:  # resampling leaves 254 in an opaque picture
        return False
    return bool(alpha.min() < alpha.max() or (alpha.max() == 0 and (rgba == rgba[0, 0]).all()))


def is_grey(colours: np.ndarray) -> bool:
    """Whether (H, W, 3) has no colour beyond a lossy format's noise."""
    red, green, blue = np.moveaxis(colours, -1, 0)
    brightest = np.maximum(np.maximum(red, green), blue)
    chroma = brightest - np.minimum(np.minimum(red, green), blue)
    return bool(chroma.max() <= min(NOISE, brightest.max() // 8))


def one_colour_on_black(colours: np.ndarray, *, lossy: bool) -> np.ndarray | None:
    """How much of its one colour each pixel of (H, W, 3) has, as uint8; None if there are more."""
    brightest = colours.max(-1)
    bright = brightest > 0.7 * brightest.max()
    # Compression makes edges overshoot, so there the typical colour is truer than the brightest.
    typical = colours[bright] if lossy else colours[brightest == brightest.max()]
    colour = np.median(typical, 0).astype(np.float32)
    # Lossy formats blur hue, but keep brightness sharp.
    axis = np.array([0.299, 0.587, 0.114], np.float32) if lossy else colour
    share = colours @ (axis / (colour @ axis))
    strays = np.abs(colours - share[..., None] * colour).max(-1)
    if (interior(strays > 2 * NOISE, 3) if lossy else strays > min(2, colour.max() / 4)).any():
        return None
    return np.rint(share.clip(0, 1) * 255).astype(np.uint8)


def pack(colours: np.ndarray) -> np.ndarray:
    """(..., 3) as numbers such as 0xff0000."""
    return colours @ np.array([1 << 16, 1 << 8, 1], np.int32)


def commonest_colours(colours: np.ndarray) -> list[str]:
    """Up to five colours of (H, W, 3), such as '#ff0000', the commonest first."""
    found, counts = np.unique(pack(colours), return_counts=True)
    return [f"#{colour:06x}" for colour in found[np.argsort(-counts, kind="stable")[:5]]]
