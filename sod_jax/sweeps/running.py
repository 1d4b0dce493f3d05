"""Training and scoring each combination that is not yet done."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sod_jax.config import load_config
from sod_jax.data.dataset import Dataset
from sod_jax.errors import SodError
from sod_jax.evaluation.sources import find_saved_maps
from sod_jax.outputs.stamps import digest
from sod_jax.outputs.writing import write_bytes
from sod_jax.sweeps.children import Clock, run_child
from sod_jax.sweeps.inputs import Inputs
from sod_jax.sweeps.planning import Combination
from sod_jax.training.folder import FINAL_RESULTS
from sod_jax.training.run import with_arguments

logger = logging.getLogger(__name__)

FINISHED, FAILED, UNFINISHED = "finished", "failed", "unfinished"
SCORES = "scores.json"
_DONE = ".sod-sweep"  # in a run's folder: a digest of all that its scores came from


@dataclass(frozen=True)
class Sweep:
    """What all combinations share."""

    out: Path
    data: tuple[str, ...]
    init: str | None
    test: tuple[str, ...]
    test_sets: Sequence[Dataset]
    scoring: tuple[str, ...]  # further arguments of `sod evaluate`
    overwrite: bool

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.test_sets)

    def folder_of(self, combination: Combination) -> Path:
        return self.out / "runs" / combination.folder

    def maps_of(self, combination: Combination) -> Path:
        return self.out / "maps" / combination.label


def own_share(combinations: Sequence[Combination]) -> Combination | None:
    """In a SLURM job array, this task's combination. The tasks may count from 0 or from 1."""
    task = os.environ.get("SLURM_ARRAY_TASK_ID")
    counts_from_zero = os.environ.get("SLURM_ARRAY_TASK_MIN") == "0"
    if task is not None and int(task) > len(combinations) - counts_from_zero:
        raise SodError(
            f"this sweep has {len(combinations)} runs; use --array=0-{len(combinations) - 1}"
        )
    return None if task is None else combinations[int(task) % len(combinations)]


def carry_out(sweep: Sweep, combination: Combination, clock: Clock) -> str:
    """Train and score one combination, each in a process of its own. Return how it stands."""
    run, wanted = sweep.folder_of(combination), _digest_inputs(sweep, combination)
    if not (run / FINAL_RESULTS).exists():  # it may now be trained anew
        (run / _DONE).unlink(missing_ok=True)
    is_scored = _is_scored(sweep, combination, wanted)
    # A variant may import or read anything, so only `sod train` can tell that it is the same.
    if is_scored and not combination.variant:
        return FINISHED
    variant = [f"--variant={combination.variant}"] if combination.variant else []
    training = [
        *("train", f"--config={combination.config}", f"--out={run}", *variant),
        *(f"--data={data}" for data in sweep.data),
        *(f"--set={override}" for override in combination.overrides),
        *([f"--init={sweep.init}"] if sweep.init else []),
    ]
    scoring = [
        *("evaluate", f"--model={combination.label}={run}", *variant, *sweep.scoring),
        *(f"--data={data}" for data in sweep.test),
        *(f"--json={run / SCORES}", f"--save-maps={sweep.out / 'maps'}"),
        *["--overwrite"] * sweep.overwrite,
    ]
    for arguments in [training] if is_scored else [training, scoring]:
        if clock.is_up:
            return UNFINISHED
        if arguments is scoring:  # which may stop with only some of its files replaced
            (run / _DONE).unlink(missing_ok=True)
        logger.info("%s: sod %s", combination.name, arguments[0])
        if not run_child(arguments, clock):
            return UNFINISHED if clock.is_up else FAILED
    write_bytes(run / _DONE, wanted.encode())
    return FINISHED


def _is_scored(sweep: Sweep, combination: Combination, inputs: str) -> bool:
    run = sweep.folder_of(combination)
    if not ((run / SCORES).exists() and (run / _DONE).exists()):
        return False
    if (run / _DONE).read_text() != inputs:
        return False
    try:
        maps = find_saved_maps(sweep.maps_of(combination), None, sweep.test_sets)
    except SodError:
        return False
    return all(map(maps[0].covers, sweep.test_sets))


def _digest_inputs(sweep: Sweep, combination: Combination) -> str:
    config = load_config(combination.config, combination.overrides)
    config = with_arguments(config, sweep.data, sweep.init)
    return digest(sweep.inputs.digest(config), bool(combination.variant), sweep.scoring)
