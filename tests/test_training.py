"""The real loop."""

import json
import shutil
import statistics
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sod_jax
from gcpa_jax import DINOv2, GCPANet
from gcpa_jax.step import StepOptions
from sod_jax import SodError
from sod_jax.config import SHIPPED
from sod_jax.data.scenes import draw_scene
from sod_jax.imaging.resizing import resize_map
from sod_jax.models.loading import load_weights
from sod_jax.models.variants import Variant
from sod_jax.reporting.histories import read_log
from sod_jax.training import logs, stepping, validation
from sod_jax.training.feeding import batch_positions, open_sources, prepare_data
from sod_jax.training.folder import Progress
from sod_jax.training.frozen import FrozenFeatures
from sod_jax.training.recipes import build_recipe, step_options
from sod_jax.training.starting import StartingPoint
from tests.helpers import (
    EXAMPLES,
    assert_same_weights,
    finish,
    pixels,
    quick_arguments,
    quick_config,
    save,
    sod,
    start_python,
    write_dataset,
    write_variant,
)


def s_measures(models, data):
    return [result.scores["s_measure"] for result in sod_jax.evaluate(models, data)]


def test_it_learns(trained_run):
    trained, blind = s_measures([trained_run, "center"], "scenes:30")
    assert trained > max(0.74, blind + 0.17)  # seeds, and CPUs, give 0.76 to 0.83


@pytest.mark.slow
def test_every_step_updates_the_state_in_place(monkeypatch):
    def address(state):
        return [x.unsafe_buffer_pointer() for x in jax.tree.leaves(state.variables["params"])]

    def watched(step):
        def run(state, examples):
            before = address(state)
            state, measurements = step(state, examples)
            in_place.append(before == address(jax.block_until_ready(state)))
            return state, measurements

        return run

    in_place, compiled = [], stepping._in_little_memory
    monkeypatch.setattr(stepping, "_in_little_memory", lambda step: watched(compiled(step)))
    sod_jax.train(quick_config("steps=4", "checkpoint_every=2"), out="run")
    assert in_place == [True] * 4


@pytest.mark.parametrize(("sending", "computing"), [(2, 1), (0, 2)])
def test_the_logged_speed_is_the_slower_of_host_and_device(sending, computing, monkeypatch):
    clock = SimpleNamespace(now=0, device_free=0)

    class Loss:
        def __init__(self):
            clock.now += sending
            clock.device_free = self.ready = max(clock.now, clock.device_free) + computing

        def __float__(self):
            clock.now = max(clock.now, self.ready)
            return 1.0

    for module in (logs, stepping):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    with closing(logs.RunLog(Path(), done=0, steps=16, step_size=10, rates=None)) as log:
        stepping.run_steps(
            quick_config("log_every=1", "checkpoint_every=8"),
            [lambda state, _: (state, {"loss": Loss()})],
            SimpleNamespace(step=0),
            range(16),
            16,
            saver=Mock(),
            validate=None,
            log=log,
        )
    speeds = [row["images_per_second"] for row in read_log(Path())]
    assert max(speeds) == statistics.median(speeds) == 5


def test_what_a_run_records(trained_run):
    log = read_log(trained_run)
    losses = [row["loss"] for row in log if "loss" in row]
    assert losses[-1] < 0.7 * losses[0]
    middle = next(row for row in log if row["step"] == 60)
    assert middle["loss"] == pytest.approx(middle["bce"] + middle["iou"])
    assert middle["learning_rate"] == pytest.approx(0.01 * 61 / 115)
    assert middle["gradient_norm"] > 0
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


@pytest.mark.slow
def test_validation_on_a_second_set_is_the_evaluation_of_the_saved_weights():
    run = sod_jax.train(quick_config("validation.data=scenes:5"))
    results = json.loads((run / "results.json").read_text())
    assert (run, results["training_pairs"]) == (Path("runs/smoke"), 96)
    assert results["validation"]["s_measure"] == pytest.approx(
        s_measures(run, "scenes:5")[0], abs=1e-12
    )


@given(st.integers(1, 30), st.integers(1, 40), st.integers(0, 99))
def test_each_epoch_shows_each_pair_once(count, batch_size, seed):
    order = [x for step in range(count) for x in batch_positions(step, batch_size, count, seed)]
    assert (np.sort(np.reshape(order, (batch_size, count))) == np.arange(count)).all()


def test_the_order_changes_with_the_epoch_and_the_seed():
    orders = [batch_positions(step, 20, 20, seed) for step, seed in ((0, 0), (1, 0), (0, 1))]
    assert len({*map(tuple, orders), tuple(range(20))}) == 4


def train_small(*overrides, out="run", **arguments):
    config = quick_config("steps=6", "data=scenes:20", *overrides)
    return sod_jax.train(config, out=out, variant=write_variant(), **arguments)


@pytest.mark.slow
def test_the_seed_sets_the_first_weights_and_the_augmentation():
    def head(run):
        return load_weights(run).variables["params"]["head"]["filters"]

    one = ("data=scenes:1", "validation.fraction=0")  # so that no order can matter
    first, second = (train_small(*one, f"seed={x}", out=f"fresh{x}") for x in (0, 1))
    assert np.abs(head(first) - head(second)).max() > 0.2
    runs = [train_small(*one, f"seed={x}", init=first, out=f"tuned{x}") for x in (0, 1)]
    assert 0 < np.abs(head(runs[0]) - head(runs[1])).max() < 0.1


def test_best_is_the_best_and_not_the_latest(monkeypatch):
    scores = iter([0.5, 0.9, 0.7])
    monkeypatch.setattr(validation.Validator, "__call__", lambda *_: {"s_measure": next(scores)})
    run = train_small("validation.every=2")
    assert [load_weights(x).provenance["step"] for x in (run / "best", run)] == [4, 6]
    assert_same_weights(run / "best", run / "checkpoints/4")


@pytest.mark.slow
def test_each_scale_compiles_once_and_the_largest_has_real_detail():
    traced = []

    def objective(logits, batch):
        traced.append(batch.masks.shape)
        detail = jnp.abs(jnp.diff(batch.images, axis=2)).mean()
        return logits.mean(), {"side": jnp.float32(batch.masks.shape[1]), "detail": detail}

    for index in range(2):
        save(np.tile(np.uint8([0, 255]), (64, 32)), f"set/images/{index}.png")
        save(np.eye(64, dtype=bool), f"set/masks/{index}.png")
    settings = ("scales=1,1.5,2", "augmentation=none", "log_every=1", "batch_size=4")
    log = [
        row
        for row in read_log(train_small(*settings, data="set", objective=objective))
        if "side" in row
    ]
    assert sorted(shape[1] for shape in traced if shape[0] == 4) == [32, 48, 64]
    assert sorted(row["side"] for row in log) == [32, 32, 48, 48, 64, 64]
    assert max(row["detail"] for row in log) == pytest.approx(255 / 57.6, rel=0.01)


@pytest.mark.slow
def test_averaged_weights_are_what_validates_and_loads():
    steps = [f"checkpoints/{step}" for step in (1, 2)]
    averaged = train_small("steps=2", "optimizer.ema=0.5", "validation.data=scenes:3")
    plain = train_small("steps=2", "checkpoint_every=1", "validation.data=scenes:3", out="plain")
    first, second = (load_weights(plain / x).variables for x in steps)
    expected = jax.tree.map(lambda a, b: (a + 2 * b) / 3, first, second)
    jax.tree.map(
        partial(np.testing.assert_allclose, atol=1e-6), load_weights(averaged).variables, expected
    )
    [result] = sod_jax.evaluate(averaged, "scenes:3", variant="small.py")
    assert result.scores["mae"] == pytest.approx(result.provenance["validation"]["mae"], abs=1e-9)


@pytest.mark.slow
def test_a_random_backbone_learns_at_the_full_rate_and_a_given_one_at_its_own():
    def filters(run):
        return load_weights(run).variables["params"]["backbone"]["ConvBN_0"]["filters"]

    frozen = ("optimizer.backbone_rate=0", "checkpoint_every=3")
    run = train_small(*frozen)
    assert np.abs(filters(run) - filters(run / "checkpoints/3")).max() > 1e-3
    np.testing.assert_array_equal(
        filters(train_small(*frozen, init=run, out="tuned")), filters(run)
    )


def test_a_teacher_labels_photos_and_is_blended_into_masks():
    write_dataset("set", 2)
    save(draw_scene(5)[0], "set/more/x.png")
    config = quick_config(
        "data=set",
        "teacher=center",
        "teacher_weight=0.25",
        "unlabelled=set",
        "validation.fraction=0",
    )
    teacher = sod_jax.load("center")
    data = prepare_data(config, open_sources(config), 32, teacher)
    masks = data.read(config, 0, np.arange(3)).pixels[..., 3]
    assert len(data.examples) == 3
    taught = [
        resize_map(255 * teacher.predict(x), (32, 32))
        for x in ("set/images/0.jpg", "set/more/x.png")
    ]
    own = resize_map(pixels("set/masks/0.png"), (32, 32))
    np.testing.assert_allclose(masks[0], 0.75 * own + 0.25 * taught[0], atol=1.5)
    np.testing.assert_allclose(masks[2], taught[1], atol=1.5)


def test_masks_outputs_and_copies_of_the_data_are_no_unlabelled_photos():
    write_dataset("set", 2)
    write_dataset("pool/other", 1, seed=8)
    shutil.copy("set/images/1.jpg", "pool/copy.jpg")
    for seed, name in enumerate(("a.png", "a_mask.png", "face_mask.png", "masks/venice.png")):
        save(draw_scene(seed + 20)[0], f"pool/{name}")
    for seed, name in enumerate(("b.jpg", "b.png", "c.jpg", "masks/c.png")):
        save(draw_scene(seed + 30)[0], f"pool/{name}")
    sod("predict", "pool/a.png", "--model=center", "--out=pool/maps")
    with pytest.raises(SodError, match="found no photos"):
        open_sources(quick_config("data=set", "teacher=center", "unlabelled=pool/maps"))
    config = quick_config("data=set", "teacher=center", "unlabelled=pool")
    found = {x.relative_to("pool").as_posix() for x in open_sources(config).unlabelled}
    assert found == {
        "a.png",
        "b.jpg",
        "c.jpg",
        "face_mask.png",
        "masks/venice.png",
        "other/images/0.jpg",
    }


@pytest.mark.slow
def test_a_frozen_encoder_gives_the_step_that_running_it_would():
    start = train_small(out="start")
    still = ("augmentation=none", "freeze_batch_norm=true", "optimizer.name=sgd")
    frozen = train_small(*still, "freeze_encoder=true", init=start, out="frozen")
    assert_same_weights(frozen, train_small(*still, "optimizer.backbone_rate=0", init=start), 1e-4)
    before, after = (
        load_weights(x).variables["params"]["head"]["filters"] for x in (start, frozen)
    )
    assert np.abs(before - after).max() > 2e-3
    with pytest.raises(SodError, match="needs a trained `backbone`"):
        train_small("freeze_encoder=true", out="random")


def test_a_frozen_encoders_features_are_mirrored_with_the_photo():
    config = quick_config("data=scenes:6", "validation.fraction=0")
    data = prepare_data(config, open_sources(config), 32, None)

    class Red(nn.Module):
        def __call__(self, images):
            return [images[..., :1]]

    options = StepOptions(lambda x: x.astype(np.float32))
    features = FrozenFeatures(config, data, Red(), {"params": {"backbone": {}}}, options)
    examples = features.read(0, np.arange(6))
    np.testing.assert_array_equal(examples.features[0], examples.pixels[..., :1])
    unchanged = (examples.pixels == data.read(config, 0, np.arange(6)).pixels).all((1, 2, 3))
    assert 0 < unchanged.sum() < 6


def test_settings_reach_the_recipe():
    settings = ("rotation=30", "augmentation=none", "recompute=true", "optimizer.name=sgd")
    rates = ("rate=1", "backbone_rate=0.5", "layer_decay=0.5", "schedule=constant", "momentum=0")
    config = quick_config(*settings, *(f"optimizer.{x}" for x in rates), "optimizer.weight_decay=0")
    params = {"backbone": {"encoder": {"block11": 1.0, "block9": 1.0}}, "head3": 1.0}
    network = GCPANet(DINOv2())
    start = StartingPoint(network, config.model, {"params": params}, {"params": params}, {})
    recipe = build_recipe(config, start, Variant(), 2)
    state = recipe.optimizer.init(params)
    for _ in range(2):
        updates, state = recipe.optimizer.update(params, state, params)
    assert updates == {"backbone": {"encoder": {"block11": -0.5, "block9": -0.125}}, "head3": -1}
    assert step_options(config, config.model).recompute
    line = np.float32(np.eye(9))[..., None]
    assert np.abs(recipe.augment(jax.random.key(0), line) - line).max() > 0.1


def test_each_step_augments_anew_and_duration_and_hardware_add_up(monkeypatch):
    def objective(logits, batch):
        return logits.mean(), {"brightness": batch.images.mean()}

    settings = ("data=scenes:1", "validation.fraction=0", "log_every=1", "checkpoint_every=3")
    run = train_small(*settings, objective=objective)
    assert len({row["brightness"] for row in read_log(run)}) == 6
    shutil.rmtree(run / "checkpoints/6")
    first = load_weights(run).provenance["hardware"]
    monkeypatch.setattr(Progress, "seconds", 1000)
    monkeypatch.setattr("sod_jax.training.saving.describe_hardware", lambda: "1 x another card")
    train_small(*settings, objective=objective)
    provenance = load_weights(run).provenance
    assert 1000 <= provenance["training_seconds"] < 1600
    assert provenance["hardware"] == f"{first} and 1 x another card"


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
        "--set=model.size=48",
        "--foreground=bright",
    )
    tuned, start = load_weights("runs/finetune"), load_weights(trained_run)
    assert tuned.model == start.model.resized(48)
    jax.tree.map(
        np.testing.assert_array_equal,
        tuned.variables["batch_stats"],
        start.variables["batch_stats"],
    )
    results = sod_jax.evaluate(["runs/finetune", trained_run], held_out, foreground="bright")
    after, before = (result.scores["s_measure"] for result in results)
    assert after > before + 0.3


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("ablation-*")))
def test_each_ablation_trains(name):
    small = ["model.backbone=tiny", "model.width=8", "model.size=36", "pretrained=null"]
    config = sod_jax.load_config(name, [*small, "batch_size=8", "steps=160"])
    log = read_log(sod_jax.train(config, data=write_dataset("set", 16)))
    assert log[-1]["loss"] < 0.5 * log[0]["loss"]


@pytest.mark.slow
def test_the_bundled_model_fine_tunes_at_another_size():
    config = sod_jax.load_config(
        "finetune-frozen", ["model.size=96", "steps=2", "optimizer.rate=1e-6"]
    )
    tuned = sod_jax.load(sod_jax.train(config, data=write_dataset("set")))
    assert tuned.inference.size == 96
    expected = sod_jax.load("default", size=96).predict(EXAMPLES / "cat.jpg")
    np.testing.assert_allclose(tuned.predict(EXAMPLES / "cat.jpg"), expected, atol=0.02)


@pytest.mark.slow
def test_a_student_with_a_teacher_and_unlabelled_photos_beats_the_student_alone(trained_run):
    write_dataset("few", 2)
    write_dataset("more", 100, seed=1)
    lessons = {"alone": [], "taught": [f"teacher={trained_run}", "unlabelled=more/images"]}
    runs = [
        sod_jax.train(quick_config("validation.fraction=0", *settings), data="few", out=name)
        for name, settings in lessons.items()
    ]
    alone, taught = s_measures(runs, "scenes:30")
    assert taught > alone + 0.05
