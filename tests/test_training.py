"""The real loop."""

import json
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import sod_jax
from gcpa_jax import Backbone, ConvBN, GCPANet
from sod_jax import SodError
from sod_jax.config import SHIPPED
from sod_jax.data.scenes import draw_scene
from sod_jax.models.loading import load_weights
from sod_jax.training.feeding import batch_positions
from tests.helpers import (
    EXAMPLES,
    SHARED,
    finish,
    quick_arguments,
    quick_config,
    random_variables,
    save,
    sod,
    start_python,
    write_dataset,
)


def read_log(run):
    return [json.loads(line) for line in Path(run, "log.jsonl").read_text().splitlines()]


def s_measures(models, data):
    return [result.scores["s_measure"] for result in sod_jax.evaluate(models, data)]


def test_it_learns(trained_run):
    trained, blind = s_measures([trained_run, "center"], "scenes:30")
    assert trained > max(0.74, blind + 0.17)  # seeds, and CPUs, give 0.76 to 0.83


def test_what_a_run_records(trained_run):
    log = read_log(trained_run)
    losses = [row["loss"] for row in log if "loss" in row]
    assert losses[-1] < 0.7 * losses[0]
    scores = {row["step"]: row["validation/s_measure"] for row in log if "loss" not in row}
    assert list(scores) == [60, 120]
    assert load_weights(trained_run / "best").provenance["step"] == max(scores, key=scores.get)
    results = json.loads((trained_run / "results.json").read_text())
    assert (results["training_pairs"], results["validation_pairs"], results["weights"]) == (
        86,
        10,
        "final",
    )
    assert len(list(trained_run.glob("samples/*.png"))) == 2
    assert b"validation/mae" in next(trained_run.glob("tensorboard/events*")).read_bytes()
    assert "already finished" in sod(
        "train", "--config", trained_run / "config.yaml", "--out", trained_run
    )


def test_validation_on_a_second_set_is_the_evaluation_of_the_saved_weights():
    run = sod_jax.train(quick_config("validation.data=scenes:5"))
    results = json.loads((run / "results.json").read_text())
    assert (run, results["training_pairs"]) == (Path("runs/smoke"), 96)
    assert results["validation"]["s_measure"] == s_measures(run, "scenes:5")[0]


@given(st.integers(1, 30), st.integers(1, 40), st.integers(0, 99))
def test_each_epoch_shows_each_pair_once(count, batch_size, seed):
    order = [x for step in range(count) for x in batch_positions(step, batch_size, count, seed)]
    assert (np.sort(np.reshape(order, (batch_size, count))) == np.arange(count)).all()


def test_cheap_mistakes_come_before_any_work():
    assert "--data" in sod("train", "--config=paper", code=1)
    assert "unknown key epoch" in sod("train", "--config=paper", "--set=epoch=3", code=1)
    assert "is not a folder" in sod("train", "--config=paper", "--data=absent", code=1)
    assert "model.backbone to resnet50" in sod(
        "train", "--config=paper", "--data=scenes:4", "--init=default", code=1
    )
    output = finish(start_python("-m", "sod_jax", *quick_arguments(), devices=3), code=1)
    assert output == "Error: batch_size 8 must be a multiple of the 3 devices\n"
    assert not Path("runs").exists()


def test_a_folder_that_is_no_run_is_left_alone():
    Path("config.yaml").write_text("mine")
    assert "not a run" in sod(*quick_arguments(), "--out=.", code=1)
    assert Path("config.yaml").read_text() == "mine"


def write_shifted_task(folder, count, seed):
    """The same scenes, but the ground counts as the object."""
    for index in range(count):
        photo, mask = draw_scene(seed, index)
        save(photo, f"{folder}/images/{index}.png")
        save(mask.point(lambda level: 255 - level), f"{folder}/masks/{index}.png")
    return folder


@pytest.mark.slow
def test_fine_tuning_on_twenty_pairs_beats_its_start_on_a_shifted_task(trained_run):
    data, held_out = write_shifted_task("mine", 20, 1), write_shifted_task("held-out", 10, 2)
    sod("export", trained_run, "start.safetensors")
    sod(
        "train",
        "--config=finetune",
        "--data",
        data,
        "--init=start.safetensors",
        "--set=optimizer.rate=1e-2",
    )
    tuned, start = load_weights("runs/finetune"), load_weights(trained_run)
    assert tuned.model == start.model
    jax.tree.map(
        np.testing.assert_array_equal,
        tuned.variables["batch_stats"],
        start.variables["batch_stats"],
    )
    after, before = s_measures(["runs/finetune", trained_run], held_out)
    assert after > before + 0.3


class PlainBackbone(Backbone):
    @nn.compact
    def __call__(self, x):
        return [x := ConvBN(8, stride=2)(x) for _ in range(4)]


def test_variants_train_restore_and_cannot_change_unnoticed():
    network = GCPANet(PlainBackbone(), 4, refinement=None, head_attention=None, context_flow=None)
    shapes = jax.eval_shape(PlainBackbone().init, jax.random.key(0), np.zeros((1, 8, 8, 3), "f"))
    given = random_variables(shapes)
    config = quick_config("steps=2", "optimizer.backbone_rate=0", "validation.fraction=0")

    def train(power=2, gate=lambda x: x, network=network, start=given):
        def loss(logits, masks):
            return jnp.mean((jax.nn.sigmoid(gate(logits)) - masks) ** power)

        return sod_jax.train(config, network=network, loss=loss, backbone_variables=start)

    run = train()
    assert train() == run
    jax.tree.map(
        np.testing.assert_array_equal,
        load_weights(run).variables["params"]["backbone"],
        given["params"],
    )
    for change, message in (
        ({"power": 4}, "loss code was"),
        ({"gate": jax.lax.stop_gradient}, "loss code was"),
        ({"network": network.clone(width=5)}, "network code was"),
        ({"start": random_variables(shapes, 1)}, "initial weights was"),
    ):
        with pytest.raises(SodError, match=message):
            train(**change)
    with pytest.raises(SodError, match=r"variant GCPANet\(backbone=PlainBackbone\)"):
        sod_jax.load(run)
    with pytest.raises(SodError, match="has shape"):
        sod_jax.load(run, network=network.clone(width=5))
    with pytest.raises(SodError, match="no best weights"):
        sod_jax.load(run / "best", network=network)
    assert sod_jax.load(run, network=network).predict(Image.new("RGB", (9, 5))).shape == (5, 9)


@pytest.mark.slow
def test_the_variant_example():
    assert len((EXAMPLES / "variant.py").read_text().splitlines()) < 40
    trained = float(finish(start_python(EXAMPLES / "variant.py")).split()[-1])
    assert trained > s_measures("center", "scenes:50")[0] + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("ablation-*")))
def test_each_ablation_trains(name):
    small = ["model.backbone=tiny", "model.width=8", "model.size=36", "pretrained=null"]
    config = sod_jax.load_config(name, [*small, "batch_size=8", "steps=80"])
    log = read_log(sod_jax.train(config, data=write_dataset("set", 16)))
    assert log[-1]["loss"] < 0.5 * log[0]["loss"]


@pytest.mark.slow
@pytest.mark.skipif(not SHARED.exists(), reason="needs samples of DUTS-TR and ECSSD")
def test_a_short_run_on_real_photos_beats_the_centre_baseline():
    small = [
        "model.backbone=resnet18",
        "model.width=32",
        "model.size=128",
        "batch_size=8",
        "epochs=4",
    ]
    arguments = [
        "--config=fast",
        "--data",
        SHARED / "data/DUTS-TR-sample",
        *(f"--set={x}" for x in small),
    ]
    finish(start_python("-m", "sod_jax", "train", *arguments))
    trained, blind = s_measures(["runs/fast", "center"], SHARED / "data/ECSSD-sample")
    assert trained > blind + 0.1
