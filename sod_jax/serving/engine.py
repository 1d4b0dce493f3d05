"""Running requests through a model's stages, in batches of those that wait together."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from sod_jax.errors import SodError
from sod_jax.imaging.reading import Source
from sod_jax.models.predictor import Predictor
from sod_jax.models.streaming import Finding, stream

_WORKERS = 3  # one batch is being read, one computed and one finished


@dataclass(eq=False)
class Task:
    model: Predictor
    photo: Source
    consume: Callable[[Image.Image, Finding], Any]
    result: Future[Any] = field(default_factory=Future)  # cancel it to skip the task

    def runs_with(self, other: "Task") -> bool:
        mine, theirs = self.model, other.model
        return mine.inference == theirs.inference and mine.stages is theirs.stages


class Engine:
    """No task waits for company: a batch is whatever has queued while the workers were busy."""

    def __init__(self, workers: int = _WORKERS) -> None:
        self._waiting: list[Task] = []
        self._changed = threading.Condition()
        for _ in range(workers):
            threading.Thread(target=self._work, daemon=True).start()

    def submit(self, task: Task) -> Future[Any]:
        with self._changed:
            # Abandoned uploads leave now, and not only when their turn would have come.
            self._waiting = [x for x in (*self._waiting, task) if not x.result.cancelled()]
            self._changed.notify()
        return task.result

    def _work(self) -> None:
        while True:
            _run(self._take_batch())

    def _take_batch(self) -> list[Task]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            first = self._waiting[0]
            batch = list(filter(first.runs_with, self._waiting))[: first.model.images_in_a_batch()]
            self._waiting = [task for task in self._waiting if task not in batch]
        return [task for task in batch if task.result.set_running_or_notify_cancel()]


def _run(batch: list[Task]) -> None:
    def fail(task: Task, error: Exception) -> None:
        task.result.set_exception(error)

    def finish(task: Task, photo: Image.Image, found: Finding) -> None:
        try:
            task.result.set_result(task.consume(photo, found))
        except SodError as error:
            fail(task, error)

    try:
        if batch:
            list(stream(batch[0].model, batch, lambda task: task.photo, finish, skip=fail))
    except Exception as error:  # the server's own failure, such as running out of memory
        for task in batch:
            if not task.result.done():
                fail(task, RuntimeError(error))
