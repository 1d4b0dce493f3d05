"""Training and scoring each combination that is not yet done."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sod_jax.config import dump_config, load_config
from sod_jax.data.dataset import DataOptions, Dataset
from sod_jax.data.opening import open_dataset
from sod_jax.errors import SodError
from sod_jax.outputs.stamps import digest, digest_file
from sod_jax.outputs.writing import write_bytes
from sod_jax.sweeps.children import Clock, run_child
from sod_jax.sweeps.planning import Combination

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

    def folder_of(self, combination: Combination) -> Path:
        return self.out / "runs" / combination.folder

    def maps_of(self, combination: Combination) -> Path:
        return self.out / "maps" / combination.folder


def own_share(combinations: Sequence[Combination]) -> Combination | None:
    """In a SLURM job array, this task's combination. The tasks may count from 0 or from 1."""
    task = os.environ.get("SLURM_ARRAY_TASK_ID")
    if task is not None and int(task) > len(combinations):
        raise SodError(
            f"this sweep has {len(combinations)} runs; use --array=0-{len(combinations) - 1}"
        )
    return None if task is None else combinations[int(task) % len(combinations)]


def carry_out(sweep: Sweep, combination: Combination, clock: Clock) -> str:
    """Train and score one combination, each in a process of its own. Return how it stands."""
    run, wanted = sweep.folder_of(combination), _digest_inputs(sweep, combination)
    outputs = (run / SCORES, run / _DONE, sweep.maps_of(combination))
    if all(path.exists() for path in outputs) and (run / _DONE).read_text() == wanted:
        return FINISHED
    variant = [f"--variant={combination.variant}"] if combination.variant else []
    training = [
        *("train", f"--config={combination.config}", f"--out={run}", *variant),
        *(f"--data={data}" for data in sweep.data),
        *(f"--set={override}" for override in combination.overrides),
        *([f"--init={sweep.init}"] if sweep.init else []),
    ]
    scoring = [
        *("evaluate", f"--model={combination.folder}={run}", *variant, *sweep.scoring),
        *(f"--data={data}" for data in sweep.test),
        *(f"--json={run / SCORES}", f"--save-maps={sweep.out / 'maps'}"),
        *["--overwrite"] * sweep.overwrite,
    ]
    for arguments in (training, scoring):
        if clock.is_up:
            return UNFINISHED
        logger.info("%s: sod %s", combination.name, arguments[0])
        if not run_child(arguments, clock):
            return UNFINISHED if clock.is_up else FAILED
    write_bytes(run / _DONE, wanted.encode())
    return FINISHED


def _digest_inputs(sweep: Sweep, combination: Combination) -> str:
    """If any of these changes, `sod train` gets to say whether the run is still the same."""
    config = load_config(combination.config, combination.overrides)
    data = sweep.data or ([config.data] if isinstance(config.data, str) else config.data or ())
    return digest(
        dump_config(config),
        combination.variant and digest_file(Path(combination.variant).expanduser()),
        [_training_set_stamp(x, config.data_options) for x in data],
        list(map(_stamp, sweep.test_sets)),
        [sweep.init, sweep.scoring],
    )


@cache
def _training_set_stamp(data: str, options: DataOptions) -> str:
    return _stamp(open_dataset(data, options, purpose="train"))


def _stamp(dataset: Dataset) -> str:
    statuses = [(path.name, path.stat()) for path in sorted(set(dataset.files()))]
    return digest(
        dataset.name, len(dataset), [(name, x.st_size, x.st_mtime_ns) for name, x in statuses]
    )
