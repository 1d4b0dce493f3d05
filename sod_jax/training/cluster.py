"""Agreement between the processes of a run."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from sod_jax.errors import SodError


def is_leader() -> bool:
    """Whether this is the process that writes logs."""
    return jax.process_index() == 0


def largest(value: int) -> int:
    """The largest of every process's value. All of them must ask."""
    if jax.process_count() == 1:
        return int(value)
    return int(multihost_utils.process_allgather(np.int32(value)).max())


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
