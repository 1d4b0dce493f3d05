"""The process and its devices."""

import logging
import os
import platform
import re
from functools import cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

logger = logging.getLogger(__name__)

CORES = (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
PRECISIONS = ("auto", "float32", "bfloat16")
NVIDIA_DEVICE = Path("/dev/nvidiactl")


def cache_folder(purpose: str) -> Path:
    """A folder that only this user can write, since compiled code is loaded from there."""
    folder = Path(os.environ.get("SOD_CACHE") or user_cache_path("sod-jax")) / purpose
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def configure() -> None:
    """Set the process-wide options that the command line uses. Call it before JAX computes.

    Values that are already set, in the environment or in JAX's config, are kept.
    """
    # OpenBLAS's idle threads spin, and take the cores from XLA's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if NVIDIA_DEVICE.exists():
        _mention_idle_gpu()
    if CORES <= 4:  # more would queue for one arena
        from sod_jax.heap import keep_freed_memory

        keep_freed_memory()

    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        try:
            jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        except OSError as error:
            logger.warning("compiling without a cache (%s); set SOD_CACHE to a folder", error)
        # JAX's own value is one second, which would leave most of our programs uncached.
        option = "jax_persistent_cache_min_compile_time_secs"
        if option.upper() not in os.environ and jax.config.values[option] == 1:
            jax.config.update(option, 0)


@cache
def _mention_idle_gpu() -> None:
    from importlib.metadata import entry_points

    if not entry_points(group="jax_plugins") and os.environ.get("JAX_PLATFORMS") != "cpu":
        logger.warning(
            "this machine has an NVIDIA card, but JAX is installed for the CPU only; "
            'to use the card, run: pip install "jax[cuda13]" (cuda12 for older cards and drivers)'
        )


def compute_dtype(precision: str = "auto") -> Any:
    """For "auto", bfloat16 on accelerators that have it, and float32 elsewhere."""
    import jax
    import jax.numpy as jnp

    from gcpa_jax.ops import devices

    if precision != "auto":
        return jnp.dtype(precision)
    before_ampere = (devices.cuda_capability() or 8) < 8
    return jnp.dtype("float32" if jax.default_backend() == "cpu" or before_ampere else "bfloat16")


def describe_hardware() -> str:
    """The devices that JAX computes on, as a table would name them."""
    import jax

    if jax.default_backend() != "cpu":
        return f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{CORES * jax.process_count()} cores of {name[1] if name else platform.machine()}"
