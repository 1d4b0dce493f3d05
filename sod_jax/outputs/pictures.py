"""A finished picture as the content of a stamped file."""

from io import BytesIO
from typing import Any

from PIL import ExifTags, Image

from sod_jax.errors import SodError
from sod_jax.imaging.colour_spaces import fit_for_rgb, without_profile
from sod_jax.outputs.file_types import FileType
from sod_jax.outputs.stamps import Stamp, blank_seal, save_png, sealed

QUALITY = 92  # of a photo's colours in JPEG and WebP; alpha and maps lose nothing in WebP


def encode_picture(image: Image.Image, file_type: FileType, stamp: Stamp, *, exact: bool) -> bytes:
    """With the colour profile and the DPI that the image has. `exact` asks for no loss."""
    require_fit(image.size, file_type)
    file = BytesIO()
    if file_type.name == "png":
        save_png(file, image, stamp)
        return file.getvalue()
    image = fit_for(image, file_type)
    options = pillow_options(image, file_type, stamp, exact=exact)
    image.save(file, file_type.name, **options)
    return sealed(file.getvalue())


def require_fit(size: tuple[int, int], file_type: FileType) -> None:
    if max(size) > file_type.longest_side:
        raise SodError(
            f"{file_type.name} holds at most {file_type.longest_side} pixels a side, "
            f"not {max(size)}; write png"
        )


def pillow_options(
    image: Image.Image, file_type: FileType, stamp: Stamp, *, exact: bool
) -> dict[str, Any]:
    """For `Image.save` as JPEG, WebP or GIF, with a blank seal."""
    if file_type.name == "gif":
        return {"comment": blank_seal(stamp)}
    options: dict[str, Any] = {
        "xmp": f'<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="{blank_seal(stamp)}"/>'.encode()
    }
    dpi, profile = image.info.get("dpi"), image.info.get("icc_profile")
    if file_type.name == "jpeg":
        options |= {"quality": 100 if exact else QUALITY, "subsampling": 0, "icc_profile": profile}
        return options | ({"dpi": dpi} if dpi else {})
    if dpi:  # WebP has no other place for it
        tags = ExifTags.Base
        options["exif"] = Image.Exif()
        options["exif"].update({tags.XResolution: dpi[0], tags.YResolution: dpi[1]})
        options["exif"][tags.ResolutionUnit] = 2
    options["icc_profile"] = profile if image.mode.startswith("RGB") else None  # it has no grey
    return options | {"lossless": exact, "quality": 25 if exact else QUALITY, "method": 2}


def fit_for(image: Image.Image, file_type: FileType) -> Image.Image:
    """The image, converted where the type cannot hold its profile or its alpha."""
    if file_type.name == "gif":
        return for_gif(image)
    return fit_for_rgb(image) if file_type.name == "webp" else image


def for_gif(image: Image.Image) -> Image.Image:
    """In sRGB, with GIF's one bit of alpha set at a half. Pillow would keep every faint pixel."""
    image = without_profile(image)
    if not image.has_transparency_data:
        return image
    paletted = image.convert("RGB").quantize(255, Image.Quantize.FASTOCTREE)
    paletted.putpalette([*(paletted.getpalette() or ()), *[0] * 768][:768])
    paletted.paste(255, mask=image.getchannel("A").point(lambda level: 255 * (level < 128)))
    paletted.info = {"transparency": 255}
    return paletted
