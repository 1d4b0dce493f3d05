"""Running the jobs that are not yet done."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from PIL import Image

from sod_jax.errors import SodError
from sod_jax.imaging.reading import Record
from sod_jax.models.predictor import Predictor
from sod_jax.models.streaming import Finding, stream
from sod_jax.outputs.guard import Guard, Verdict
from sod_jax.outputs.pictures import encode_picture
from sod_jax.outputs.stamps import Stamp, digest, digest_file, subject_by_path
from sod_jax.outputs.writing import clear_leftovers
from sod_jax.parallel import parallel_map, progress
from sod_jax.prediction.clips import write_clip
from sod_jax.prediction.destinations import STREAM, deliver
from sod_jax.prediction.planning import Job
from sod_jax.rendering.style import Style
from sod_jax.version import __version__
from sod_jax.video.frame_folders import judge_frames

logger = logging.getLogger(__name__)


@dataclass
class Outcome:
    """How many jobs ended in each way. The rest failed, and the log names each."""

    written: int = 0
    current: int = 0  # their output was up to date
    kept: int = 0  # the guard kept what lay at their output's path


@dataclass
class Writer:
    """Writes every output that it can, and names the inputs and the files that stop the others."""

    model: Predictor
    style: Style
    guard: Guard
    outcome: Outcome = field(default_factory=Outcome)

    def run(self, jobs: Sequence[Job]) -> Outcome:
        for folder in {job.output.parent for job in jobs if job.output != STREAM}:
            clear_leftovers(folder)
        recipe = digest(
            __version__, self.model.digest, self.model.describe(), self.style.describe()
        )
        photos = self._still_to_do([job for job in jobs if job.kind == "photo"], recipe)
        done = stream(self.model, photos, lambda task: task[0].source, self._write, skip=_report)
        self.outcome.written += sum(done)
        for job, stamp in self._still_to_do([job for job in jobs if job.kind != "photo"], recipe):
            try:
                empty_frames = write_clip(self.model, job, self.style, stamp)
            except SodError as error:
                _report(job, error)
                continue
            self.outcome.written += 1
            if empty_frames:
                self._name_empty(f"{job.source}, in {empty_frames} frame(s),")
        return self.outcome

    def _still_to_do(self, jobs: Sequence[Job], recipe: str) -> Iterator[tuple[Job, Stamp]]:
        judged = parallel_map(lambda job: (job, *self._judge(job, recipe)), jobs)
        for job, stamp, verdict in progress(judged, len(jobs), self.model.name):
            if verdict is Verdict.FREE:
                yield job, stamp
            elif verdict is Verdict.CURRENT:
                self.outcome.current += 1
            else:
                logger.error("%s is kept: it %s", job.output, verdict.value)
                self.outcome.kept += 1

    def _judge(self, job: Job, recipe: str) -> tuple[Stamp, Verdict]:
        source, output_format = job.source, self.style.format
        try:
            content = source.stamp if isinstance(source, Record) else digest_file(source)
        except OSError:
            return Stamp(), Verdict.FREE  # reading it will fail too, and give the cause
        stamp = Stamp(digest(content, output_format), recipe)
        if job.output == STREAM:
            return stamp, Verdict.FREE
        if job.is_frames:
            return stamp, judge_frames(self.guard, job.output, stamp)
        aliases = [] if isinstance(source, Record) else [subject_by_path(source, output_format)]
        return stamp, self.guard.judge(job.output, stamp, *aliases)

    def _write(self, task: tuple[Job, Stamp], photo: Image.Image, found: Finding) -> bool:
        job, stamp = task
        if found.is_empty:
            self._name_empty(job.source)
        picture = self.model.render(photo, found, self.style)
        try:
            content = encode_picture(picture, job.file_type, stamp, exact=self.style.is_exact)
        except SodError as error:
            logger.error("%s: %s", job.source, error)
            return False
        try:
            deliver(job.output, content)
        except (FileExistsError, NotADirectoryError):
            logger.error("cannot write %s: a file has the name of its folder", job.output)
            return False
        return True

    def _name_empty(self, name: object) -> None:
        fate = "its result may mark nothing real"
        if self.model.inference.clear_empty:
            fate = "its result is empty; --no-empty-check gives the model's best guess"
        logger.warning("%s seems to have no subject, so %s", name, fate)


def _report(_: object, error: SodError) -> None:
    logger.error("%s", error)
