"""Tiles, the refiner, foreground colours, boxes and the second look."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage

import sod_jax
from sod_jax.data.composites.composing import Material
from sod_jax.data.composites.patches import draw_patches
from sod_jax.data.scenes import draw_scene
from sod_jax.matting import tiles
from sod_jax.matting.boxes import subject_box
from sod_jax.matting.colours import unmix_colours
from sod_jax.matting.edges import first_size, refine_edges, settle_doubts
from sod_jax.models.loading import load_weights
from sod_jax.models.refiners import BUNDLED_REFINER, bundled_refiner, checked_refiner
from sod_jax.models.second_look import LARGE_WEIGHT, WEIGHT, Look, look_again, plan_look
from sod_jax.reporting.histories import read_log
from tests.helpers import EXAMPLES, assert_same_weights, pixels, save, sod


def disc(height, width, radius, softness=1.0):
    rows, columns = np.indices((height, width))
    depth = radius - np.hypot(rows - height / 2, columns - width / 2)
    return np.float32((0.5 + depth / softness).clip(0, 1))


def mixed(alpha, front, back):
    return Image.fromarray(np.uint8(np.rint(back + alpha[..., None] * np.subtract(front, back))))


@given(st.integers(1, 3000))
def test_tiles_cover_an_axis_with_shares_that_add_up_to_one(length):
    total = np.zeros(length)
    for place, share in tiles.spans(length):
        assert len(share) == min(length, tiles.SIDE)
        assert type(place.start) is type(place.stop) is int  # as Pillow's `crop` needs
        total[place] += share
    assert_allclose(total, 1, atol=1e-5)


@given(st.integers(1, 330), st.integers(1, 330))
def test_tiling_a_function_of_single_pixels_changes_nothing(height, width):
    values = np.random.default_rng(0).integers(0, 256, (height, width, 4), np.uint8)
    shapes = set()

    def red(batch):
        shapes.add(batch.shape)
        return batch[..., 0] / 255

    photo, alpha = Image.fromarray(values[..., :3]), values[..., 3]
    changed = tiles.change_alpha(red, photo, alpha, tiles.find_tiles(alpha, lambda _: True))
    assert_array_equal(changed, values[..., 0])
    assert shapes == {(4, 128, 128, 4)}


def test_tiles_that_disagree_leave_no_seam():
    def flat_but_random(batch):
        return np.broadcast_to(batch[:, :1, :1, 0] / 255, batch.shape[:3])

    noise = np.random.default_rng(0).integers(0, 256, (400, 500, 3), np.uint8)
    alpha = np.full((400, 500), 100, np.uint8)
    every = tiles.find_tiles(alpha, np.any)
    changed = tiles.change_alpha(flat_but_random, Image.fromarray(noise), alpha, every).astype(int)
    assert np.ptp(changed) > 150
    assert max(np.abs(np.diff(changed, axis=axis)).max() for axis in (0, 1)) < 25


def test_only_tiles_near_the_outline_are_refined():
    seen = []

    def unchanged(batch):
        seen.append(len(batch))
        return batch[..., 3] / 255

    photo = Image.new("RGB", (3200, 2400))
    alpha = refine_edges(unchanged, photo, disc(300, 400, 100))
    assert np.abs(alpha / 255 - disc(2400, 3200, 800)).mean() < 0.003
    assert sum(seen) < 0.3 * len(tiles.find_tiles(alpha, lambda _: True))


def test_doubtful_islands_and_holes_are_settled_and_clear_ones_stay():
    row = np.uint8([[0, 150, 0, 90, 255, 120, 255, 30, 255, 90, 0, 220, 0]])
    assert settle_doubts(row).tolist() == [[0, 0, 0, 90, 255, 255, 255, 30, 255, 90, 0, 220, 0]]
    assert settle_doubts(row[:, :3]).tolist() == [[0, 150, 0]]  # a best guess is all there is


@pytest.mark.parametrize("seed", range(3))
def test_the_bundled_refiner_moves_a_coarse_edge_onto_the_true_one(seed):
    checked_refiner(load_weights(BUNDLED_REFINER), "")
    assert BUNDLED_REFINER.stat().st_size < 2e6
    truth = disc(900, 1200, 300)
    ground = ndimage.gaussian_filter(np.random.default_rng(seed).random((900, 1200, 3)), (3, 3, 0))
    photo = mixed(truth, (200, 120, 60), (20, 90, 50) + 700 * (ground - 0.45).clip(0, 0.15))
    width, height = first_size(photo.size, photo.size)
    too_wide = disc(height, width, 300 * width / 1200 + 2, softness=5)
    alpha = refine_edges(bundled_refiner(), photo, too_wide)
    error = np.abs(alpha / 255 - truth)
    assert error.sum() / (2 * np.pi * 300) < 0.4  # in pixels; it began at 6
    strays = error[np.abs(disc(900, 1200, 300, softness=12) - 0.5) == 0.5]
    assert strays.max() < 0.1
    assert (strays > 0.03).sum() < 20  # of a million
    assert ndimage.label(alpha > 8, np.ones((3, 3)))[1] == 1  # so no speck stands alone


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_no_background_colour_stays_at_the_edge(mode):
    alpha, front = disc(300, 300, 100, softness=12), (210, 60, 150)
    photo = mixed(alpha, front, (0, 255, 40)).convert(mode)
    before, levels = np.array(photo), np.uint8(np.rint(255 * alpha))
    unmix_colours(photo, levels)
    expected = np.array(Image.new("RGB", (1, 1), front).convert(mode), int)[0, 0]
    assert np.abs(before[alpha > 0.2] - expected).max() > 25
    assert np.abs(np.array(photo)[alpha > 0.2] - expected).max() <= 10
    assert_array_equal(np.array(photo)[100:200, 100:200], before[100:200, 100:200])


@given(st.integers(0, 900), st.integers(0, 1900), st.integers(40, 300), st.integers(40, 300))
def test_a_box_is_exact_and_ignores_stray_pixels(top, left, height, width):
    levels = np.zeros((1300, 2300), np.uint8)
    levels[top : top + height, left : left + width] = 255
    levels[top + height : top + height + 9, left] = 40  # a strand
    levels[-20:, -20:], levels[-1, 0] = 60, 12  # a faint stain, and a haze
    assert subject_box(levels) == (left, top, left + width, top + height + 9)


def test_a_box_ignores_a_speck_and_keeps_a_second_object():
    levels = np.zeros((400, 400), np.uint8)
    assert subject_box(levels + 100) is None
    levels[100:200, 100:200], levels[390, 390], levels[20:30, 50:60] = 255, 255, 255
    assert subject_box(levels) == (50, 20, 200, 200)


def test_a_large_subject_gets_a_second_look_only_in_a_detailed_photo():
    logits = np.full((100, 100), -9, np.float32)
    logits[10:85, 25:] = 9
    assert plan_look(logits, (1000, 1000)) == ((190, 40, 1000, 910), LARGE_WEIGHT)
    assert plan_look(logits, (400, 400)) is None
    assert plan_look(logits, (1000, 1000), only_if_small=True) is None


def test_the_second_look_takes_a_margin_and_lands_on_the_same_pixels():
    logits = np.full((100, 100), -9, np.float32)
    assert plan_look(logits, (6000, 600)) is None
    logits[20:70, 50:55] = 9
    assert plan_look(logits, (6000, 600)) == ((2940, 60, 3360, 480), WEIGHT)

    ramp = np.add.outer(np.arange(100), np.arange(150)).astype(np.uint8)
    first = np.zeros(ramp.shape, np.float32)
    second = look_again(np.float32, Image.fromarray(ramp), first, Look((0, 20, 50, 80), WEIGHT))
    assert_allclose(second[30:70, :40], WEIGHT * ramp[30:70, :40], rtol=1e-5)
    assert not second[:20].any()
    assert second[20].max() < 0.15 * ramp[20, :50].max()


def test_generated_patches_are_seeded_and_their_coarse_maps_are_nearly_right():
    material = Material(*draw_scene(1), draw_scene(2)[0])
    first, second = (draw_patches(np.random.default_rng(3), material, None, 64, 40) for _ in "ab")
    assert_array_equal(first, second)
    alpha, coarse = first[..., 3] / 255, first[..., 5] / 255
    assert 0.01 < np.abs(alpha - coarse).mean() < 0.1
    assert ((alpha > 0.05) & (alpha < 0.95)).mean((1, 2)).max() > 0.15  # some have hair


REFINER = ["--config=refiner", "--data=scenes:40", "--set=teacher=center", "--set=model.size=32"]


@pytest.mark.slow
def test_a_refiner_trains_resumes_exports_and_is_used():
    settings = ["--set=steps=300", "--set=validation={fraction: 0.2, every: 100}"]
    sod("train", *REFINER, *settings, "--out=run")
    log = [x for x in read_log(Path("run")) if "l1" in x]
    assert log[-1]["l1"] < 0.7 * log[0]["l1"]
    Path("run/checkpoints/300").rename("last")
    sod("train", *REFINER, *settings, "--out=run")
    assert_same_weights("run", "last")

    sod("export", "run", "mine.safetensors")
    photo = save(draw_scene(5)[0], "x.png")
    common = ("predict", photo, "--model=hpca", "--quality=fine")
    sod(*common, "--out=a.png")
    bundled = pixels("a.png")
    assert "wrote" in sod(*common, "--out=a.png", "--refiner=mine.safetensors")
    assert (pixels("a.png") != bundled).any()


def test_a_refiner_that_is_given_is_used_or_named_as_unused():
    assert sod_jax.load("hpca", refiner=BUNDLED_REFINER).inference.edges
    output = sod(
        "predict",
        EXAMPLES,
        "--model=center",
        "--out=out",
        "--quality=plain",
        "--refiner",
        BUNDLED_REFINER,
    )
    assert "uses no refiner" in output


def test_refiners_and_models_are_not_mistaken_for_each_other():
    with pytest.raises(sod_jax.SodError, match="give it as --refiner"):
        sod_jax.load(BUNDLED_REFINER)
    with pytest.raises(sod_jax.SodError, match="is no edge refiner"):
        sod_jax.load("hpca", refiner="default")
    assert "does not go with scales" in sod("train", *REFINER, "--set=scales=1,2", code=1)
    assert "go together" in sod("train", "--config=smoke", "--set=loss=matting", code=1)
    assert "is an edge" in sod("train", "--config=smoke", f"--init={BUNDLED_REFINER}", code=1)
    assert "is no edge" in sod("train", *REFINER, "--init=default", code=1)
    assert "export it as .safetensors" in sod("export", BUNDLED_REFINER, "a.onnx", code=1)
