"""The check on empty scenes: its two rules, and their fit."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sod_jax
from benchmarks import empty_scenes
from sod_jax.models.emptiness import MEASURES, EmptyCheck, Rule, gather_clues, join_looks
from sod_jax.models.weights import read_weights
from tests.helpers import EXAMPLES
from tests.test_cutouts import texture


@pytest.fixture(scope="module")
def model():
    return sod_jax.load()


def is_empty(model, photo):
    return model.is_empty(photo, *model.answer(model.prepare(photo)[None]))


def far_cup(model):
    scene = Image.fromarray(texture()).resize((1200, 900))
    cup = model.cutout(EXAMPLES / "coffee.jpg", crop=True).resize((70, 56))
    scene.paste(cup, (800, 500), cup)
    return scene


@pytest.mark.parametrize("quality", ["plain", "fast"])
def test_a_texture_is_empty_until_a_small_object_lies_on_it(model, quality):
    assert is_empty(model.at(quality), Image.fromarray(texture()))
    assert is_empty(model.at(quality), Image.new("RGB", (500, 400), "white"))
    assert not is_empty(model.at(quality), far_cup(model))


@pytest.mark.parametrize("box", [(300, 200, 600, 400), (400, 0, 600, 250)])
def test_a_subject_that_reaches_in_from_the_frame_is_kept(model, box):
    scene, cup = Image.new("RGB", (600, 400), "silver"), model.cutout(EXAMPLES / "coffee.jpg")
    scene.paste(cup.resize(scene.size), mask=cup.resize(scene.size))
    assert not is_empty(model, scene.crop(box))


@pytest.mark.slow
def test_an_export_keeps_the_check_at_its_own_size(model):
    sod_jax.export("default", "same.safetensors", int8=True, size=384)
    sod_jax.export("same.safetensors", "small.safetensors", int8=True, size=192)
    exported = sod_jax.load("same.safetensors")
    assert exported.stages.empty_check == model.stages.empty_check
    assert not np.asarray(exported.cutout(texture()))[..., 3].any()
    assert read_weights(Path("small.safetensors")).empty_check is None


def test_the_clues_describe_a_map_and_its_features():
    logits, top = np.full((1, 32, 32), -30.0), np.zeros((1, 32, 32, 2))
    logits[0, :, :8], top[0, :, :8] = 30, (2, 4)  # the left quarter
    clues = np.asarray(gather_clues(logits, [3 * top, top]))[0]
    assert len(clues) == MEASURES + 2
    share, offset, _, *borders = clues[6:13]
    assert (share, offset, *borders) == pytest.approx((0.25, 24 / 31, 0, 0.25, 0.25, 1), abs=1e-4)
    within, without, overall, distance = np.exp(clues[19:23]) - 1e-2
    assert (within, without, overall, distance) == pytest.approx((0, 0, 30 / 16, 10), abs=1e-3)
    assert (clues[18], *clues[MEASURES:]) == pytest.approx((90, 0.5, 1), abs=1e-3)


def test_both_rules_must_hold_and_only_a_small_subject_is_seen_closer(model):
    width, other = len(model.stages.empty_check.confirms.weights), model.at("plain")
    if_seen_closer = Rule((0,) * (width - 1) + (1,), 0.5)
    for threshold, expected in ((-1, [True, False]), (1, [False, False])):
        check = EmptyCheck(Rule((0,) * MEASURES, threshold), if_seen_closer)
        other.stages = model.stages._replace(empty_check=check)
        photos = far_cup(model), Image.open(EXAMPLES / "astronaut.jpg")
        assert [is_empty(other, photo) for photo in photos] == expected


def test_a_fitted_check_takes_its_share_of_new_scenes_and_gains_from_the_closer_look():
    random = np.random.default_rng(0)

    def draw(shift):
        first, closer = random.normal(size=(2, 3000, MEASURES + 2))
        first[:, 0] += 3 * shift
        closer[:, 1] += 3 * shift
        seen = [x if index % 10 else None for index, x in enumerate(closer)]
        return np.array(list(map(join_looks, first, seen)))

    def shares(looks):
        suspected = check.suspects(looks[:, :MEASURES])
        return suspected.mean(), (suspected & check.confirms(looks)).mean()

    check = empty_scenes.fit_check(draw(1), draw(0), draw(0.5)[:300])
    suspected, confirmed = shares(draw(1))
    assert suspected == pytest.approx(empty_scenes.SUSPECTED, abs=0.025)
    assert shares(draw(0))[1] == pytest.approx(empty_scenes.LOST, abs=0.004)
    # The first look alone, three deviations apart, would take 66% at that loss.
    assert confirmed > 0.8
