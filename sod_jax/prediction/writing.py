"""Running the jobs that are not yet done."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np
from PIL import Image

from sod_jax.errors import SodError
from sod_jax.levels import to_levels
from sod_jax.models.predictor import Predictor
from sod_jax.models.streaming import stream
from sod_jax.outputs.guard import Guard, Verdict
from sod_jax.outputs.stamps import Stamp, digest, digest_file, subject_by_path, write_png
from sod_jax.outputs.writing import clear_leftovers
from sod_jax.parallel import parallel_map, progress
from sod_jax.prediction.planning import Job
from sod_jax.prediction.rendering import render
from sod_jax.version import __version__

logger = logging.getLogger(__name__)


@dataclass
class Outcome:
    """How many jobs ended in each way. The rest had a photo that could not be read."""

    written: int = 0
    current: int = 0  # their output was up to date
    kept: int = 0  # the guard kept what lay at their output's path


def write_predictions(
    model: Predictor,
    jobs: Sequence[Job],
    output_format: str,
    guard: Guard,
    batch_size: int | None = None,
) -> Outcome:
    """Write every output that can be, and name the photos and the files that stop the others."""
    outcome, recipe = Outcome(), digest(__version__, model.digest, asdict(model.inference))

    def judge(job: Job) -> tuple[Job, Stamp, Verdict]:
        try:
            stamp = Stamp(digest(digest_file(job.photo), output_format), recipe)
        except OSError:
            return job, Stamp(), Verdict.FREE  # reading it will fail too, and give the cause
        return job, stamp, guard.judge(job.output, stamp, subject_by_path(job.photo, output_format))

    def still_to_do() -> Iterator[tuple[Job, Stamp]]:
        for job, stamp, verdict in progress(parallel_map(judge, jobs), len(jobs), model.name):
            if verdict is Verdict.FREE:
                yield job, stamp
            elif verdict is Verdict.CURRENT:
                outcome.current += 1
            else:
                logger.error("%s is kept: it %s", job.output, verdict.value)
                outcome.kept += 1

    def write(task: tuple[Job, Stamp], photo: Image.Image, saliency: np.ndarray) -> int:
        write_png(task[0].output, render(photo, to_levels(saliency), output_format), task[1])
        return 1

    def name(error: SodError) -> None:
        logger.error("%s", error)

    for folder in {job.output.parent for job in jobs}:
        clear_leftovers(folder)
    done = stream(
        model, still_to_do(), lambda task: task[0].photo, write, batch_size=batch_size, skip=name
    )
    outcome.written = sum(done)
    return outcome
