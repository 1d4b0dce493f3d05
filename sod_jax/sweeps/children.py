"""Running `sod` commands in processes of their own, inside a time limit."""

import math
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from sod_jax.training.signals import deferred_signals

_SECONDS_TO_SAVE = 20


class Clock:
    """A time limit that counts from the start of this process. Work stops early enough to save."""

    def __init__(self, minutes: float | None) -> None:
        from psutil import Process

        limit = 60 * minutes if minutes else math.inf
        end = Process().create_time() + limit
        self.stop_at, self.kill_at = (
            end - min(_SECONDS_TO_SAVE, limit / 3),
            end - min(2, limit / 10),
        )
        self.signal = 0  # that told the sweep to stop

    @property
    def is_up(self) -> bool:
        return bool(self.signal) or time.time() >= self.stop_at


def run_child(arguments: Sequence[object], clock: Clock) -> bool:
    """Whether the command succeeded. When time is up it is asked to stop, and then made to."""
    command = [sys.executable, "-m", "sod_jax", *map(str, arguments)]
    with deferred_signals() as signals, subprocess.Popen(command) as child:
        was_asked = False
        while child.returncode is None:
            clock.signal = max(signals, default=0)
            if time.time() >= clock.kill_at:
                child.kill()
            elif clock.is_up and not was_asked:
                child.terminate()
                was_asked = True
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.1)
        clock.signal = max(signals, default=0)
    return child.returncode == 0
