"""Agreement between the processes of a run."""

import json
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from sod_jax.errors import SodError
from sod_jax.training.signals import Interrupted

_SLOW_STEP_SECONDS = 0.5  # SLURM kills a job 30 seconds after its SIGTERM


def is_leader() -> bool:
    """Whether this is the process that writes logs."""
    return jax.process_index() == 0


def largest(value: int) -> int:
    """The largest of every process's value. All of them must ask."""
    if jax.process_count() == 1:
        return int(value)
    return int(multihost_utils.process_allgather(np.int32(value)).max())


class StopVote:
    """Agreeing on a step to stop at. A vote makes each process wait, so quick steps skip it."""

    def __init__(self) -> None:
        self._gap, self._left, self._is_slow, self._last = 1, 1, True, time.monotonic()

    def __call__(self, signal: int) -> int:
        """Call it after each step. It gives a signal that any process has had, or 0."""
        if jax.process_count() == 1:
            return signal
        self._left -= 1
        if self._left:
            return 0
        agreed, any_is_slow = divmod(largest(2 * signal + self._is_slow), 2)
        # Only now is the time known, since the vote has waited for the steps under way.
        now = time.monotonic()
        self._is_slow, self._last = (now - self._last) / self._gap > _SLOW_STEP_SECONDS, now
        self._gap = self._left = 1 if any_is_slow else 10
        return agreed


def stop_if_any_is_signalled(signals: Sequence[int], step: int) -> None:
    """Stop every process if one has had a signal. All of them must ask."""
    if agreed := largest(max(signals, default=0)):
        raise Interrupted(agreed, step)


def require_agreement(content: Any) -> None:
    """Refuse to train unless every process is about to do the same thing."""
    digest = zlib.crc32(json.dumps(content, sort_keys=True).encode()) >> 1
    if largest(digest) != -largest(-digest):
        raise SodError(
            "the processes differ in their config, data or checkpoint; "
            "give them the same command, and an --out that all hosts share"
        )


@contextmanager
def together() -> Iterator[None]:
    """Wait for every process, and fail on all if one fails, so that none is left waiting."""
    try:
        yield
    except Exception:
        largest(1)
        raise
    if largest(0):
        raise SodError("another process of this run failed; its output has the cause")


def total(values: np.ndarray) -> np.ndarray:
    """The sum of every process's array. All of them must ask."""
    if jax.process_count() == 1:
        return values
    return multihost_utils.process_allgather(np.float32(values)).sum(0, np.float64)
