"""Motion, and maps that are steadied by their neighbours."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy import ndimage

import sod_jax
from sod_jax.matting.motion import SIDE, find_motion
from sod_jax.models.steadying import Sketched, settle
from tests.test_predict import PHOTO


def ground(seed):
    noise = np.random.default_rng(seed).normal(size=(SIDE, SIDE, 3))
    rough = sum(x * ndimage.gaussian_filter(noise, (x, x, 0), mode="wrap") for x in (2, 6))
    return np.uint8((128 + 110 * rough).clip(0, 255))


def scene(left, seed=0):
    """A patterned square at `left`, and its logits."""
    photo, logits = ground(seed), np.full((SIDE, SIDE), -6, np.float32)
    photo[40:80, left : left + 40] = ground(seed + 100)[:40, :40] // 2 + np.uint8([120, 0, 0])
    logits[40:80, left : left + 40] = 6
    return photo, logits


def settled(scenes, verdicts=None):
    frames = [
        Sketched(None, PHOTO, logits, verdict, photo, logits)
        for (photo, logits), verdict in zip(scenes, verdicts or [False] * len(scenes), strict=True)
    ]
    _, logits, are_empty = zip(*settle(frames), strict=True)
    return np.array(logits), list(are_empty)


@pytest.mark.parametrize("shift", [(0, 0), (1.5, -0.5), (-7, 11)])
def test_motion_is_found_to_a_fraction_of_a_pixel(shift):
    moved = ndimage.shift(ground(0), (*shift, 0), mode="grid-wrap")
    shifts, _ = find_motion(ground(0), moved)
    assert np.median(np.abs(shifts - np.reshape(shift, (2, 1, 1)))) < 0.35


@pytest.mark.parametrize("speed", [0, 2, 7])
def test_a_dropout_and_a_flash_vanish_and_nothing_trails(speed):
    scenes = [scene(4 + speed * index) for index in range(12)]
    truths = np.array([logits > 0 for _, logits in scenes])
    scenes[5][1][:] = -6
    scenes[8][1][100:, :30] = 6
    wrong = ((settled(scenes)[0] > 0) != truths).sum((1, 2))
    assert wrong[5] < 0.25 * 1600
    assert np.delete(wrong, 5).max() < 0.06 * 1600


def test_nothing_bleeds_across_a_cut():
    scenes = [scene(10)] * 8 + [scene(70, seed=1)] * 2 + [scene(10, seed=2)] * 8
    assert_allclose(settled(scenes)[0], [logits for _, logits in scenes], atol=0.5)


def test_the_check_on_empty_scenes_does_not_blink():
    def decide(pattern, scenes=None):
        verdicts = [mark == "e" for mark in pattern]
        decided = settled(scenes or [scene(10)] * len(pattern), verdicts)[1]
        return "".join("e" if x else "-" for x in decided)

    assert decide("ee----eeeeeeee-e-e-----e") == "-" * 24
    assert decide("-eeeee--eeeeeeeee---ee--") == "e" * 24
    assert decide("-" * 6 + "e" * 15 + "-" * 8) == "-" * 6 + "e" * 15 + "-" * 8
    assert decide("---ee---", [scene(10)] * 3 + [scene(10, 1)] * 2 + [scene(10)] * 3) == "---ee---"


def test_frames_that_do_not_change_get_the_photos_own_map():
    model, photo = sod_jax.load("hpca"), Image.fromarray(scene(30)[0])
    maps = list(model.predict_frames([photo] * 3 + [photo.resize((50, 60))]))
    assert [x.shape for x in maps] == [(SIDE, SIDE)] * 3 + [(60, 50)]
    assert np.abs(maps[1] - model.predict(photo)).mean() < 0.01
