"""A run finds out whether a second look suits its weights."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import sod_jax
from sod_jax.data.dataset import Dataset, Pair
from sod_jax.models.inference import Inference
from sod_jax.models.loading import load_weights
from sod_jax.models.network import resize_and_squash
from sod_jax.models.predictor import Predictor, Stages
from sod_jax.models.weights import encode_weights
from sod_jax.reporting.histories import read_log
from sod_jax.training.second_look import gain_on, pairs_to_try
from tests.helpers import save


def mark_what_is_bright(_, pixels):
    return (pixels[..., 0] - 127.5) / 16


def mark_its_upper_half(_, pixels):
    logits = mark_what_is_bright(_, pixels)
    above = jnp.cumsum((logits > 0).sum(2), axis=1)
    return jnp.where((above <= above[:, -1:] / 2)[..., None], logits, -8)


def gain_of(forward, mask_rows):
    photo, mask = np.zeros((2, 300, 400), np.uint8)
    photo[41:241, 151:222] = mask[mask_rows, 151:222] = 255
    pair = Pair("bar", save(photo, "bar.png"), save(mask, "mask.png"))
    stages = Stages(forward, resize_and_squash, 1, 32, looks_again=False)
    return gain_on(pair, Dataset("bars", "bars", [pair]), Predictor("toy", stages, Inference()))


def test_a_second_look_helps_with_a_whole_object_and_harms_with_a_part():
    assert gain_of(mark_what_is_bright, slice(41, 241)) > 0.005
    assert gain_of(mark_its_upper_half, slice(41, 141)) < -0.05


@pytest.mark.parametrize("count", [1, 16, 17, 31, 527])
def test_a_few_pairs_are_tried_from_all_over_the_set(count):
    tried = pairs_to_try(range(count))
    assert min(count, 9) <= len(tried) <= 16
    assert 0.9 * (count - 1) <= tried[-1] < count


def test_validation_records_the_gain(trained_run):
    logged = [
        x["validation/second_look_gain"] for x in read_log(trained_run) if "validation/mae" in x
    ]
    gains = [
        load_weights(trained_run / f"checkpoints/{step}").provenance["second_look_gain"]
        for step in (90, 120)
    ]
    assert gains == logged
    assert all(gains)


@pytest.mark.parametrize(("gain", "looks"), [(None, True), (-0.001, True), (-0.03, False)])
def test_weights_that_validated_worse_with_it_take_none(trained_run, tmp_path, gain, looks):
    scores = {} if gain is None else {"second_look_gain": gain}
    weights = replace(load_weights(trained_run), provenance=scores)
    (tmp_path / "mine.safetensors").write_bytes(encode_weights(weights))
    inference = sod_jax.load("mine.safetensors", quality="fine").inference
    assert (inference.second_look, inference.edges) == (looks, True)
