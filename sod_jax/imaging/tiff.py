"""The TIFF files that Pillow cannot open, or would misread."""

from typing import IO, TYPE_CHECKING

import numpy as np

from sod_jax.imaging.depth import DeepImage
from sod_jax.imaging.metadata import to_dpi

if TYPE_CHECKING:
    from tifffile import TiffPage

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_deep_tiff(file: IO[bytes]) -> DeepImage | None:
    """A grey or RGB TIFF of over 8 bits, planar or not. Any other is for Pillow, and gives None."""
    from tifffile import PHOTOMETRIC, TiffFile

    pages = TiffFile(file).pages
    page = pages.first
    if page.is_reduced and (page.subifds or pages.is_multipage):
        raise ValueError("its first picture is only a preview, as in RAW files; export the photo")
    if page.photometric == PHOTOMETRIC.SEPARATED and any(page.extrasamples):
        raise ValueError("a TIFF with transparency must be grey or RGB, not CMYK; convert it")
    is_plain = page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
    if np.max(page.bitspersample) <= 8 or not (is_plain or page.planarconfig == 2):
        return None
    if not is_plain or page.samplesperpixel > (8 if page.photometric == PHOTOMETRIC.RGB else 4):
        raise ValueError("a TIFF of over 8 bits must be grey or RGB; convert it to one of them")
    orientation = int(page.tags.valueof("Orientation", 1))
    return DeepImage(
        (page.imagewidth, page.imagelength),
        lambda: _read_values(page),
        orientation if 1 <= orientation <= 8 else 1,
        "TIFF",
        {"icc_profile": page.iccprofile, "dpi": to_dpi(*page.resolution, page.resolutionunit)},
    )


def _read_values(page: "TiffPage") -> np.ndarray:
    """(H, W) or (H, W, channels), with black at zero and any alpha apart from the colours."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    values = page.asarray()
    if values.dtype.kind == "u" and page.bitspersample < 16:  # packed 10, 12 or 14 bits
        values = values / np.float32(2**page.bitspersample - 1)
    values = np.atleast_3d(np.moveaxis(values, 0, -1) if page.axes.startswith("S") else values)
    white = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
    meanings = [None] * (values.shape[2] - len(page.extrasamples)) + list(page.extrasamples)
    # GDAL saves deep RGB as grey with two unspecified channels.
    is_rgb = page.photometric == PHOTOMETRIC.RGB or meanings[1:3] == [EXTRASAMPLE.UNSPECIFIED] * 2
    colours = values[..., : 3 if is_rgb else 1]
    extras = range(colours.shape[2], values.shape[2])
    alpha = next((x for x in extras if meanings[x] != EXTRASAMPLE.UNSPECIFIED), None)
    if alpha and meanings[alpha] == EXTRASAMPLE.ASSOCALPHA:
        opacity = np.where(values[..., alpha] > 0, values[..., alpha] / np.float32(white), 1)
        for channel in np.moveaxis(colours, -1, 0):
            channel[:] = np.minimum(channel / opacity, white)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        if colours.max() > white:
            raise ValueError("floats with white at zero must lie in 0..1")
        np.subtract(white, colours, out=colours)
    if alpha:
        return np.dstack([colours, values[..., alpha]])
    return colours if is_rgb else colours[..., 0]
