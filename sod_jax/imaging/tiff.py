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
    is_plain = page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
    if np.max(page.bitspersample) <= 8 or not (is_plain or page.planarconfig == 2):
        return None
    if not is_plain or page.samplesperpixel > 4:
        raise ValueError("a TIFF of over 8 bits must be grey or RGB; convert it to one of them")
    orientation = int(page.tags.valueof("Orientation", 1))
    return DeepImage(
        (page.imagewidth, page.imagelength),
        lambda: _read_values(page),
        orientation if 1 <= orientation <= 8 else 1,
        page.iccprofile,
        "TIFF",
        to_dpi(*page.resolution, page.resolutionunit),
    )


def _read_values(page: "TiffPage") -> np.ndarray:
    """(H, W) or (H, W, channels), with black at zero and any alpha apart from the colours."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    values = page.asarray()
    if values.dtype.kind == "u" and page.bitspersample < 16:  # packed 10, 12 or 14 bits
        values = values / np.float32(2**page.bitspersample - 1)
    values = np.atleast_3d(np.moveaxis(values, 0, -1) if page.axes.startswith("S") else values)
    white = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
    has_extra = values.shape[2] in (2, 4)
    colours = values[..., :-1] if has_extra else values
    meaning = page.extrasamples[-1] if has_extra and page.extrasamples else None
    if meaning == EXTRASAMPLE.UNSPECIFIED:
        values = colours
    elif meaning == EXTRASAMPLE.ASSOCALPHA:
        alpha = values[..., -1] / np.float32(white)
        for channel in np.moveaxis(colours, -1, 0):
            channel[:] = np.minimum(channel / np.where(alpha > 0, alpha, 1), white)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        np.subtract(white, colours, out=colours)
    return values[..., 0] if values.shape[2] == 1 else values
