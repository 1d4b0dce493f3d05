"""Owning a run folder, and finding where its run stands."""

import logging
import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
from sod_jax.training.cluster import is_leader
from sod_jax.training.identity import require_same

logger = logging.getLogger(__name__)

_MARKER = ".sod-run"
_OUTPUTS = (LATEST, BEST, "samples", "tensorboard", "config.yaml", "log.jsonl", "results.json")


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


def find_progress(run: Path, identity: dict[str, Any]) -> tuple[Checkpoint | None, int, float]:
    """The checkpoint to resume from, if any, and the step and S of the best one so far."""
    latest, damaged = read_newest_intact(run / LATEST, with_optimizer=True)
    if latest is None and damaged:
        raise SodError(
            f"{next(iter(damaged.values()))}, and none before it is intact; "
            "name another --out, with --init RUN/best if that exists"
        )
    if latest is None:
        return None, 0, -math.inf
    require_same(latest.identity, identity, run)
    best, damaged_best = read_newest_intact(run / BEST, with_optimizer=False)
    if is_leader():
        set_aside(damaged | damaged_best)
    if best is None:
        return latest, 0, -math.inf
    return latest, best.step, best.weights.provenance["validation"]["s_measure"]


def clear_leftovers(run: Path, *, resuming: bool) -> None:
    """Remove unfinished saves. A fresh start moves earlier best weights aside, and keeps them."""
    if not resuming and steps_in(run / BEST):
        aside = (run / BEST).rename(run / f"{BEST}.earlier-{uuid.uuid4().hex[:6]}")
        logger.warning("%s has no checkpoint, so it starts afresh; %s is kept", run, aside)
    for folder in (LATEST, BEST):
        remove_unfinished(run / folder)
