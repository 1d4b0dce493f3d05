"""Many runs, and one report."""

import json
import os
import shutil
import statistics
import time
from pathlib import Path

import pytest

from sod_jax import SodError
from sod_jax.data.dataset import DataOptions
from sod_jax.evaluation.comparison import open_test_sets
from sod_jax.outputs.writing import write_bytes
from sod_jax.sweeps import running
from sod_jax.sweeps.children import Clock
from sod_jax.sweeps.planning import plan_sweep
from sod_jax.text import file_names
from tests.helpers import QUICK, finish, sod, start_python, write_dataset, write_variant


def arguments(*vary, steps=4):
    settings = (f"--set={x}" for x in (*QUICK, f"steps={steps}", "data=scenes:12"))
    return (
        "sweep",
        "--config=smoke",
        *settings,
        f"--variant={write_variant()}",
        "--test=test",
        "--out=out",
        *(f"--vary={x}" for x in vary),
    )


@pytest.fixture
def commands(monkeypatch):
    """Runs the children in this process, which saves their start, and lists them."""
    from click.testing import CliRunner

    from sod_jax.cli import main

    def run_child(arguments, _):
        seen.append(arguments[0])
        return CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0

    seen = []
    monkeypatch.setattr(running, "run_child", run_child)
    write_dataset("test", 3)
    return seen


def test_combinations_and_their_names():
    found = plan_sweep(None, [], ["seed=0,1", "config=paper,fast", "scales=[1],[0.5, 1]"], None)
    assert [x.name for x in found[:3]] == [
        "paper, scales=[1], seed=0",
        "paper, scales=[1], seed=1",
        "paper, scales=[0.5, 1], seed=0",
    ]
    assert [len({getattr(x, key) for x in found}) for key in ("name", "folder", "group")] == [
        8,
        8,
        4,
    ]
    found = plan_sweep("smoke", [], [f"variant=none,{write_variant()}"], None)
    assert [(x.name, x.variant) for x in found] == [("baseline", None), ("small", "small.py")]
    for vary, message in (
        ("sed=0,1", "unknown key sed"),
        ("seed=0,0", "different values"),
        ("seed", "KEY=A,B"),
    ):
        with pytest.raises(SodError, match=message):
            plan_sweep("smoke", [], [vary], None)


def test_long_names_each_keep_a_folder_of_maps():
    long = ["optimizer.schedule=cosine", "optimizer.weight_decay=0.05", "model.backbone=resnet18"]
    for seeds in ("0,1", "10,11", "100,101", "1000,1001"):
        found = plan_sweep("smoke", [], ["optimizer.ema=0,0.9", *long, f"seed={seeds}"], None)
        labels = [x.label for x in found]
        assert max(len(x.name) for x in found) > 100
        assert list(file_names(labels).values()) == labels


@pytest.mark.slow
def test_seeds_fold_a_failure_leaves_a_gap_and_a_rerun_does_only_what_is_missing(commands):
    command = arguments("pretrained=null,absent.safetensors", "seed=0,1")
    assert "2 of 4 runs failed" in sod(*command, code=1)
    scores = [x["s_measure"] for x in json.loads(Path("out/results.json").read_text())["results"]]
    table = Path("out/table.md").read_text()
    assert f"{statistics.mean(scores):.4f}** ± {statistics.stdev(scores):.4f}" in table
    assert "pretrained=absent.safetensors<sup>a</sup>" in table
    assert "Of 2 run(s), 2 failed." in table
    assert Path("out/runs.md").read_text().count(" cores of ") == 2
    assert all(
        Path("out", x).exists() for x in ("training.pdf", "test-comparison.pdf", "index.html")
    )

    commands.clear()
    assert "would override" in sod(*arguments("data=a,b"), "--data=test", code=1)
    sod(*command, code=1)
    assert commands == ["train"] * 4
    write_dataset("test", 3, seed=9)
    sod(*command, code=1)
    assert commands.count("evaluate") == 2


@pytest.mark.slow
def test_each_task_of_a_job_array_does_one_run_and_the_same_command_collects(commands, monkeypatch):
    for task in (1, 2):
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", str(task))
        sod(*arguments("seed=0,1"))
        assert len(list(Path("out/runs").iterdir())) == task
    assert not Path("out/index.html").exists()
    monkeypatch.delenv("SLURM_ARRAY_TASK_ID")
    assert "over 2 seeds" in sod(*arguments("seed=0,1"))
    assert commands == ["train", "evaluate"] * 2 + ["train"] * 2
    assert "2 of 2 runs failed" in sod(
        *arguments("seed=0,1", steps=5), code=1
    )  # not the old scores


def test_an_array_with_a_task_too_many_is_named(commands, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_TASK_MIN", "0")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "2")
    assert "--array=0-1" in sod(*arguments("seed=0,1"), code=1)


def test_a_test_set_that_trains_is_named(monkeypatch):
    monkeypatch.setattr("sod_jax.sweeps.running.run_child", lambda *_: False)
    write_dataset("test", 3)
    assert "training data" not in sod(*arguments(), code=1)
    for settings in (["data=test"], ["teacher=center", "unlabelled=test/images"]):
        said = sod(*arguments(), *(f"--set={x}" for x in settings), code=1)
        assert "3 of the 3 photos of test are in the training data" in said


@pytest.mark.slow
def test_a_change_in_what_a_variant_imports_is_noticed(commands):
    command = arguments()
    write_variant(replace=("slope: float = 0.1", "from slopes import slope; slope: float"))
    Path("slopes.py").write_text("slope = 0.1")
    sod(*command)
    Path("slopes.py").write_text("slope = 0.25")
    assert "1 of 1 runs failed" in sod(*command, code=1)


@pytest.mark.slow
def test_sweeps_of_two_variants_with_one_file_name_are_no_seeds(commands):
    for seed, slope in enumerate(("0.1", "0.1", "0.25")):
        command = (*arguments(f"seed={seed}"), f"--out={seed}")
        write_variant(replace=("0.1", slope))
        sod(*command)
    assert "over 2 seeds" in sod("report", "0", "1", "--out=same")
    assert "starting weights or variant" in sod("report", "0", "2", "--out=mixed", code=1)


@pytest.fixture
def is_skipped(monkeypatch):
    """Whether a sweep keeps its one run's scores. The children only leave their files."""

    def run_child(arguments, _):
        seen.append(arguments[0])
        for name in ("results", "scores"):
            write_bytes(Path(f"out/runs/smoke/{name}.json"), b"{}")
        shutil.copytree("test/masks", "out/maps/smoke/Mine", dirs_exist_ok=True)
        return True

    def is_skipped(*overrides, test="test", init=None):
        seen.clear()
        sets = open_test_sets([f"Mine={test}"], DataOptions(), need_photos=True)
        sweep = running.Sweep(Path("out"), (), init, (), sets, (), False)
        running.carry_out(sweep, plan_sweep("smoke", overrides, [], None)[0], Clock(None))
        return not seen

    seen = []
    monkeypatch.setattr(running, "run_child", run_child)
    write_dataset("test", 2)
    return is_skipped


@pytest.fixture
def is_skipped_with_files(is_skipped):
    """`is_skipped` for a run that reads every kind of file, from the folder that it is given."""
    for seed, name in enumerate(("train", "val", "more", "test")):
        write_dataset(f"in/{name}", 2, seed=seed)
    for name in ("init.bin", "teacher.bin", "tiny.safetensors"):
        Path("in", name).write_bytes(b"weights")

    def from_folder(at):
        settings = (f"data={at}/train", f"validation.data={at}/val", f"pretrained={at}")
        settings += (f"teacher={at}/teacher.bin", f"unlabelled={at}/more/images")
        return is_skipped(*settings, init=f"{at}/init.bin", test=f"{at}/test")

    return from_folder


@pytest.mark.parametrize(
    "changed",
    [
        *("init.bin", "teacher.bin", "tiny.safetensors", "more/images/0.jpg"),
        *("train/masks/0.png", "val/masks/0.png", "test/masks/0.png"),
    ],
)
def test_a_runs_files_count_by_their_content(is_skipped_with_files, changed):
    shutil.copytree("in", "moved")
    assert [is_skipped_with_files(x) for x in ("in", "in", "moved")] == [False, True, True]
    path = Path("in", changed)
    before, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not is_skipped_with_files("in")


def test_another_split_or_a_lost_map_is_scored_again(is_skipped):
    for seed, split in enumerate(("val", "test")):
        write_dataset(f"set/{split}", 2, seed=seed)
    assert [is_skipped(test=f"set:{x}") for x in ("val", "test", "test")] == [False, False, True]
    Path("out/maps/smoke/Mine/1.png").unlink()
    assert not is_skipped(test="set:test")


def test_scores_do_not_outlive_the_run_that_they_came_from(is_skipped, monkeypatch):
    def finish_training_only(arguments, _):
        write_bytes(Path("out/runs/smoke/results.json"), b"{}")
        clock.signal = 15
        return True

    assert [is_skipped() for _ in range(2)] == [False, True]
    Path("out/runs/smoke/results.json").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(running, "run_child", finish_training_only)
        patch.setattr(f"{__name__}.Clock", lambda _: clock)
        clock = running.Clock(None)
        is_skipped("seed=1")
    assert not is_skipped()


@pytest.mark.slow
def test_it_stops_inside_its_time_limit_and_carries_on():
    write_dataset("test", 3)
    command, saved = ("-m", "sod_jax", *arguments(steps=10**6), "--minutes=0.6"), [0]
    for _ in range(2):
        start = time.monotonic()
        output = finish(start_python(*command), 75)
        assert time.monotonic() - start < 36
        assert ("resuming from step" in output) == bool(saved[-1])
        saved.append(max(int(path.name) for path in Path("out/runs/smoke/checkpoints").iterdir()))
        assert f"saved at step {saved[-1]}" in output
    assert saved == sorted(set(saved))
    assert "unfinished" in Path("out/runs.md").read_text()
