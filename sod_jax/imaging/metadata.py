"""A photo's resolution and colour profile, wherever its format keeps them."""

import re
import struct
from typing import IO, Any

from PIL import ExifTags, Image

DAMAGED_EXIF = (IndexError, TypeError, ValueError, SyntaxError, struct.error)  # as Pillow raises it

_UNITS_IN_AN_INCH = {2: 1, 3: 2.54}  # by TIFF's codes for inches and centimetres
_WIDE_GAMUTS: dict[int, Any] = {9: "rec2020", 12: "displayp3"}  # by the codes of ITU-T H.273
_HIGH_RANGE_CURVES = (16, 18)  # PQ and HLG, which those profiles do not describe


def to_dpi(across: float, down: float, unit: int) -> tuple[float, float] | None:
    """A resolution as TIFF and EXIF state it, if it has a unit."""
    scale = _UNITS_IN_AN_INCH.get(unit)
    return (float(across) * scale, float(down) * scale) if scale else None


def dpi_of(image: Image.Image) -> tuple[float, float] | None:
    """Pillow's own finding, or else that of the EXIF tags."""
    found, tagged = image.info.get("dpi"), _dpi_in_exif(image)
    if not (found and tagged):
        return found or tagged
    across, down = tagged
    # From a JPEG's EXIF, Pillow takes the resolution across for both directions.
    return tagged if found == (across, across) and down > 1 else found


def _dpi_in_exif(image: Image.Image) -> tuple[float, float] | None:
    tags, names = Image.Exif(), ExifTags.Base
    try:
        # Not `getexif`, which would leave the old orientation on a photo that is already upright.
        tags.load(image.info.get("exif") or b"")
        unit = tags.get(names.ResolutionUnit, 2)
        return to_dpi(tags[names.XResolution], tags[names.YResolution], unit)
    except (KeyError, *DAMAGED_EXIF):
        return None


def colour_space_in_avif(file: IO[bytes]) -> dict[str, int]:
    """The codes in the header's first colour box, which Pillow does not report."""
    file.seek(0)
    box = re.search(rb"colrnclx(.{4})", file.read(2**16), re.DOTALL)
    codes = struct.unpack(">HH", box[1]) if box else ()
    return dict(zip(("color_primaries", "transfer_characteristics"), codes, strict=False))


def profile_of(image: Image.Image) -> bytes | None:
    """The ICC profile that a file holds, or that of the colour space which it only names."""
    named = image.info.get("nclx_profile", {})
    gamut = _WIDE_GAMUTS.get(named.get("color_primaries"))
    is_described = gamut and named["transfer_characteristics"] not in _HIGH_RANGE_CURVES
    if image.info.get("icc_profile") or not is_described or image.mode not in ("RGB", "RGBA"):
        return image.info.get("icc_profile")
    from imagecodecs import cms_profile

    return cms_profile(gamut)
