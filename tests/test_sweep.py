"""Many runs, and one report."""

import json
import statistics
import time
from pathlib import Path

import pytest

from sod_jax import SodError
from sod_jax.sweeps import running
from sod_jax.sweeps.planning import plan_sweep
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
    assert commands == ["train", "train"]
    write_dataset("test", 3, seed=9)
    sod(*command, code=1)
    assert commands.count("evaluate") == 2


def test_each_task_of_a_job_array_does_one_run_and_the_same_command_collects(commands, monkeypatch):
    for task in (1, 2):
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", str(task))
        sod(*arguments("seed=0,1"))
        assert len(list(Path("out/runs").iterdir())) == task
    assert not Path("out/index.html").exists()
    monkeypatch.delenv("SLURM_ARRAY_TASK_ID")
    assert "over 2 seeds" in sod(*arguments("seed=0,1"))
    assert commands == ["train", "evaluate"] * 2
    assert "2 of 2 runs failed" in sod(
        *arguments("seed=0,1", steps=5), code=1
    )  # not the old scores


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
