"""Masks as annotation tools export them."""

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from sod_jax import SodError
from sod_jax.imaging.masks import ASSUMED_UPRIGHT, RESCALED, read_mask
from tests.helpers import save
from tests.test_images import PHOTO, as_stored, exif

INSIDE = np.zeros((64, 96), bool)
INSIDE[8:32, 16:56] = True
CLEAN = np.uint8(INSIDE) * 255
CLASSES = np.uint8(INSIDE) + np.uint8(INSIDE & (np.arange(96) > 30))


def painted(inside, outside):
    return np.uint8(np.where(INSIDE[..., None], inside, outside))


def indexed(values, palette):
    image = Image.fromarray(values)
    image.putpalette(palette)
    return image


FORMS = {
    "0/255": CLEAN,
    "0/1": np.uint8(INSIDE),
    "1-bit": INSIDE,
    "16-bit": np.uint16(INSIDE) * 65535,
    "16-bit 0/255": np.uint16(CLEAN),
    "16-bit 0/1": np.uint16(INSIDE),
    "RGB": painted([255] * 3, [0] * 3),
    "RGB 0/1": painted([1] * 3, [0] * 3),
    "red 0/1": painted([1, 0, 0], [0] * 3),
    "opaque RGBA": painted([255] * 4, [0, 0, 0, 255]),
    "one colour": painted([0, 0, 128], [0] * 3),
    "palette": indexed(np.uint8(INSIDE), [0, 0, 0, 128, 0, 0, 0, 128, 0]),
    "palette, white first": indexed(np.uint8(~INSIDE), [255, 255, 255, 0, 0, 0]),
    "alpha": painted([0, 0, 0, 255], [0] * 4),
    "white on transparent black": painted([255] * 4, [0] * 4),
    "grey and alpha": painted([0, 255], [0, 0]),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_equal_the_clean_mask(form):
    assert_array_equal(read_mask(save(FORMS[form], "mask.png")).values, CLEAN)


def test_soft_edges_stay_soft_on_any_scale():
    ramp = np.tile(np.arange(256, dtype=np.uint8), (4, 1))
    for form in (ramp, np.uint16(ramp) * 257, np.float32(ramp / 255), np.dstack([ramp * 0, ramp])):
        assert_array_equal(read_mask(save(form, "mask.tif")).values, ramp)


@pytest.mark.parametrize("suffix", ["jpg", "webp"])
def test_lossy_masks(suffix):
    assert_array_equal(read_mask(save(FORMS["RGB"], f"mask.{suffix}")).foreground, INSIDE)


def test_nothing_is_inverted_by_guessing():
    assert_array_equal(read_mask(save(255 - CLEAN, "mask.png")).foreground, ~INSIDE)


def test_several_colours_ask_for_labels():
    image = indexed(CLASSES, [0, 0, 0, 128, 0, 0, 0, 128, 0])
    palette, rgb, grey = (
        save(image, "p.png"),
        save(image.convert("RGB"), "c.png"),
        save(CLASSES, "g.png"),
    )
    for path in (palette, rgb):
        with pytest.raises(SodError, match=rf"{path}.*#008000, #800000.*--foreground"):
            read_mask(path)
        assert_array_equal(read_mask(path, labels="#008000").foreground, CLASSES == 2)
        assert_array_equal(read_mask(path, labels="any").foreground, INSIDE)
    for path in (palette, grey):
        assert_array_equal(read_mask(path, labels="2").foreground, CLASSES == 2)
        assert_array_equal(read_mask(path, labels="1, 2").foreground, INSIDE)
    with pytest.raises(SodError, match="colours, not numbers"):
        read_mask(rgb, labels="2")


def test_a_faint_mask_is_empty():
    mask = read_mask(save(np.uint8(INSIDE) * 128, "mask.png"))
    assert not mask.foreground.any()
    assert not mask.target.any()


@pytest.mark.parametrize("orientation", range(2, 9))
def test_masks_line_up_with_rotated_photos(orientation):
    photo = save(as_stored(PHOTO, orientation), "photo.jpg", exif=exif(orientation))
    stored = as_stored(Image.fromarray(CLEAN), orientation)
    forms = [save(CLEAN, "upright.png"), save(stored, "tagged.png", exif=exif(orientation))]
    forms += [save(stored, "stored.png")] if orientation > 4 else []
    for path in forms:
        mask = read_mask(path, photo=photo)
        assert_array_equal(mask.values, CLEAN)
        assert (ASSUMED_UPRIGHT in mask.notes) == (orientation <= 4 and path.stem == "upright")


def test_another_shape_is_reported():
    photo = save(PHOTO, "photo.jpg")
    assert read_mask(save(CLEAN[::2, ::2], "half.png"), photo=photo).notes == (RESCALED,)
    with pytest.raises(
        SodError, match=r"turned\.png is 64x96, another shape than its photo's 96x64"
    ):
        read_mask(save(CLEAN.T, "turned.png"), photo=photo)


def test_alpha_by_name_spans_its_own_range():
    overlay = np.dstack([np.asarray(PHOTO), np.uint8(INSIDE) * 100])
    assert_array_equal(read_mask(save(overlay, "mask.png"), labels="alpha").values, CLEAN)


@pytest.mark.parametrize("peak", [1, 255, 65535])
@pytest.mark.parametrize("name", ["mask.png", "mask.tif"])
@pytest.mark.parametrize("channels", [(1, 1, 1), (0, 0, 1), (1, 1, 1, 1)])
def test_16_bit_colour_masks(peak, name, channels):
    cv2.imwrite(name, INSIDE[..., None] * np.uint16(channels) * np.uint16(peak))
    assert_array_equal(read_mask(name).values, CLEAN)


@pytest.mark.parametrize("dtype", ["float64", "float16", "int64", "uint32", "int16"])
def test_tiff_masks_of_any_type(dtype):
    tifffile.imwrite("mask.tif", INSIDE.astype(dtype))
    assert_array_equal(read_mask("mask.tif").values, CLEAN)


@pytest.mark.parametrize("colour", [(255, 0, 0), (0, 128, 0), (0, 0, 255), (250, 200, 30)])
def test_one_colour_with_soft_edges_or_as_jpeg(colour):
    disc = np.hypot(*(np.indices((120, 160)) - 61)) < 37
    soft = cv2.GaussianBlur(np.float32(disc), (0, 0), 1)
    path = save(np.uint8(np.rint(soft[..., None] * colour)), "soft.png")
    np.testing.assert_allclose(read_mask(path).values, 255 * soft, atol=2)
    path = save(np.uint8(disc[..., None] * colour), "lossy.jpg")
    assert (read_mask(path).foreground != disc).mean() < 0.005


@pytest.mark.parametrize("second", [(0, 255, 0), (128, 0, 0)])
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_second_colour_is_never_taken_for_a_soft_edge(second, suffix):
    colours = np.uint8([(0, 0, 0), (255, 0, 0), second])[CLASSES.repeat(2, 0).repeat(2, 1)]
    with pytest.raises(SodError, match="several colours"):
        read_mask(save(colours, f"mask.{suffix}"))


def test_a_grey_cut_out_is_ambiguous():
    path = save(np.dstack([np.asarray(PHOTO.convert("L")), CLEAN]), "mask.png")
    with pytest.raises(SodError, match=r"--foreground alpha.*--foreground bright"):
        read_mask(path)
    assert_array_equal(read_mask(path, labels="alpha").values, CLEAN)
    assert 0 < read_mask(path, labels="bright").foreground.sum() < INSIDE.sum()


def test_dark_inverts_soft_values_and_ink_on_white():
    ramp = np.tile(np.arange(256, dtype=np.uint8), (4, 1))
    assert_array_equal(read_mask(save(ramp, "ramp.png"), labels="dark").values, 255 - ramp)
    ink = save(painted([255, 0, 0], [255] * 3), "ink.png")
    assert_array_equal(read_mask(ink, labels="dark").values, CLEAN)
