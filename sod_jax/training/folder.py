"""Owning a run folder, and finding where its run stands."""

import logging
import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from sod_jax.errors import SodError
from sod_jax.models.checkpoints import (
    BEST,
    LATEST,
    Checkpoint,
    read_newest_intact,
    remove_unfinished,
    set_aside,
    steps_in,
)

logger = logging.getLogger(__name__)

VARIANT_COPY = "variant.py.txt"  # for the record; the suffix keeps anything from running it
FINAL_RESULTS = "results.json"
_MARKER = ".sod-run"
_OUTPUTS = (
    LATEST,
    BEST,
    "samples",
    "tensorboard",
    "config.yaml",
    "log.jsonl",
    FINAL_RESULTS,
    VARIANT_COPY,
)


@contextmanager
def own_run(run: Path) -> Iterator[None]:
    """Hold the run's lock, which the system releases however the process ends."""
    if run.exists() and not run.is_dir():
        raise SodError(f"--out {run} is a file, not a folder")
    taken = [name for name in _OUTPUTS if (run / name).exists()]
    # A copied run may have lost its hidden marker, but not its checkpoints.
    if taken and not (run / _MARKER).exists() and not steps_in(run / LATEST):
        raise SodError(f"{run} is not a run, and training would replace its {', '.join(taken)}")
    run.mkdir(parents=True, exist_ok=True)
    (run / _MARKER).touch()
    try:
        lock = FileLock(run / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise SodError(f"another process is already training in {run}") from error
    with lock:
        yield


@dataclass(frozen=True)
class Progress:
    """Where a run stands."""

    latest: Checkpoint | None = None
    best_step: int = 0
    best_score: float = -math.inf  # its validation S
    damaged: dict[Path, str] = field(default_factory=dict)  # newer checkpoints, and their faults

    @property
    def done(self) -> int:
        return self.latest.step if self.latest else 0

    @property
    def seconds(self) -> float:
        """How long those steps took."""
        return self.latest.weights.provenance.get("training_seconds", 0) if self.latest else 0

    @property
    def hardware(self) -> str | None:
        """What they ran on."""
        return self.latest.weights.provenance.get("hardware") if self.latest else None


def find_progress(run: Path) -> Progress:
    """Read the newest checkpoints that are intact. Nothing is changed."""
    latest, damaged = read_newest_intact(run / LATEST, with_optimizer=True)
    if latest is None and damaged:
        raise SodError(
            f"{next(iter(damaged.values()))}, and none before it is intact; "
            "name another --out, with --init RUN/best if that exists"
        )
    if latest is None and (run / FINAL_RESULTS).exists():
        raise SodError(
            f"{run} has finished, but its checkpoints are gone, and training it anew would replace "
            "its log and results; name another --out, or delete that folder"
        )
    if latest is None:
        return Progress()
    best, damaged_best = read_newest_intact(run / BEST, with_optimizer=False)
    if best is None:
        return Progress(latest, damaged=damaged | damaged_best)
    score = best.weights.provenance["validation"]["s_measure"]
    return Progress(latest, best.step, score, damaged | damaged_best)


def clear_unfinished(run: Path, progress: Progress) -> None:
    """Remove unfinished saves. Damaged ones, and a fresh start's earlier best, are moved aside."""
    set_aside(progress.damaged)
    if not progress.done and steps_in(run / BEST):
        aside = (run / BEST).rename(run / f"{BEST}.earlier-{uuid.uuid4().hex[:6]}")
        logger.warning("%s has no checkpoint, so it starts afresh; %s is kept", run, aside)
    for folder in (LATEST, BEST):
        remove_unfinished(run / folder)
