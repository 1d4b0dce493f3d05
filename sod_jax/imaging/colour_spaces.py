"""What a photo's numbers mean as colours, wherever its format says so."""

import re
import struct
from io import BytesIO
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from sod_jax.imaging.high_range import HLG, PQ
from sod_jax.imaging.metadata import DAMAGED_EXIF

CODES = "nclx_profile"  # where pillow-heif puts those of ITU-T H.273, in an image's `info`

_CODES_IN_A_HEADER = {
    "AVIF": (re.compile(rb"colrnclx(.{4})", re.DOTALL), ">HH"),
    "PNG": (re.compile(rb"\0\0\0\x04cICP(.{2})", re.DOTALL), "BB"),
}
_WIDE_GAMUTS: dict[Any, Any] = {9: "rec2020", 12: "displayp3"}
_SRGB_GAMMA = 1 / 2.2
_SRGB_POINTS = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)  # white, red, green and blue


def codes_in_header(file: IO[bytes], file_format: str | None) -> dict[str, int]:
    """The first colour codes of an AVIF or a PNG, which Pillow does not report."""
    if file_format not in _CODES_IN_A_HEADER:
        return {}
    pattern, layout = _CODES_IN_A_HEADER[file_format]
    file.seek(0)
    found = pattern.search(file.read(2**16))
    codes = struct.unpack(layout, found[1]) if found else ()
    return dict(zip(("color_primaries", "transfer_characteristics"), codes, strict=False))


def high_range_of(image: Image.Image) -> tuple[int, int] | None:
    """The curve and the primaries of an HDR photo that no profile describes."""
    codes = image.info.get(CODES, {})
    if image.info.get("icc_profile") or codes.get("transfer_characteristics") not in (PQ, HLG):
        return None
    return codes["transfer_characteristics"], codes["color_primaries"]


def profile_of(image: Image.Image) -> bytes | None:
    """The ICC profile that a file holds, or that of the colour space which it only names."""
    if image.info.get("icc_profile") or high_range_of(image):
        return image.info.get("icc_profile")
    if not (description := _describe_space(image)):
        return None
    from imagecodecs import CmsError, cms_profile

    name, options = description
    try:
        return cms_profile(name, **options)
    except CmsError:  # viewers ignore primaries that span no space too
        return None


def _describe_space(image: Image.Image) -> tuple[Any, dict[str, Any]] | None:
    """Arguments for `cms_profile`, unless the space is sRGB."""
    info, is_colour = image.info, image.mode in ("P", "RGB", "RGBA")
    if codes := info.get(CODES):
        gamut = _WIDE_GAMUTS.get(codes["color_primaries"])
        return (gamut, {}) if gamut and is_colour else None
    if is_colour and _exif_names_adobe_rgb(image):
        return "adobergb", {}
    gamma, points = info.get("gamma") or _SRGB_GAMMA, info.get("chromaticity", ())
    points = points if len(points) == 8 and min(points) > 0 else _SRGB_POINTS
    if "srgb" in info or np.allclose((gamma, *points), (_SRGB_GAMMA, *_SRGB_POINTS), atol=0.01):
        return None
    options = {"whitepoint": points[:2], "gamma": 1 / gamma}
    return ("rgb", options | {"primaries": points[2:]}) if is_colour else ("gray", options)


def _exif_names_adobe_rgb(image: Image.Image) -> bool:
    """Cameras embed no profile. They call the space uncalibrated, and give DCF's option code."""
    tags = Image.Exif()
    try:
        tags.load(image.info.get("exif") or b"")
        is_uncalibrated = tags.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) == 0xFFFF
        return is_uncalibrated and tags.get_ifd(ExifTags.IFD.Interop).get(1) == "R03"
    except (KeyError, *DAMAGED_EXIF):
        return False


def convert_colours(image: Image.Image, source: bytes | None, target: bytes | None) -> Image.Image:
    """An image as RGB or RGBA in another profile; None is sRGB."""
    if source == target:
        return image
    from PIL import ImageCms

    old, new = (BytesIO(x) if x else ImageCms.createProfile("sRGB") for x in (source, target))
    try:
        mode = "RGBA" if image.mode == "RGBA" else "RGB"
        return ImageCms.profileToProfile(image, old, new, outputMode=mode) or image
    except ImageCms.PyCMSError:  # viewers ignore a damaged profile too
        return image


def without_profile(image: Image.Image) -> Image.Image:
    """The same colours in sRGB, for an output that cannot hold the image's profile."""
    if not (profile := image.info.get("icc_profile")):
        return image
    if image.mode == "LA":  # which ImageCms does not take
        plain = convert_colours(image.getchannel("L"), profile, None).convert("RGBA")
        plain.putalpha(image.getchannel("A"))
    else:
        plain = convert_colours(image, profile, None).copy()
    plain.info = {key: value for key, value in image.info.items() if key != "icc_profile"}
    return plain


def fit_for_rgb(image: Image.Image) -> Image.Image:
    """The image, converted if it has a grey profile, which no RGB picture can take."""
    return image if image.mode.startswith("RGB") else without_profile(image)
