"""Between sRGB and the two curves of high dynamic range (ITU-R BT.2100 and BT.2408)."""

from functools import cache

import numpy as np
from PIL import Image, ImageFilter

from sod_jax.levels import to_levels

PQ, HLG = 16, 18  # by the codes of ITU-T H.273
_WHITE = 203  # cd/m², the brightness of a sheet of paper in such a picture
_KNEE = 0.75  # of that white; brighter light is squeezed into what is left of sRGB's range
_TABLE_SIDE = 65
_TO_BT2020 = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]], np.float32
)
_TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
_FROM_SRGB: dict[int, np.ndarray] = {9: _TO_BT2020, 12: _TO_P3}  # by the codes of primaries
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_PQ_INNER, _PQ_OUTER = 2610 / 16384, 2523 / 32  # exponents
_HLG_A, _HLG_B, _HLG_C = 0.17883277, 0.28466892, 0.55991073


def to_high_range(picture: Image.Image, transfer: int) -> Image.Image:
    """An sRGB picture in BT.2020's primaries, under one of the two curves."""
    values = np.asarray(picture, np.float32) / 255
    linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    light = _WHITE * linear @ _TO_BT2020.T
    if transfer == PQ:
        power = (light / 10_000) ** _PQ_INNER
        coded = ((3424 + 77216 * power) / (4096 + 76544 * power)) ** _PQ_OUTER
    else:
        luminance = (light / 1000) @ _LUMINANCE
        scene = 12 * light / 1000 * np.maximum(luminance, 1e-9)[..., None] ** (-0.2 / 1.2)
        bright = _HLG_A * np.log(np.maximum(scene, 1) - _HLG_B) + _HLG_C
        coded = np.where(scene <= 1, np.sqrt(scene) / 2, bright)
    return Image.fromarray(to_levels(coded))


def from_high_range(photo: Image.Image, transfer: int, primaries: int) -> Image.Image:
    """A photo as sRGB, with its highlights rolled off. Any alpha stays."""
    mode = "RGBA" if photo.has_transparency_data else "RGB"
    return photo.convert(mode).filter(_table_to_srgb(transfer, primaries))


@cache
def _table_to_srgb(transfer: int, primaries: int) -> ImageFilter.Color3DLUT:
    blue, green, red = np.indices((_TABLE_SIDE,) * 3).reshape(3, -1) / (_TABLE_SIDE - 1)
    light = _light_of(np.stack([red, green, blue], -1), transfer) / _WHITE
    linear = (light @ np.linalg.inv(_FROM_SRGB.get(primaries, np.eye(3))).T).clip(0, None)
    squeezed = _KNEE + (1 - _KNEE) * np.tanh((linear - _KNEE) / (1 - _KNEE))
    linear = np.where(linear > _KNEE, squeezed, linear)
    coded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(_TABLE_SIDE, coded.astype(np.float32))


def _light_of(coded: np.ndarray, transfer: int) -> np.ndarray:
    """In cd/m², for (N, 3) in 0..1."""
    if transfer == PQ:
        root = coded ** (1 / _PQ_OUTER)
        power = (4096 * root - 3424).clip(0, None) / (77216 - 76544 * root)
        return 10_000 * power ** (1 / _PQ_INNER)
    scene = np.where(coded <= 0.5, 4 * coded**2, np.exp((coded - _HLG_C) / _HLG_A) + _HLG_B) / 12
    return 1000 * scene * (scene @ _LUMINANCE)[:, None] ** 0.2
