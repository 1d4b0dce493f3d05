"""The check on empty scenes: its two rules, and their fit."""

import numpy as np
import pytest
from PIL import Image

import sod_jax
from benchmarks import empty_scenes
from sod_jax.models.emptiness import MEASURES, EmptyCheck, Rule, join_looks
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

    check = empty_scenes.fit_check(draw(1), draw(0))
    wanted = empty_scenes.SUSPECTED, empty_scenes.CONFIRMED
    assert shares(draw(1)) == pytest.approx(wanted, abs=0.025)
    # The first look alone, three deviations apart, would lose 1.3% at that share.
    assert shares(draw(0))[1] < 0.006
