"""The benchmark's way of running its rivals."""

import sys
from pathlib import Path

import pytest

from benchmarks.timing import Python, run_in_turns


def writer(letter, turns, ending=""):
    code = f"""
from benchmarks.timing import await_turn
for _ in range({turns}):
    await_turn()
    with open("order", "a") as file:
        file.write("{letter}")
print("seconds", {turns})
{ending}"""
    return Python(("-c", code))


def test_processes_take_turns_and_keep_their_own_reports():
    timings = run_in_turns({"a": writer("a", 3), "b": writer("b", 2)})
    assert Path("order").read_text() == "ababa"
    assert {name: x.reported().seconds for name, x in timings.items()} == {"a": 3, "b": 2}


def test_a_lone_process_runs_through_and_a_failure_shows_its_output():
    assert writer("a", 2).run().reported().seconds == 2
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        run_in_turns({"a": writer("a", 5), "b": writer("b", 1, "1 / 0")})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process forget its peak")
def test_a_process_is_not_given_its_parents_peak_memory():
    code = """
from benchmarks.timing import run_python
bytearray(b"x") * 300_000_000
print(run_python("-c", "pass").peak_bytes, run_python("-c", "b'x' * 200_000_000").peak_bytes)"""
    idle, busy = map(int, Python(("-c", code)).run().output.split())
    assert idle < 100e6 < 200e6 < busy < 300e6
