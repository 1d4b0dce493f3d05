"""Sets of masks that each read well, but together show that they mean something else."""

import cv2
import numpy as np
import pytest

import sod_jax
from sod_jax.imaging.reading import read_photo
from tests.helpers import EXAMPLES, quick_arguments, save, sod

ROWS, COLUMNS = np.indices((120, 160))
DISCS = [np.hypot(COLUMNS - 60 - 8 * i, ROWS - 60) < 30 + i for i in range(6)]
PHOTO = read_photo(EXAMPLES / "cat.jpg").resize((160, 120))


def outline(disc):
    return (cv2.dilate(np.uint8(disc), np.ones((5, 5), np.uint8)) > 0) & ~disc


def write(masks, suffix="png"):
    for index, (mask, disc) in enumerate(zip(masks, DISCS, strict=True)):
        save(PHOTO.rotate(3 * index), f"set/images/{index}.jpg")
        save(np.uint8(mask), f"set/masks/{index}.{suffix}")
        save(disc, f"perfect/{index}.png")


def error_of_perfect_maps(foreground=None):
    return sod_jax.evaluate(data="set", maps="perfect", foreground=foreground)[0].scores["mae"]


def assert_all_three_refuse(message, *options):
    for command in (
        ("check", "set"),
        ("evaluate", "--maps=perfect", "--data=set"),
        (*quick_arguments(), "--data=set"),
    ):
        assert message in sod(*command, *options, code=1)


@pytest.mark.parametrize(
    ("paint", "right", "other_way"),
    [
        (lambda disc: disc + 255 * outline(disc), "1", "bright"),
        (lambda disc: disc + 255 * outline(disc) * (disc is DISCS[2]), "1", "bright"),
        (lambda disc: 15 * disc + 255 * outline(disc), "15", "bright"),
        (lambda disc: 90 * disc + 255 * outline(disc), "90", "bright"),
        (lambda disc: 255 * ~disc, "dark", "bright"),
        (lambda disc: np.maximum(PHOTO.convert("L"), 1) * disc, "any", "bright"),
    ],
)
def test_an_ambiguous_set_asks_and_either_answer_settles_it(paint, right, other_way):
    write(map(paint, DISCS))
    assert_all_three_refuse(f"--foreground {right} ")
    assert error_of_perfect_maps(right) == 0
    assert error_of_perfect_maps(other_way) > 0.01


@pytest.mark.parametrize(
    "paint",
    [
        lambda disc: np.where(disc, 1, 2 + outline(disc)),
        lambda disc: np.where(disc[..., None], (253, 231, 36), (68, 1, 84)),
        lambda disc: np.where(disc[..., None], (0, 0, 0), (255, 255, 255)),
    ],
)
def test_any_is_refused_where_the_background_is_not_zero(paint):
    write(map(paint, DISCS))
    assert_all_three_refuse("background is not 0 or black", "--foreground=any")


def test_a_set_with_no_foreground_is_an_error():
    write(0 * np.array(DISCS))
    assert_all_three_refuse("no mask of set has any foreground")


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_graded_benchmark_reads_above_128_and_names_what_it_drops(suffix):
    corner = (ROWS < 24) & (COLUMNS < 24)
    masks = [
        np.maximum(223 * disc, level * corner)
        for disc, level in zip(DISCS, (32, 64, 96, 127), strict=False)
    ]
    write([*masks, 64 * DISCS[4], np.full((120, 160), 255)], suffix)
    output = sod("evaluate", "--maps=perfect", "--data=set")
    assert "4 mask(s) lose a flat region" in output
    assert "1 mask(s) have nothing above half" in output
    errors = sod_jax.evaluate(data="set", maps="perfect")[0].per_image["mae"]
    np.testing.assert_allclose(
        errors, [0, 0, 0, 0, DISCS[4].mean(), 1 - DISCS[5].mean()], atol=1e-4
    )


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_soft_edges_and_compression_are_no_remark(suffix):
    write([cv2.GaussianBlur(255 * np.uint8(disc), (0, 0), 1) for disc in DISCS], suffix)
    assert "mask(s)" not in sod("evaluate", "--maps=perfect", "--data=set")


@pytest.mark.parametrize("form", ["16-bit", "JPEG", "resized", "some have class 2"])
def test_class_numbers_in_other_forms(form):
    masks = [np.uint8(disc + 255 * outline(disc)) for disc in DISCS]
    if form == "resized":
        masks = [cv2.GaussianBlur(mask, (0, 0), 0.5) for mask in masks]
    if form == "some have class 2":
        masks = [disc * (1 + (index < 2)) for index, disc in enumerate(DISCS)]
    write(masks, "jpg" if form == "JPEG" else "png")
    for index, disc in enumerate(DISCS if form == "16-bit" else ()):
        save(np.uint16(disc + 65535 * outline(disc)), f"set/masks/{index}.png")
    assert_all_three_refuse("class numbers")


def test_another_sets_labels_do_not_select_the_fringe_of_soft_masks():
    write([cv2.GaussianBlur(np.uint8(disc) * 255, (0, 0), 1.5) for disc in DISCS])
    with pytest.raises(sod_jax.SodError, match="only catch their edge"):
        error_of_perfect_maps("1,8,15")
    assert error_of_perfect_maps("255") < 0.1
    write([outline(disc) + 255 * disc for disc in DISCS])  # a thin class, beside an area to ignore
    assert error_of_perfect_maps("1") > 0.1
