"""Photos as people really save them."""

import io
import itertools
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from imagecodecs import avif_encode
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms, ImageOps
from scipy import special

from sod_jax import SodError
from sod_jax.imaging.reading import read_geometry, read_photo
from sod_jax.imaging.resizing import resize_map, resize_photo
from sod_jax.models.network import resize_and_squash
from sod_jax.models.snapshots import snapshots
from sod_jax.models.streaming import Finding
from tests.helpers import EXAMPLES, save, sod

pillow_heif.register_heif_opener()
PHOTO = read_photo(EXAMPLES / "coffee.jpg").resize((96, 64))
GREY = np.asarray(PHOTO.convert("L"))


def seen(source):
    return resize_photo(read_photo(source), 32).astype(int)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def as_stored(image, orientation):
    """What a camera stores for an upright image, found with Pillow's own EXIF support."""
    image = image.copy()
    image.info["exif"] = exif({6: 8, 8: 6}.get(orientation, orientation)).tobytes()
    return Image.fromarray(np.asarray(ImageOps.exif_transpose(image)))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "avif", "heic"])
def test_orientations_come_out_upright(orientation, suffix):
    options = {} if suffix == "tiff" else {"quality": 95}
    tags = exif(orientation).tobytes()
    path = save(as_stored(PHOTO, orientation), f"x.{suffix}", exif=tags, **options)
    assert read_photo(path).size == read_geometry(path)[0] == PHOTO.size
    assert np.abs(seen(path) - seen(PHOTO)).mean() < 3
    with Image.open(path) as opened:
        assert_array_equal(seen(opened), seen(path))
    assert_array_equal(seen(read_photo(path)), seen(path))


@pytest.mark.parametrize(
    ("name", "mode", "kind"),
    [
        ("a.BMP", "RGB", "BMP"),
        ("really a png é 猫.jpg", "RGBA", "PNG"),
        ("a.tif", "CMYK", "TIFF"),
        ("no-extension", "RGB", "PNG"),
    ],
)
def test_lossless_forms_equal_the_clean_file(name, mode, kind):
    assert_array_equal(seen(save(PHOTO.convert(mode), name, format=kind)), seen(PHOTO))


def test_grey_palette_and_16_bit_forms():
    deep = GREY.astype(np.uint16) * 257
    palette = PHOTO.quantize(64)
    assert_array_equal(seen(save(palette, "p.png")), seen(palette.convert("RGB")))
    forms = [save(GREY, "l.png"), save(deep, "d.png"), save(deep.astype(">u2"), "d.tif")]
    for form in [*forms, save(np.float32(GREY / 255), "f.tif"), deep, GREY / 255, GREY * 1.0]:
        assert_array_equal(seen(form), seen(np.dstack([GREY] * 3)))
    assert seen(np.full((4, 4), 257 * 20, np.uint16)).max() == 20  # a dark photo stays dark


@pytest.mark.parametrize("dtype", ["uint16", "float16", "float32", "float64"])
@pytest.mark.parametrize("planar", [False, True])
def test_deep_tiffs_equal_the_clean_file(dtype, planar):
    stored = np.asarray(as_stored(PHOTO, 6))
    values = stored * np.uint16(257) if dtype == "uint16" else (stored / 255).astype(dtype)
    options = {"planarconfig": "separate"} if planar else {"compression": "lzw"}
    values = np.moveaxis(values, 2, 0) if planar else values
    tifffile.imwrite("x.tif", values, photometric="rgb", extratags=[(274, "H", 1, 6)], **options)
    assert read_geometry("x.tif")[0] == PHOTO.size
    assert_array_equal(read_photo("x.tif"), PHOTO)


@pytest.mark.parametrize("meaning", ["unspecified", "assocalpha", "unassalpha"])
@pytest.mark.parametrize("planar", [False, True])
def test_a_deep_tiffs_extra_channel_means_what_the_file_says(meaning, planar):
    colours, alpha = np.asarray(PHOTO), np.uint8(np.resize([51, 255, 102], (64, 96, 1)))
    stored = colours * (alpha / 255) if meaning == "assocalpha" else colours
    values = np.uint16(np.rint(np.dstack([stored, alpha]) * 257.0))
    layout = {"planarconfig": "separate"} if planar else {}
    values = np.moveaxis(values, -1, 0) if planar else values
    tifffile.imwrite("a.tif", values, photometric="rgb", extrasamples=[meaning], **layout)
    expected = colours if meaning == "unspecified" else np.dstack([colours, alpha])
    assert_array_equal(read_photo("a.tif"), expected)


@pytest.mark.parametrize(
    ("photometric", "extras", "kept"),
    [
        ("rgb", [0, 0], [0, 1, 2]),
        ("rgb", [0, 2], [0, 1, 2, 4]),
        ("minisblack", [2, 0], [0, 1]),
        ("minisblack", [0, 0], [0, 1, 2]),
    ],
)
def test_several_extra_channels(photometric, extras, kept):
    count = len(extras) + (3 if photometric == "rgb" else 1)
    values = np.random.default_rng(0).integers(0, 256, (20, 30, count), np.uint16)
    tifffile.imwrite("a.tif", values * 257, photometric=photometric, extrasamples=extras)
    assert_array_equal(read_photo("a.tif"), values[..., kept])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiff_whose_white_is_zero_is_no_negative(dtype):
    stored = (255 - GREY).astype(dtype) * (np.iinfo(dtype).max // 255)
    tifffile.imwrite("a.tif", stored, photometric="miniswhite")
    assert_array_equal(read_photo("a.tif"), GREY)


def test_floats_whose_white_is_zero_need_a_known_black():
    tifffile.imwrite("a.tif", np.float32(255 - GREY) / 255, photometric="miniswhite")
    assert_array_equal(read_photo("a.tif"), GREY)
    tifffile.imwrite("a.tif", np.float32(255 - GREY), photometric="miniswhite")
    with pytest.raises(SodError, match="white at zero"):
        read_photo("a.tif")


def test_a_raw_files_thumbnail_is_not_taken_for_its_photo():
    save(PHOTO, "photos/a.jpg")
    with tifffile.TiffWriter("photos/a.dng") as file:
        file.write(np.asarray(PHOTO)[::4, ::4], subfiletype=1, subifds=1)
        file.write(np.uint16(GREY), photometric="cfa")
    with pytest.raises(SodError, match="only a preview"):
        read_photo("photos/a.dng")
    assert "a.dng" in sod("predict", "photos", "--model=center", "--out=out")
    assert [path.name for path in Path("out").iterdir()] == ["a.png"]


def test_dpi_is_found_wherever_a_format_keeps_it():
    tags = Image.Exif()
    tags.update({0x011A: 300, 0x011B: 150, 0x0128: 2})
    for suffix in ("webp", "heic", "avif", "jpg"):
        save(PHOTO, f"a.{suffix}", exif=tags.tobytes())
    deep = np.uint16(GREY) * 257
    save(deep, "a.png", dpi=(300, 150))
    tifffile.imwrite("a.tif", deep, resolution=(300 / 2.54, 150 / 2.54), resolutionunit=3)
    for suffix in ("webp", "heic", "avif", "jpg", "png", "tif"):
        assert read_photo(f"a.{suffix}").info["dpi"] == pytest.approx((300, 150), abs=0.1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic", "avif"])
def test_dpi_turns_with_the_photo(suffix):
    tags = Image.Exif()
    tags.update({0x011A: 300, 0x011B: 150, 0x0128: 2, 0x0112: 6})
    photo = read_photo(save(PHOTO, f"a.{suffix}", exif=tags.tobytes()))
    assert photo.size == PHOTO.size[::-1]
    assert photo.info["dpi"] == pytest.approx((150, 300), abs=0.1)


@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_a_photo_that_names_display_p3_gets_its_profile(suffix):
    save(PHOTO, "a.heic", save_nclx_profile=True, color_primaries=12, transfer_characteristics=13)
    Path("a.avif").write_bytes(avif_encode(np.asarray(PHOTO), primaries=12, transfer=13))
    profile = io.BytesIO(read_photo(f"a.{suffix}").info["icc_profile"])
    red = ImageCms.getOpenProfile(profile).profile.red_colorant[0]
    assert red == pytest.approx((0.5151, 0.2412, -0.0011), abs=1e-3)  # Display P3's, under D50
    assert "icc_profile" not in read_photo(save(PHOTO, f"b.{suffix}")).info


def test_a_planar_8_bit_tiff_and_a_16_bit_png_equal_the_clean_file():
    planes = np.moveaxis(np.asarray(PHOTO), 2, 0)
    tifffile.imwrite("x.tif", planes, photometric="rgb", planarconfig="separate")
    cv2.imwrite("x.png", np.asarray(PHOTO)[..., ::-1] * np.uint16(257))
    for path in ("x.tif", "x.png"):
        assert_array_equal(read_photo(path), PHOTO)


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
@pytest.mark.parametrize("name", ["x.png", "x.tif"])
@pytest.mark.parametrize("colour", [False, True])
def test_unused_bits_are_refused_by_name(bits, name, colour):
    values = np.asarray(PHOTO if colour else ImageOps.autocontrast(PHOTO.convert("L")))
    cv2.imwrite(name, np.uint16(values) << (bits - 8))
    with pytest.raises(SodError, match=f"{name}.*only reach {255 << (bits - 8)} of 65535"):
        read_photo(name)


def test_an_hdr_photo_is_refused_by_name():
    tifffile.imwrite("x.tif", np.float32(PHOTO) / 60, photometric="rgb")
    with pytest.raises(SodError, match="HDR"):
        read_photo("x.tif")


def test_bytes_and_file_objects():
    path = save(PHOTO, "x.png")
    with path.open("rb") as file:
        for source in (path.read_bytes(), io.BytesIO(path.read_bytes()), file):
            assert_array_equal(read_photo(source), PHOTO)


def test_colours_under_transparency_do_not_count():
    first, second = (np.dstack([np.asarray(PHOTO), 255 * np.uint8(GREY > 90)]) for _ in range(2))
    second[GREY <= 90, :3] = 7
    assert_array_equal(seen(first), seen(second))
    assert seen(0 * first).min() == 255


def test_the_pixel_limit_is_enforced_from_the_header():
    content = bytearray(save(GREY, "x.png").read_bytes())
    for side in (9_200, 60_000):
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        Path("huge.png").write_bytes(content)
        with pytest.raises(SodError, match=r"huge\.png is over the limit of 80 megapixels"):
            read_photo("huge.png")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "avif", "heic"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_truncated_files_are_named(suffix, share):
    path = save(PHOTO, f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(SodError, match=f"cut.{suffix}"):
        read_photo(path)


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((3, 40, 40)),
        np.zeros((0, 4, 3), np.uint8),
        -np.ones((4, 4)),
        np.full((4, 4), np.nan),
    ],
)
def test_arrays_that_are_no_photo_are_refused(array):
    with pytest.raises(SodError, match="cannot read the image"):
        read_photo(array)


@given(*[st.integers(1, 70)] * 4, st.integers(0, 255))
def test_resizing_keeps_a_flat_image_flat(height, width, new_height, new_width, level):
    flat = np.full((height, width), level, np.uint8)
    assert_array_equal(
        resize_photo(read_photo(flat), new_width), np.full((new_width, new_width, 3), level)
    )
    resized = resize_map(np.float32(flat), (new_width, new_height))
    np.testing.assert_allclose(resized, np.full((new_height, new_width), level), atol=1e-3)


def test_shrinking_antialiases():
    stripes = np.tile(np.uint8([0, 0, 255]), (300, 100))
    assert np.abs(resize_photo(read_photo(stripes), 20).astype(int) - 85).max() < 8


@pytest.mark.parametrize("junk", [b"II*\0", b"not exif at all"])
def test_damaged_exif_does_not_spoil_a_photo(junk):
    assert_array_equal(seen(save(PHOTO, "x.png", exif=b"Exif\0\0" + junk)), seen(PHOTO))


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_damaged_byte_of_exif_does_not_get_a_photo_refused(kind):
    """The header has a DPI, since Pillow otherwise fails to open some such JPEGs."""
    tags, white = Image.Exif(), Image.new("RGB", (4, 4), "white")
    tags.update({0x011A: 300, 0x011B: 150, 0x0128: 2, 0x0112: 1})
    whole = tags.tobytes()
    for place, value in itertools.product(range(6, len(whole)), (0, 2, 7, 12, 255)):
        damaged = whole[:place] + bytes([value]) + whole[place + 1 :]
        white.save(file := io.BytesIO(), kind, exif=damaged, dpi=(72, 72))
        assert np.asarray(read_photo(file.getvalue())).min() > 250


def test_a_resolution_of_zero_down_leaves_the_one_across():
    tags = Image.Exif()
    tags.update({0x011A: 300, 0x011B: 0, 0x0128: 2})
    assert read_photo(save(PHOTO, "a.jpg", exif=tags.tobytes())).info["dpi"] == (300, 300)


@given(st.integers(1, 700), st.integers(1, 700))
def test_a_map_finished_in_bands_equals_the_whole(width, height):
    logits = np.random.default_rng(0).normal(0, 4, (9, 7)).astype(np.float32)
    expected = special.expit(resize_map(logits, (width, height)))
    found = Finding(resize_and_squash(Image.new("L", (width, height)), logits))
    np.testing.assert_allclose(found.saliency, expected, atol=2e-7)
    assert_array_equal(found.levels, np.rint(255 * found.saliency))


def test_a_buffer_that_was_just_written_is_read_from_its_start():
    buffer = io.BytesIO()
    PHOTO.save(buffer, "png")
    assert_array_equal(read_photo(buffer), PHOTO)
    assert_array_equal(read_photo(next(snapshots([buffer]))), PHOTO)


def test_floats_may_ring_below_zero_but_not_lie_there():
    sharp = np.float32(ImageOps.posterize(PHOTO, 2)) / 192
    ringing = cv2.resize(sharp, (150, 100), interpolation=cv2.INTER_CUBIC)
    assert ringing.min() < -0.05
    assert_array_equal(read_photo(ringing), read_photo(ringing.clip(0, 1)))
    with pytest.raises(SodError, match="must lie in"):
        read_photo(1.2 * sharp - 0.2)


@pytest.mark.parametrize("value", [None, 255, {"image": "cat.jpg"}])
def test_what_is_no_kind_of_image_is_a_type_error(value):
    with pytest.raises(TypeError, match="an image is a path"):
        read_photo(value)


def test_cmyk_with_transparency_is_refused_by_name():
    values = np.zeros((8, 8, 5), np.uint8)
    tifffile.imwrite("x.tif", values, photometric="separated", extrasamples=["unassalpha"])
    with pytest.raises(SodError, match="not CMYK"):
        read_photo("x.tif")
