"""What a run shows and logs: a progress bar, JSON lines, TensorBoard and sample pictures."""

import json
import logging
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from PIL import Image
from tqdm import tqdm

from sod_jax.files import write_bytes, write_png

logger = logging.getLogger(__name__)


class Journal:
    """Logs for the steps after `start`. Whatever an earlier attempt logged past it is dropped."""

    def __init__(self, run: Path, *, start: int, steps: int, batch_size: int) -> None:
        from sod_jax.training.board import Board  # here, since its imports change the environment

        self._run, self._batch_size = run, batch_size
        self._log = run / "log.jsonl"
        lines = self._log.read_bytes().splitlines(keepends=True) if self._log.exists() else []
        kept = [x for x in lines if x.endswith(b"}\n") and json.loads(x)["step"] <= start]
        write_bytes(self._log, b"".join(kept))
        self._board = Board(run / "tensorboard", first_step=start + 1)
        self._bar = tqdm(
            total=steps,
            initial=start,
            bar_format="{l_bar}{bar}| {n}/{total} [{elapsed}, {remaining} left{postfix}]",
            mininterval=0.2 if sys.stderr.isatty() else 10,
        )
        self._losses: list[float] = []
        self._since = time.perf_counter()

    def note_loss(self, loss: float) -> None:
        self._losses.append(loss)
        self._bar.update()

    def log_training(self, step: int) -> None:
        """Log the mean loss and the speed since the last call."""
        if not self._losses:
            return
        now, loss = time.perf_counter(), float(np.mean(self._losses))
        speed = len(self._losses) * self._batch_size / (now - self._since)
        self._losses, self._since = [], now
        self._bar.set_postfix_str(f"loss {loss:.4f}, {speed:.1f} images/s", refresh=False)
        values = {"loss": loss, "images_per_second": speed}
        if peak := (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use"):
            values["peak_device_gb"] = peak / 1e9
        self._write(step, values)

    def log_validation(self, step: int, scores: Mapping[str, float]) -> None:
        self._write(step, {f"validation/{name}": value for name, value in scores.items()})
        self._bar.clear()
        logger.info("step %d, validation: %s", step, format_scores(scores))

    def log_samples(self, step: int, sheet: Image.Image) -> None:
        write_png(self._run / "samples" / f"{step:07d}.png", sheet)
        self._board.add_image("samples", np.asarray(sheet), step)

    def _write(self, step: int, values: Mapping[str, float]) -> None:
        with self._log.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self._board.add_scalar(name, value, step)

    def close(self) -> None:
        self._bar.close()
        self._board.close()


def format_scores(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
