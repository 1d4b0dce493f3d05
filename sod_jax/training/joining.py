"""Connecting the processes of a run, with `jax.distributed`."""

import logging
import os
import re
import signal
import socket
from pathlib import Path
from typing import Any

import jax

from sod_jax.errors import SodError

logger = logging.getLogger(__name__)


def join_cluster(coordinator: str | None, processes: int | None, process_id: int | None) -> bool:
    """Connect as the flags say, or as SLURM does under `srun`. Return whether it did."""
    if coordinator is not None and processes is not None and process_id is not None:
        port = re.fullmatch(r".+:([0-9]+)", coordinator)
        if not (port and 0 < int(port[1]) < 2**16):
            raise SodError(f"write --coordinator as HOST:PORT, not {coordinator}")
        if process_id >= processes:
            raise SodError(f"--process-id counts from 0, so it must be under {processes}")
        _connect(coordinator, processes, process_id, across_hosts=True)
    elif (coordinator, processes, process_id) != (None, None, None):
        raise SodError("--coordinator, --processes and --process-id go together")
    elif (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))) > 1:
        _connect(
            _slurm_coordinator(),
            tasks,
            int(os.environ["SLURM_PROCID"]),
            across_hosts=os.environ.get("SLURM_STEP_NUM_NODES") != "1",
            local_device_ids=_slurm_cards(tasks),
        )
    return jax.distributed.is_initialized()


def _connect(
    coordinator: str, processes: int, number: int, *, across_hosts: bool, **options: Any
) -> None:
    # Left alone, the coordinator listens on every interface.
    bind = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator)
    host = bind.rpartition(":")[0]
    is_own_name = number == 0 and host.partition(".")[0] == socket.gethostname().partition(".")[0]
    if across_hosts and is_own_name and socket.gethostbyname(host).startswith("127."):
        raise SodError(
            f"{host} is a loopback address here, which other hosts cannot reach; set "
            "JAX_COORDINATOR_BIND_ADDRESS to IP:PORT, or give --coordinator an IP address"
        )
    logger.info("waiting for %d processes to meet at %s", processes, coordinator)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    jax.distributed.initialize(
        coordinator,
        processes,
        number,
        cluster_detection_method="deactivate",
        coordinator_bind_address=bind,
        **options,
    )
    # JAX has put in a handler of its own, which would swallow a SIGTERM before the first step.
    signal.signal(signal.SIGTERM, on_sigterm)
    counts = [len(jax.local_devices(process)) for process in range(jax.process_count())]
    if len(set(counts)) > 1:
        raise SodError(f"every process needs the same number of devices, but they have {counts}")
    if jax.default_backend() == "gpu":
        # Hosts share out autotuning, so all must compile or none. Only process 0 writes the
        # cache, and its hit would leave hosts with homes of their own waiting for it.
        jax.config.update("jax_enable_compilation_cache", False)


def _slurm_coordinator() -> str:
    """The step's first host, as `node03` is of `node[03-06],gpu1`, on a port of the step's own."""
    hosts = re.sub(r"\[(\w+)[^\]]*\]", r"\1", os.environ["SLURM_STEP_NODELIST"])
    job, step = int(os.environ["SLURM_JOB_ID"]), int(os.environ.get("SLURM_STEP_ID", 0))
    # Runs that share a port abort each other. The stride keeps a step clear of the next jobs.
    port = os.environ.get("JAX_COORDINATOR_PORT") or 61440 + (job + 257 * step) % 4096
    return f"{hosts.partition(',')[0]}:{port}"


def _slurm_cards(tasks: int) -> list[int]:
    """The visible cards if SLURM gave them to this task, or else its share of the host's."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = visible.count(",") + 1 if visible else len(list(Path("/dev").glob("nvidia[0-9]*")))
    per_task = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    if per_task == str(cards) or cards < int(os.environ.get("SLURM_GPUS_ON_NODE", 0)):
        return list(range(cards))
    share = cards // _tasks_on_this_host(tasks)
    first = share * int(os.environ.get("SLURM_LOCALID", 0))
    return list(range(first, first + share)) if share else list(range(max(cards, 1)))


def _tasks_on_this_host(tasks: int) -> int:
    """SLURM writes two tasks on each of three hosts, and one on a fourth, as `2(x3),1`."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, hosts in runs for _ in range(int(hosts or 1))]
    if counts:
        return counts[int(os.environ.get("SLURM_NODEID", 0))]
    return max(tasks // int(os.environ.get("SLURM_STEP_NUM_NODES", 1)), 1)
