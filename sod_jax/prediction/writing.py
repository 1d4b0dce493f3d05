"""Running the jobs."""

import logging
from collections.abc import Sequence

import numpy as np
from PIL import Image

from sod_jax.data.images import read_photo
from sod_jax.errors import SodError
from sod_jax.files import write_png
from sod_jax.models.predictor import Predictor
from sod_jax.parallel import progress
from sod_jax.prediction.planning import Job
from sod_jax.prediction.rendering import render, to_levels

logger = logging.getLogger(__name__)


def write_predictions(predictor: Predictor, jobs: Sequence[Job], output_format: str) -> int:
    """Write every readable photo's output, name the others, and return the number written."""

    def read(job: Job) -> Image.Image | None:
        try:
            return read_photo(job.photo)
        except SodError as error:
            logger.error("%s", error)
            return None

    def write(job: Job, saliency: np.ndarray) -> int:
        write_png(
            job.output, render(job.photo, to_levels(saliency), output_format), source=job.photo
        )
        return 1

    return sum(progress(predictor.process(jobs, read, write), len(jobs), predictor.name))
