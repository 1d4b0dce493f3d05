"""Ordinary colours as a high-dynamic-range video stores them (ITU-R BT.2100 and BT.2408)."""

import numpy as np
from PIL import Image

from sod_jax.levels import to_levels

PQ, HLG = 16, 18  # as `Colours.transfer`
_WHITE = 203  # cd/m², the brightness of a sheet of paper in such a video
_TO_BT2020 = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]], np.float32
)


def to_high_range(picture: Image.Image, transfer: int) -> Image.Image:
    """An sRGB picture in BT.2020's primaries, under one of the two curves."""
    values = np.asarray(picture, np.float32) / 255
    linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    light = _WHITE * linear @ _TO_BT2020.T
    if transfer == PQ:
        power = (light / 10_000) ** (2610 / 16384)
        coded = ((3424 + 77216 * power) / (4096 + 76544 * power)) ** (2523 / 32)
    else:
        luminance = (light / 1000) @ np.array([0.2627, 0.6780, 0.0593], np.float32)
        scene = 12 * light / 1000 * np.maximum(luminance, 1e-9)[..., None] ** (-0.2 / 1.2)
        bright = 0.17883277 * np.log(np.maximum(scene, 1) - 0.28466892) + 0.55991073
        coded = np.where(scene <= 1, np.sqrt(scene) / 2, bright)
    return Image.fromarray(to_levels(coded))
