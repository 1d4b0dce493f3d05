"""Training across hosts, with `jax.distributed`."""

import json
import os
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from sod_jax.errors import SodError


def join_cluster(coordinator: str | None, processes: int | None, process_id: int | None) -> bool:
    """Connect as the flags say, or as SLURM does under `srun`. Return whether it did."""
    if coordinator is not None and processes is not None and process_id is not None:
        if process_id >= processes:
            raise SodError(f"--process-id counts from 0, so it must be under {processes}")
        # Left alone, the coordinator listens on every interface.
        bind = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator)
        host = bind.rpartition(":")[0]
        if (
            process_id == 0
            and host == socket.gethostname()
            and socket.gethostbyname(host).startswith("127.")
        ):
            raise SodError(f"{host} is a loopback address here; give --coordinator an IP address")
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=bind,
        )
    elif (coordinator, processes, process_id) != (None, None, None):
        raise SodError("--coordinator, --processes and --process-id go together")
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        jax.distributed.initialize(
            cluster_detection_method="slurm", local_device_ids=_slurm_cards()
        )
    return jax.distributed.is_initialized()


def _slurm_cards() -> range | None:
    """All visible cards, unless a host's tasks share them; JAX then gives each task one."""
    alone = os.environ["SLURM_STEP_NUM_TASKS"] == os.environ.get("SLURM_STEP_NUM_NODES")
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        cards = visible.count(",") + 1
        return range(cards) if alone or cards == 1 else None
    return range(max(len(list(Path("/dev").glob("nvidia[0-9]*"))), 1)) if alone else None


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
