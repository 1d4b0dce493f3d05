"""Atomic writes. A file is whole or absent, and a killed writer's leftovers are cleared."""

import os
import re
import shutil
import socket
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sod_jax.errors import SodError

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_TEMPORARY = re.compile(r"\.sod-(?:(?P<host>[0-9a-f]{8})-(?P<process>\d+)-)?[0-9a-f]{32}(\.\w+)?")
_ABANDONED_AFTER = 3600  # seconds, for a file whose writer cannot be asked about
_cleared: set[Path] = set()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    with _temporary_for(path) as temporary:
        yield temporary
        temporary.replace(path)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """`atomic`, for a new folder. All that an earlier one at `path` holds is deleted."""
    with _temporary_for(path) as temporary, _temporary_for(path) as earlier:
        temporary.mkdir()
        yield temporary
        if path.exists():
            path.rename(earlier)
        temporary.rename(path)


@contextmanager
def _temporary_for(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.parent.absolute() not in _cleared:
        clear_leftovers(path.parent)
    temporary = path.with_name(f".sod-{_HOST}-{os.getpid()}-{uuid.uuid4().hex}")
    try:
        yield temporary
    except OSError as error:
        raise SodError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        _remove(temporary)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a whole file atomically."""
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def clear_leftovers(folder: Path) -> None:
    """Delete the temporary files of writers that are gone."""
    _cleared.add(folder.absolute())
    for path in folder.glob(".sod-*"):
        with suppress(OSError):  # another process may be clearing too
            if (name := _TEMPORARY.fullmatch(path.name)) and _is_abandoned(path, name):
                _remove(path)


def _is_abandoned(path: Path, name: re.Match[str]) -> bool:
    from psutil import pid_exists

    if name["host"] == _HOST:
        return not pid_exists(int(name["process"]))
    return time.time() - path.stat().st_mtime > _ABANDONED_AFTER
