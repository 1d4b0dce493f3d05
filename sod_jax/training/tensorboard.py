"""TensorBoard events, written at once: the library's writer thread hangs a run on a full disk."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto import event_pb2

_EVENTS: Any = event_pb2


class TensorBoardWriter:
    """Events for the steps from `first_step` on."""

    def __init__(self, folder: Path, *, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        self._writer = EventsWriter(str(folder / "events"))
        # This makes TensorBoard drop what an interrupted attempt logged from here on.
        self._write(first_step, session_log=_EVENTS.SessionLog(status=_EVENTS.SessionLog.START))

    def add_scalar(self, name: str, value: float, step: int) -> None:
        self._write(step, summary=summary.scalar(name, value))

    def add_image(self, name: str, pixels: np.ndarray, step: int) -> None:
        self._write(step, summary=summary.image(name, pixels, dataformats="HWC"))

    def _write(self, step: int, **content: Any) -> None:
        self._writer.write_event(_EVENTS.Event(wall_time=time.time(), step=step, **content))
        self._writer.flush()

    def close(self) -> None:
        with suppress(OSError, ValueError):  # a failed write has been reported already
            self._writer.close()
