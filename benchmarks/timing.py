"""Clocks: for a step inside a process, and for a whole process."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

_CHECKOUT = Path(__file__).parent.parent
_STARTED_IN = Path.cwd()  # tests change folders, and PYTHONPATH may be relative
_IN_TURNS = "SOD_BENCHMARK_IN_TURNS"


def median_seconds(step: Callable[[], object], wait: Callable[[object], object]) -> float:
    """The median of nine timings of about half a second, each in its turn and warmed up."""

    def clock(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            result = step()
        wait(result)
        return (time.perf_counter() - start) / repeats

    def clock_in_turn() -> float:
        await_turn()
        clock(1)
        return clock(repeats)

    clock(2)
    repeats = max(round(0.5 / clock(1)), 1)
    return statistics.median(clock_in_turn() for _ in range(9))


def await_turn() -> None:
    """Under `run_in_turns`, stop until each of the other processes has had a turn."""
    if _IN_TURNS in os.environ:
        signal.raise_signal(signal.SIGSTOP)


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int  # of host memory
    output: str = ""

    def reported(self, index: int = -1) -> "Timing":
        """A time that the process measured itself, and printed on a line of its own."""
        lines = [x for x in self.output.splitlines() if x.startswith("seconds ")]
        return Timing(float(lines[index].split()[1]), self.peak_bytes)


def child_environment(changes: Mapping[str, str]) -> dict[str, str]:
    """This process's variables, with the checkout put before any `PYTHONPATH` of the user's."""
    theirs = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = [_CHECKOUT, *(_STARTED_IN / path for path in theirs)]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths)), **changes}


@dataclass(frozen=True)
class Python:
    """A command for a fresh interpreter."""

    arguments: Sequence[object]
    env: Mapping[str, str] = field(default_factory=dict)
    code: int = 0  # that it should exit with

    def run(self) -> Timing:
        """Time it from its start to its exit."""
        [timing] = _run_all([self])
        return timing


def run_python(*arguments: object, env: Mapping[str, str] | None = None, code: int = 0) -> Timing:
    return Python(arguments, env or {}, code).run()


def run_in_turns(commands: Mapping[str, Python]) -> dict[str, Timing]:
    """Run each command up to its next `await_turn`, round and round.

    A shared machine's speed drifts by the minute, and in this way it does so for all alike.
    Only the times that the commands report mean anything.
    """
    in_turns = [replace(x, env={**x.env, _IN_TURNS: "1"}) for x in commands.values()]
    return dict(zip(commands, _run_all(in_turns), strict=True))


def _run_all(commands: Sequence[Python]) -> list[Timing]:
    runs, timings = deque(enumerate(map(_turns_of, commands))), {}
    while runs:
        number, run = runs.popleft()
        if timing := next(run):
            timings[number] = timing
        else:
            runs.append((number, run))
    return [timings[number] for number in range(len(commands))]


def _turns_of(python: Python) -> Iterator[Timing | None]:
    """None whenever the process stops, and its timing when it has ended."""
    command = [sys.executable, *map(str, python.arguments)]
    variables = child_environment(python.env)
    with suppress(OSError):  # on Linux, a child's peak memory starts at its parent's
        Path("/proc/self/clear_refs").write_text("5")
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
        try:
            while True:
                _, status, usage = os.wait4(process.pid, os.WUNTRACED)
                if not os.WIFSTOPPED(status):
                    break
                yield None
                os.kill(process.pid, signal.SIGCONT)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
        finally:
            process.kill()  # after another's failure, it would stay stopped
        log.seek(0)
        output = log.read()
    if process.returncode != python.code:
        raise RuntimeError(f"{' '.join(command)} failed:\n{output[-3000:]}")
    yield Timing(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output)
