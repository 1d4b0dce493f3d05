"""Clocks: for a step inside a process, and for a whole process."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

_CHECKOUT = Path(__file__).parent.parent
_STARTED_IN = Path.cwd()  # tests change folders, and PYTHONPATH may be relative


def median_seconds(step: Callable[[], object], wait: Callable[[object], object]) -> float:
    """The median of five timings of at least half a second, after three steps to warm up."""

    def clock(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            result = step()
        wait(result)
        return (time.perf_counter() - start) / repeats

    clock(2)
    repeats = max(round(0.5 / clock(1)), 1)
    return statistics.median(clock(repeats) for _ in range(5))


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


def run_python(*arguments: object, env: Mapping[str, str] | None = None, code: int = 0) -> Timing:
    """Time a fresh interpreter from its start to its exit."""
    command = [sys.executable, *map(str, arguments)]
    variables = child_environment(env or {})
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode != code:
        raise RuntimeError(f"{' '.join(command)} failed:\n{output[-3000:]}")
    return Timing(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output)
