"""Training across hosts, with `jax.distributed`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental import multihost_utils

from sod_jax.errors import SodError


def join_cluster(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connect as the flags say, or as SLURM does under `srun`. Otherwise do nothing."""
    if coordinator is not None and processes is not None and process_id is not None:
        if process_id >= processes:
            raise SodError(f"--process-id counts from 0, so it must be under {processes}")
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate",
            # Left alone, the coordinator listens on every interface.
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
        )
    elif (coordinator, processes, process_id) != (None, None, None):
        raise SodError("--coordinator, --processes and --process-id go together")
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        # One task to a host drives all of its cards; several tasks take one each.
        alone = os.environ["SLURM_STEP_NUM_TASKS"] == os.environ.get("SLURM_STEP_NUM_NODES")
        cards = os.environ.get("CUDA_VISIBLE_DEVICES", "").count(",") + 1
        jax.distributed.initialize(
            cluster_detection_method="slurm", local_device_ids=range(cards) if alone else None
        )


def is_leader() -> bool:
    """Whether this is the process that writes logs."""
    return jax.process_index() == 0


def largest(value: int) -> int:
    """The largest of every process's value. All of them must ask."""
    if jax.process_count() == 1:
        return value
    return int(multihost_utils.process_allgather(np.int32(value)).max())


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
