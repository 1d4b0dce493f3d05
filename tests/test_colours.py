"""A photo looks the same after reading and writing, however its file names its colours."""

import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from imagecodecs import avif_encode, cms_profile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageCms

import sod_jax
from sod_jax.imaging.high_range import HLG, PQ, to_high_range
from sod_jax.imaging.reading import read_photo
from sod_jax.outputs.pictures import for_gif
from tests.helpers import save, sod
from tests.test_images import PHOTO

SRGB = ImageCms.createProfile("sRGB")
ADOBE_POINTS = (31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000)
SRGB_POINTS = (31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
ADOBE_GREEN, P3_GREEN = (0.2053, 0.6257, 0.0609), (0.2920, 0.6922, 0.0419)  # as XYZ under D50


def png_with(values, **chunks):
    """BGR or grey, of 8 or 16 bits."""
    content = cv2.imencode(".png", values)[1].tobytes()
    for name, data in chunks.items():
        chunk = name.encode() + data
        framed = struct.pack(">I", len(data)) + chunk + struct.pack(">I", zlib.crc32(chunk))
        content = content[:33] + framed + content[33:]
    return content


def numbers(*values):
    return struct.pack(f">{len(values)}I", *values)


def green_of(source):
    profile = io.BytesIO(read_photo(source).info["icc_profile"])
    return ImageCms.getOpenProfile(profile).profile.green_colorant[0]


@pytest.mark.parametrize("one", [np.uint8(1), np.uint16(257)])
def test_a_png_keeps_the_gamut_that_it_names(one):
    values = np.asarray(PHOTO) * one
    assert_allclose(green_of(png_with(values, cICP=bytes([12, 13, 0, 1]))), P3_GREEN, atol=1e-3)
    assert_allclose(green_of(png_with(values, cHRM=numbers(*ADOBE_POINTS))), ADOBE_GREEN, atol=1e-3)
    for usual in (
        {"gAMA": numbers(45455), "cHRM": numbers(*SRGB_POINTS)},
        {"gAMA": numbers(100000), "sRGB": b"\0"},
        {"cHRM": numbers(*[30000] * 8)},
        {"gAMA": numbers(0), "cHRM": numbers(*[0] * 8)},
    ):
        assert "icc_profile" not in read_photo(png_with(values, **usual)).info


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3)])
def test_a_linear_png_stays_as_bright(shape):
    photo = read_photo(png_with(np.full(shape, 55, np.uint8), gAMA=numbers(100000)))
    profile = io.BytesIO(photo.info["icc_profile"])
    shown = ImageCms.profileToProfile(photo, profile, SRGB, outputMode="RGB")
    assert_allclose(shown, 128, atol=1)  # which is 21.6% of white's light


@pytest.mark.parametrize(("space", "option"), [(0xFFFF, "R03"), (1, "R98"), (0xFFFF, "R98")])
def test_a_camera_names_adobe_rgb_in_exif_alone(space, option):
    tags = Image.Exif()
    tags[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: space, ExifTags.IFD.Interop: {1: option}}
    path = save(PHOTO, "_DSC0001.jpg", exif=tags.tobytes())
    if option == "R03":
        assert_allclose(green_of(path), ADOBE_GREEN, atol=1e-3)
    else:
        assert "icc_profile" not in read_photo(path).info


@pytest.mark.parametrize("suffix", ["heic", "avif", "png"])
@pytest.mark.parametrize("curve", [PQ, HLG])
def test_an_hdr_photo_reads_as_srgb(curve, suffix):
    coded = to_high_range(PHOTO, curve)
    codes = {"color_primaries": 9, "transfer_characteristics": curve}
    save(coded, "a.heic", quality=-1, chroma=444, save_nclx_profile=True, **codes)
    Path("a.avif").write_bytes(avif_encode(np.asarray(coded), primaries=9, transfer=curve))
    deep = np.asarray(coded)[..., ::-1] * np.uint16(257)
    Path("a.png").write_bytes(png_with(deep, cICP=bytes([9, curve, 0, 1])))
    photo = read_photo(f"a.{suffix}")
    assert np.abs(np.float32(photo) - np.float32(PHOTO)).mean() < 2.5
    assert "icc_profile" not in photo.info


def test_hdr_highlights_stay_apart_and_alpha_stays():
    # PQ has 100 cd/m² at 51%, paper white at 58% and 1,000 cd/m² at 75%.
    values = np.uint8([[[level] * 3 + [90] for level in (0, 130, 148, 192)]])
    photo = np.asarray(read_photo(png_with(values, cICP=bytes([9, PQ, 0, 1]))))
    assert_allclose(photo[0, :, 0], [0, 187, 248, 255], atol=2)
    assert_array_equal(photo[..., 3], 90)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_gif_is_converted_since_it_holds_no_profile(mode):
    picture = Image.new(mode, (8, 8), (55, 55, 55))
    picture.info["icc_profile"] = cms_profile("linearrgb")
    assert_allclose(for_gif(picture).convert("RGB"), 128, atol=1)


@pytest.mark.parametrize("options", [["--format=cutout"], ["--background=128,128,128"]])
@pytest.mark.parametrize("suffix", ["png", "webp", "gif"])
def test_a_grey_photo_stays_as_bright_in_any_output(options, suffix):
    save(np.full((40, 40), 55, np.uint8), "a.png", icc_profile=cms_profile("gray", gamma=1.0))
    sod("predict", "a.png", "--model=center", "--quality=plain", f"--out=b.{suffix}", *options)
    with Image.open(f"b.{suffix}") as image:
        if profile := image.info.get("icc_profile"):
            grey = image.convert("L")
            image = ImageCms.profileToProfile(grey, io.BytesIO(profile), SRGB, outputMode="RGB")
        assert_allclose(image.convert("RGB").getpixel((20, 20)), 128, atol=2)


def test_a_grey_animation_stays_as_bright_in_webp():
    first, second = (Image.new("L", (40, 40), level) for level in (55, 56))
    linear = cms_profile("gray", gamma=1.0)
    save(first, "a.png", append_images=[second], duration=100, icc_profile=linear)
    sod("predict", "a.png", "--model=center", "--quality=plain", "--format=cutout", "--out=b.webp")
    with Image.open("b.webp") as image:
        assert_allclose(image.convert("RGB").getpixel((20, 20)), 128, atol=3)


def test_an_animation_is_converted_for_a_video():
    av = pytest.importorskip("av")
    first, second = (Image.new("RGB", (64, 64), (x, x, x)) for x in (55, 56))
    save(first, "a.png", append_images=[second], duration=100, icc_profile=cms_profile("linearrgb"))
    options = ("--model=center", "--quality=plain", "--background=128,128,128")
    sod("predict", "a.png", "--out=b.mp4", *options)
    with av.open("b.mp4") as video:
        assert_allclose(next(video.decode()).to_ndarray(format="rgb24"), 128, atol=4)


def test_a_cutout_holds_no_exif_data():
    tags = Image.Exif()
    tags[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    cutout = sod_jax.load("center", quality="plain").cutout(save(PHOTO, "a.jpg", exif=tags))
    assert (type(cutout), dict(cutout.getexif())) == (Image.Image, {})
    assert not Image.open(save(cutout, "b.heic")).getexif()
