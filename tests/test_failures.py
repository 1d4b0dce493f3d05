"""Runs that are killed, damaged, starved or resumed wrongly."""

import json
import random
import resource
import shutil
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

import sod_jax
from sod_jax import SodError
from sod_jax.evaluation.scoring import score
from sod_jax.models.checkpoints import steps_in
from sod_jax.reporting.histories import read_log
from sod_jax.training import feeding
from sod_jax.training.folder import own_run
from tests.helpers import (
    assert_same_weights,
    finish,
    quick_arguments,
    quick_config,
    sod,
    start_python,
    write_dataset,
    write_variant,
)
from tests.test_training import train_small


def launch(*overrides, out="run", extra=(), devices=1):
    arguments = (*quick_arguments(*overrides), "--out", out, *extra)
    return start_python("-m", "sod_jax", *arguments, devices=devices)


def wait_for(pattern, process):
    deadline = time.monotonic() + 600
    while not any(Path().glob(pattern)):
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture
def unfinished(trained_run):
    """A copy of the finished run, as it stood at step 90."""
    run = Path(shutil.copytree(trained_run, "run"))
    shutil.rmtree(run / "checkpoints/120")
    return run


@pytest.mark.slow
def test_kills_and_signals_end_on_the_same_weights(trained_run):
    process = launch()
    wait_for("run/checkpoints/60*", process)  # as the save begins
    process.kill()
    finish(process, -signal.SIGKILL)

    process = launch()
    wait_for("run/checkpoints/90*", process)
    process.terminate()
    output = finish(process, 128 + signal.SIGTERM)
    assert f"saved at step {steps_in(Path('run/checkpoints'))[0].name}" in output

    sod(*quick_arguments(), "--out=run")
    assert_same_weights("run", trained_run)
    assert_same_weights("run/best", trained_run / "best")
    steps = [row["step"] for row in read_log(Path("run")) if "loss" in row]
    assert steps == sorted(set(steps))


@pytest.mark.slow
def test_kills_at_random_moments_and_while_the_cache_is_built(trained_run, monkeypatch):
    monkeypatch.setenv("SOD_CACHE", "cache")
    chance = random.Random(0)
    for pattern in (
        "cache/datasets/.sod-*",
        "run/checkpoints/30*",
        "run/best/60*",
        "run/checkpoints/90*",
    ):
        process = launch()
        wait_for(pattern, process)
        time.sleep(chance.uniform(0, 0.05))
        process.kill()
        finish(process, -signal.SIGKILL)
    finish(launch())
    assert_same_weights("run", trained_run)


def test_ctrl_c_saves_first(unfinished, monkeypatch):
    def interrupt(*arguments):
        for batch in feeding.batches(*arguments):
            signal.raise_signal(signal.SIGINT)
            yield batch

    monkeypatch.setattr("sod_jax.training.run.batches", interrupt)
    handler = signal.getsignal(signal.SIGINT)  # a background job inherits one that ignores it
    assert "saved at step 91" in sod(*quick_arguments(), "--out=run", code=130)
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("damage", ["truncate", "flip", "meta"])
def test_a_damaged_checkpoint_is_explained_and_the_one_before_is_used(trained_run, damage):
    newest = Path(shutil.copytree(trained_run, "run")) / "checkpoints/120"
    if damage == "meta":
        path = newest / "meta/metadata"
        path.write_text(path.read_text().replace("123.675", "128.675"))
    else:
        for path in newest.glob("variables/**/d/*"):
            content = bytearray(path.read_bytes())
            content[len(content) // 2] ^= 1
            path.write_bytes(content[:10] if damage == "truncate" else content)
    with pytest.raises(SodError, match=r"120 is damaged.*checkpoints/90"):
        sod_jax.load("run")
    sod_jax.load("run/checkpoints/90")
    if damage == "flip":
        assert "is damaged" in sod(*quick_arguments(), "--out=run")
        assert_same_weights("run", trained_run)


def test_a_save_that_cannot_fit_is_not_begun(unfinished, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    assert "disk is too full" in sod(*quick_arguments("checkpoint_every=7"), "--out=run", code=1)
    assert [path.name for path in (unfinished / "checkpoints").iterdir()] == ["90"]


@pytest.mark.slow
def test_a_save_that_fails_midway_loses_nothing(unfinished, trained_run):
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    code = (
        f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, {previous[1]})); "
        "from sod_jax.cli import main; main()"
    )
    output = finish(
        start_python("-c", code, *quick_arguments("checkpoint_every=7"), "--out=run"), code=1
    )
    assert "earlier checkpoints are intact" in output
    assert "Traceback" not in output
    assert [path.name for path in (unfinished / "checkpoints").iterdir()] == ["90"]
    assert_same_weights(unfinished, trained_run / "checkpoints/90")


def test_a_non_finite_loss_keeps_the_last_good_checkpoint():
    def loss(logits, masks):
        return logits.mean() + jnp.where(logits.mean() < -2, jnp.nan, 0)

    with pytest.raises(SodError, match=r"not finite at step \d+; the last good checkpoint is"):
        train_small("steps=120", "checkpoint_every=5", loss=loss)
    assert jnp.isfinite(sod_jax.load("run", variant="small.py").predict(jnp.zeros((4, 4)))).all()


def test_an_unfinished_run_and_its_export_are_named_as_such(unfinished, trained_run):
    assert "at step 90 of 120" in sod("export", unfinished, "early.safetensors")
    assert "at step 90 of 120" in sod("export", "early.safetensors", "again.safetensors")
    for number, model in enumerate((trained_run, unfinished / "best")):
        assert "unfinished" not in sod("export", model, f"{number}.safetensors")


@pytest.mark.slow
def test_a_run_with_no_checkpoint_starts_afresh_unless_it_finished_and_keeps_its_best(
    unfinished, trained_run
):
    shutil.rmtree(unfinished / "checkpoints")
    log = (unfinished / "log.jsonl").read_bytes()
    assert "its checkpoints are gone" in sod(*quick_arguments(), "--out=run", code=1)
    assert (unfinished / "log.jsonl").read_bytes() == log
    (unfinished / "results.json").unlink()
    assert "starting" in sod(*quick_arguments("validation.fraction=0.2"), "--out=run")
    assert_same_weights(next(unfinished.glob("best.earlier-*")), trained_run / "best")


@pytest.mark.parametrize("every", [4, 6])
def test_a_failed_validation_loses_no_steps(monkeypatch, every):
    def fail(*_, **__):
        raise SodError("the photos are gone")

    with monkeypatch.context() as patch, pytest.raises(SodError, match="photos are gone"):
        patch.setattr("sod_jax.training.validation.score", fail)
        train_small(f"validation.every={every}")
    assert steps_in(Path("run/checkpoints"))[0].name == str(every)
    run = train_small()
    assert json.loads((run / "results.json").read_text())["validation"]["s_measure"] > 0
    assert_same_weights(run / "best", train_small(out="whole"))


@pytest.mark.parametrize("every", [4, 6])
def test_sigterm_cuts_a_validation_short_and_resuming_makes_up_for_it(monkeypatch, every):
    def score_after_sigterm(*arguments, **options):
        signal.raise_signal(signal.SIGTERM)
        return score(*arguments, **options)

    def validations(run):
        return [row for row in read_log(Path(run)) if "validation/s_measure" in row]

    setting = f"validation.every={every}"
    with monkeypatch.context() as patch, pytest.raises(SodError, match=f"saved at step {every}"):
        patch.setattr("sod_jax.training.validation.score", score_after_sigterm)
        train_small(setting)
    assert steps_in(Path("run/checkpoints"))[0].name == str(every)
    assert not validations("run")
    assert validations(train_small(setting)) == validations(train_small(setting, out="whole"))
    assert [x.name for x in steps_in(Path("run/best"))] == [
        x.name for x in steps_in(Path("whole/best"))
    ]


def test_a_log_with_windows_line_ends_and_a_torn_line_survives():
    run = train_small("checkpoint_every=3", "log_every=1")
    shutil.rmtree(run / "checkpoints/6")
    log = run / "log.jsonl"
    log.write_bytes(log.read_bytes().replace(b"\n", b"\r\n") + b'{"step": 7, "lo')
    train_small("log_every=1")
    assert [row["step"] for row in read_log(run) if "loss" in row] == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
def test_a_killed_run_with_every_setting_equals_an_unbroken_one():
    for seed, (name, count) in enumerate({"a": 9, "b": 7, "more": 5}.items()):
        write_dataset(name, count, seed=seed)
    settings = (
        *(
            "data=[a, b]",
            "teacher=center",
            "unlabelled=more/images",
            "steps=40",
            "checkpoint_every=5",
        ),
        *("optimizer.schedule=cosine", "optimizer.ema=0.9", "accumulate=2", "batch_size=2"),
        *("scales=1,1.5", "rotation=15", "loss=weighted_bce_iou", "recompute=true"),
    )
    variant = f"--variant={write_variant()}"
    sod(*quick_arguments(*settings), variant, "--out=whole")
    process = launch(*settings, extra=[variant])
    wait_for("run/checkpoints/15*", process)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert "resuming from step" in sod(*quick_arguments(*settings), variant, "--out=run")
    assert_same_weights("run", "whole")
    recorded = json.loads(Path("run/results.json").read_text())
    assert (recorded["teacher"], recorded["training_pairs"], recorded["recipe"]["scales"]) == (
        "center",
        19,
        [1, 1.5],
    )
    assert "teacher's weights was" in sod(
        *quick_arguments(*settings, "teacher=hpca"), variant, "--out=run", code=1
    )


def test_running_out_of_memory_names_the_setting(unfinished, monkeypatch):
    def step(state, batch):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9GiB")

    monkeypatch.setattr("sod_jax.training.run.steps_for_scales", lambda *_: [step])
    with pytest.raises(SodError, match=r"out of device memory: lower batch_size \(now 8\)"):
        sod_jax.train(quick_config(), out=unfinished)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("optimizer.rate=0.5", r"optimizer\.rate was 0\.01, now 0\.5"),
        ("model.width=4", r"model\.width was 8, now 4"),
        ("steps=500", "steps was 120, now 500"),
        ("data=scenes:95", "training data was 96 pairs"),
    ],
)
def test_resuming_with_a_difference_is_refused(unfinished, change, message):
    with pytest.raises(SodError, match=message):
        sod_jax.train(quick_config(change), out=unfinished)


def test_logging_and_a_moved_folder_are_no_difference(unfinished, trained_run):
    sod_jax.train(
        quick_config("log_every=7", "checkpoint_every=11"), out=unfinished.rename("moved")
    )
    assert_same_weights("moved", trained_run)


def test_a_second_process_is_refused():
    with own_run(Path("run")):
        assert "another process is already training" in finish(launch(), code=1)
