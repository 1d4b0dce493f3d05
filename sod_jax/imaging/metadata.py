"""A photo's resolution, wherever its format keeps it."""

import struct

from PIL import ExifTags, Image

DAMAGED_EXIF = (IndexError, TypeError, ValueError, SyntaxError, struct.error)  # as Pillow raises it

_UNITS_IN_AN_INCH = {2: 1, 3: 2.54}  # by TIFF's codes for inches and centimetres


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
