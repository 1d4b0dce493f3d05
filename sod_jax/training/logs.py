"""What a run shows and logs: a progress bar, JSON lines, TensorBoard and sample pictures."""

import json
import logging
import math
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from PIL import Image
from tqdm import tqdm

from sod_jax.outputs.stamps import write_png
from sod_jax.outputs.writing import write_bytes
from sod_jax.reporting.histories import LOG, read_log

logger = logging.getLogger(__name__)


class RunLog:
    """Logs for the steps after `done`. Whatever an earlier attempt logged past it is dropped.

    Args:
        run: the run folder.
        done: the step that the run starts from.
        steps: its length.
        step_size: the examples of one step.
        rates: each step's learning rate, if it is known.
    """

    def __init__(
        self, run: Path, done: int, steps: int, step_size: int, rates: np.ndarray | None
    ) -> None:
        # Here, since its imports change the environment.
        from sod_jax.training.tensorboard import TensorBoardWriter

        self._run, self._step_size, self._rates = run, step_size, rates
        kept = [json.dumps(row) + "\n" for row in read_log(run) if row["step"] <= done]
        write_bytes(run / LOG, "".join(kept).encode())
        self._board = TensorBoardWriter(run / "tensorboard", first_step=done + 1)
        self._bar = tqdm(
            total=steps,
            initial=done,
            bar_format="{l_bar}{bar}| {n}/{total} [{elapsed}, {remaining} left{postfix}]",
            mininterval=0.2 if sys.stderr.isatty() else 10,
        )
        self._noted: list[Mapping[str, float]] = []
        self._since = self._began = self._began_before = time.perf_counter()

    def note(self, measurements: Mapping[str, float], began: float) -> None:
        """Count one step, which was sent to the devices at the time `began`."""
        self._noted.append(measurements)
        self._began = began
        self._bar.update()

    def training(self, step: int) -> None:
        """Log the mean measurements and the speed since the last call."""
        now, noted = time.perf_counter(), self._noted
        values = {name: float(np.mean([x[name] for x in noted])) for name in ("loss", *noted[0])}
        # Steps are read in a burst before a save, and sent in one after it.
        seconds = max(now - self._since, self._began - self._began_before)
        speed = values["images_per_second"] = len(noted) * self._step_size / seconds
        self._noted, self._since, self._began_before = [], now, self._began
        self._bar.set_postfix_str(f"loss {values['loss']:.4f}, {speed:.1f} images/s", refresh=False)
        if self._rates is not None:
            values["learning_rate"] = float(self._rates[step - 1])
        if peak := (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use"):
            values["peak_device_gb"] = peak / 1e9
        self._write(step, {name: x for name, x in values.items() if math.isfinite(x)})

    def validation(self, step: int, scores: Mapping[str, float]) -> None:
        self._write(step, {f"validation/{name}": value for name, value in scores.items()})
        self._bar.clear()
        logger.info("step %d, validation: %s", step, format_scores(scores))

    def samples(self, step: int, sheet: Image.Image) -> None:
        write_png(self._run / "samples" / f"{step:07d}.png", sheet)
        self._board.add_image("samples", np.asarray(sheet), step)

    def _write(self, step: int, values: Mapping[str, float]) -> None:
        with (self._run / LOG).open("a", newline="\n") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self._board.add_scalar(name, value, step)

    def close(self) -> None:
        self._bar.close()
        self._board.close()


def format_scores(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
