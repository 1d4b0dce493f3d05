"""Arrays that are computed once, and kept on disk in a folder of bounded size."""

import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock

from sod_jax.errors import SodError
from sod_jax.outputs.stamps import digest
from sod_jax.outputs.writing import atomic, clear_leftovers, write_bytes
from sod_jax.runtime import cache_folder
from sod_jax.version import __version__

DEFAULT_LIMIT_GB = 30
_ENTRY = re.compile(r"[0-9a-f]{16}(\.u8|\.json)")


def cached_array(
    shape: tuple[int, ...],
    fill: Callable[[IO[bytes]], dict[str, Any]],
    *,
    content: Any,
    slot: Any,
    name: str,
) -> tuple[np.ndarray, dict[str, Any]]:
    """A memory-mapped uint8 array, and what `fill` returned when it wrote the array's bytes.

    Args:
        shape: the array's.
        fill: writes it. It is only called if no entry has the same `content`.
        content: JSON values that change whenever the array would, and hold no folder's name.
        slot: JSON values that say where it comes from. An earlier entry of this slot is dropped.
        name: what to call it in an error.
    """
    folder, size = cache_folder("datasets"), int(np.prod(shape))
    pixels = folder / f"{digest(__version__, shape, content)}.u8"
    summary = pixels.with_suffix(".json")  # written last, so it vouches for the pixels
    with FileLock(folder / ".lock"):
        clear_leftovers(folder)
        if not (summary.exists() and pixels.exists() and pixels.stat().st_size == size):
            _make_room(folder, size, digest(slot))
            if shutil.disk_usage(folder).free < size:
                raise SodError(
                    f"the decoded copy of {name} needs {size // 10**6} MB in {folder}; "
                    "free some space, or set SOD_CACHE to a folder on a larger disk"
                )
            # Plain writes, because a full disk kills a process that writes through a memory map.
            with atomic(pixels) as temporary, temporary.open("wb") as file:
                found = fill(file)
        else:
            found = json.loads(summary.read_bytes())["found"]
        write_bytes(summary, json.dumps({"slot": digest(slot), "found": found}).encode())
        return np.memmap(pixels, np.uint8, "r", shape=shape), found


def _make_room(folder: Path, needed: int, slot: str) -> None:
    """Drop what is outdated, and then what was used longest ago. A run keeps what it has mapped."""
    room = float(os.environ.get("SOD_CACHE_GB") or DEFAULT_LIMIT_GB) * 1e9 - needed
    # SOD_CACHE may name a folder that has other things in it.
    ours = {path for path in folder.iterdir() if _ENTRY.fullmatch(path.name)}
    summaries = sorted(
        (x for x in ours if x.suffix == ".json"),
        key=lambda path: path.stat().st_mtime_ns,
        reverse=True,
    )
    kept: set[Path] = set()
    for summary in summaries:
        pixels = summary.with_suffix(".u8")
        if pixels.exists() and json.loads(summary.read_bytes())["slot"] != slot:
            room -= pixels.stat().st_size
            kept |= {summary, pixels} if room >= 0 else set()
    for path in ours - kept:
        with suppress(PermissionError):  # Windows keeps a file that is in use
            path.unlink()
