"""Several devices, several processes, and SLURM."""

import json
import shutil
import signal
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from sod_jax.errors import SodError
from sod_jax.training import cluster, joining
from tests.helpers import assert_same_weights, finish, start_python, write_variant
from tests.test_failures import launch

FEW_STEPS = (
    "steps=4",
    "checkpoint_every=2",
    "optimizer.name=sgd",
    "data=scenes:30",
    "accumulate=2",
)


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.slow
def test_a_checkpoint_from_four_devices_resumes_on_one():
    finish(launch(*FEW_STEPS, out="four", devices=4))
    shutil.copytree("four", "one")
    shutil.rmtree("one/checkpoints/4")
    assert "resuming from step 2" in finish(launch(*FEW_STEPS, out="one"))
    assert_same_weights("one", "four", 1e-4)


@pytest.mark.slow
def test_two_processes_equal_one_and_share_out_validation():
    counting = """
import sod_jax.training.validation as validation
def score(pairs, *arguments, score=validation.score, **options):
    print(f"validating {len(pairs)}")
    return score(pairs, *arguments, **options)
validation.score = score
"""
    variant = f"--variant={write_variant(more=counting)}"
    flags = (variant, f"--coordinator={free_address()}", "--processes=2")

    def run_both():
        processes = [
            launch(*FEW_STEPS, out="two", extra=(*flags, f"--process-id={i}")) for i in range(2)
        ]
        return [finish(process) for process in processes]

    first, second = run_both()
    assert ("is finished" in first, "is finished" in second) == (True, False)
    assert ("validating 2" in first, "validating 1" in second) == (True, True)
    shutil.rmtree("two/checkpoints/4")
    assert "resuming from step 2" in run_both()[0]
    finish(launch(*FEW_STEPS, out="one", extra=[variant]))
    assert_same_weights("one", "two", 1e-5)
    one, two = (
        json.loads(Path(x, "results.json").read_text())["validation"] for x in ("one", "two")
    )
    assert one == pytest.approx(two, abs=1e-3)
    assert len(list(Path("two").glob("log*"))) == 1


@pytest.mark.slow
def test_both_processes_save_when_one_is_signalled_as_it_validates():
    signalling = """
import signal, jax, sod_jax.training.validation as validation
def score(*arguments, score=validation.score, **options):
    if jax.process_index() == 1:
        signal.raise_signal(signal.SIGTERM)
    return score(*arguments, **options)
validation.score = score
"""
    flags = (f"--variant={write_variant(more=signalling)}", f"--coordinator={free_address()}")
    processes = [
        launch(
            *FEW_STEPS, "validation.every=3", extra=(*flags, "--processes=2", f"--process-id={i}")
        )
        for i in range(2)
    ]
    assert all("saved at step 3" in finish(x, 128 + signal.SIGTERM) for x in processes)
    assert Path("run/checkpoints/3").is_dir()


def test_processes_with_unequal_devices_are_refused():
    flags = (f"--coordinator={free_address()}", "--processes=2")
    processes = [launch(extra=(*flags, f"--process-id={x}"), devices=1 + x) for x in (0, 1)]
    assert ["they have [1, 2]" in finish(process, 1) for process in processes] == [True, True]


def test_sigterm_before_the_first_step_stops_a_process_of_a_cluster():
    code = (
        "import signal, time; from sod_jax.training.joining import join_cluster; "
        f"join_cluster({free_address()!r}, 1, 0); "
        "signal.raise_signal(signal.SIGTERM); time.sleep(5)"
    )
    finish(start_python("-c", code), -signal.SIGTERM)


@pytest.fixture
def join_under_slurm(monkeypatch):
    def join(backend="cpu", **variables):
        found = {}
        job = {
            "JOB_ID": 4097,
            "PROCID": 1,
            "STEP_NUM_NODES": 2,
            "STEP_NODELIST": "node[03-06],gpu1",
        }
        for name, value in (job | variables).items():
            monkeypatch.setenv(name if name.startswith("CUDA") else f"SLURM_{name}", str(value))
        monkeypatch.setattr("jax.default_backend", lambda: backend)
        monkeypatch.setattr("jax.config.update", found.__setitem__)
        monkeypatch.setattr(
            "jax.distributed.initialize", lambda *x, **options: found.update(options, arguments=x)
        )
        joining.join_cluster(None, None, None)
        return found

    return join


@pytest.mark.parametrize(
    ("tasks", "visible", "variables", "cards"),
    [
        (2, "0,1,2,3", {}, [0, 1, 2, 3]),
        (8, "0,1,2,3", {"LOCALID": 2}, [2]),
        (8, "2", {"LOCALID": 2}, [0]),
        (4, "0,1,2,3", {"LOCALID": 1, "GPUS_ON_NODE": 4}, [2, 3]),
        (4, "0,1", {"LOCALID": 1, "GPUS_PER_TASK": "h100:2"}, [0, 1]),
        (4, "2,3", {"LOCALID": 1, "GPUS_ON_NODE": 4}, [0, 1]),
        (7, "0,1", {"STEP_TASKS_PER_NODE": "2(x3),1", "NODEID": 3}, [0, 1]),
    ],
)
def test_slurm_tasks_get_their_cards(join_under_slurm, tasks, visible, variables, cards):
    found = join_under_slurm(STEP_NUM_TASKS=tasks, CUDA_VISIBLE_DEVICES=visible, **variables)
    assert found["local_device_ids"] == cards


def test_under_slurm_the_coordinator_binds_the_jobs_address_and_all_hosts_compile(join_under_slurm):
    assert join_under_slurm(STEP_NUM_TASKS=1) == {}
    found = join_under_slurm("gpu", STEP_NUM_TASKS=2)
    assert found["arguments"] == ("node03:61441", 2, 1)
    assert found["coordinator_bind_address"] == "node03:61441"
    assert found["jax_enable_compilation_cache"] is False


def test_the_steps_of_neighbouring_jobs_have_ports_of_their_own(join_under_slurm):
    runs = [{"JOB_ID": job, "STEP_ID": step} for job in range(4090, 4100) for step in range(5)]
    assert len({join_under_slurm(STEP_NUM_TASKS=2, **x)["arguments"] for x in runs}) == 50


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.1:abc", "127.0.0.1:70000"])
def test_a_coordinator_needs_a_port(address):
    with pytest.raises(SodError, match="HOST:PORT"):
        joining.join_cluster(address, 2, 0)


@pytest.mark.parametrize(("seconds", "most_votes", "most_late"), [(0.03, 15, 9), (4, 101, 0)])
def test_slow_steps_stop_at_once_and_quick_ones_seldom_vote(
    monkeypatch, seconds, most_votes, most_late
):
    step, votes = 0, []
    monkeypatch.setattr("jax.process_count", lambda: 2)
    monkeypatch.setattr(cluster, "time", SimpleNamespace(monotonic=lambda: step * seconds))
    monkeypatch.setattr(cluster, "largest", lambda value: votes.append(step) or value)
    vote, stop = cluster.StopVote(), 0
    while not stop:
        step += 1
        stop = vote(signal.SIGTERM * (step >= 101))
    assert (stop, len(votes) <= most_votes, step - 101 <= most_late) == (signal.SIGTERM, True, True)
