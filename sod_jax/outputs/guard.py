"""The one decision on whether a path may be written."""

import os
from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from pathlib import Path

from sod_jax.errors import SodError
from sod_jax.outputs.stamps import RESULTS, Stamp, holds_scores, read_stamp


class Verdict(Enum):
    """What lies at an output's path. Each value completes a sentence that starts with the path."""

    FREE = "may be written"
    CURRENT = "is up to date"
    INPUT = "is an input of this command, so it is never replaced; name another output"
    NOT_A_FILE = "is not a regular file; name a file to write"
    NOT_FRAMES = "is not a folder of frames alone, so it is never replaced; name another output"
    FOREIGN = "was edited, or sod did not write it; pass --overwrite to replace it"
    RUN_RECORD = "is a run's record of its training; name another output"
    OTHER = "was made for another photo, format or model; pass --overwrite to replace it"


class Guard:
    """Protects a command's inputs always, and anything else that it would lose unless told.

    Args:
        inputs: the files that the command reads. They are only looked at if an output exists.
        overwrite: the user's permission to replace files that are not inputs.
    """

    def __init__(self, inputs: Iterable[Path] = (), *, overwrite: bool = False) -> None:
        self._inputs, self._overwrite = list(inputs), overwrite

    def judge(self, path: Path, stamp: Stamp, *aliases: str) -> Verdict:
        """May an output with `stamp` go to `path`? `aliases` are other names of its subject."""
        if not os.path.lexists(path):
            return Verdict.FREE
        if _identity(path) in self._input_identities:
            return Verdict.INPUT
        if path.exists() and not path.is_file():
            return Verdict.NOT_A_FILE
        if self._overwrite or (path.is_file() and path.stat().st_size == 0):
            return Verdict.FREE
        found = read_stamp(path)
        if found is None:
            return Verdict.FOREIGN
        if found == RESULTS and path.name == "results.json" and not holds_scores(path):
            return Verdict.RUN_RECORD
        if found.subject not in (stamp.subject, *aliases):
            return Verdict.OTHER
        return Verdict.CURRENT if stamp.recipe and found == stamp else Verdict.FREE

    def require(self, path: Path, stamp: Stamp) -> None:
        """Refuse a path that may not be written. Call it before any work."""
        if (verdict := self.judge(path, stamp)) not in (Verdict.FREE, Verdict.CURRENT):
            raise SodError(f"{path} {verdict.value}")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir():
            raise SodError(f"cannot write {path}: {folder} is a file, not a folder")

    @cached_property
    def _input_identities(self) -> set[tuple[int, int]]:
        return set(filter(None, map(_identity, self._inputs)))


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every link to a file, and for every spelling of its name."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
