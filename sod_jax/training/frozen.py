"""Training on a frozen encoder, whose features are computed once."""

import math
import tempfile
from itertools import accumulate
from typing import Any

import jax
import numpy as np

from gcpa_jax.folding import fold_onto_device
from gcpa_jax.ops import true_precision
from gcpa_jax.step import Examples, StepOptions
from sod_jax.config import Config
from sod_jax.parallel import parallel_map, progress
from sod_jax.runtime import cache_folder, compute_dtype
from sod_jax.training.feeding import TrainingData


class FrozenFeatures:
    """The encoder's output for each example, and for its mirror image unless nothing augments.

    They take a few megabytes an example, in a file that goes when the process does.
    """

    def __init__(
        self,
        config: Config,
        data: TrainingData,
        backbone: Any,
        variables: Any,
        options: StepOptions,
    ) -> None:
        self._config, self._data = config, data
        self._views = 1 if config.augmentation == "none" else 2
        own = {kind: tree["backbone"] for kind, tree in variables.items() if "backbone" in tree}
        dtype = compute_dtype(config.precision)
        weights = fold_onto_device(own, dtype)

        @jax.jit
        def encode(weights: Any, pixels: jax.Array) -> list[jax.Array]:
            with true_precision(dtype):
                return list(backbone.apply(weights, options.normalize(pixels)))

        def compute(number: int) -> list[np.ndarray]:
            pixels = self._pixels(*divmod(number, self._views))[None, ..., :3]
            return [np.asarray(level[0], np.float16) for level in encode(weights, pixels)]

        count, self._shapes = self._views * len(data.examples), [x.shape for x in compute(0)]
        with tempfile.TemporaryFile(dir=cache_folder("features")) as file:
            for levels in progress(
                parallel_map(compute, range(count), workers=2), count, "encoding"
            ):
                file.writelines(level.tobytes() for level in levels)
            file.flush()
            self._rows = np.memmap(file, np.float16, "r").reshape(
                len(data.examples), self._views, -1
            )

    def read(self, step: int, positions: np.ndarray) -> Examples:
        """As `TrainingData.read`, with each example mirrored or not, and with its features."""
        coins = np.random.RandomState([self._config.seed, step]).randint(
            self._views, size=len(self._rows)
        )
        views = coins[positions]
        pixels = np.stack([self._pixels(*x) for x in zip(positions.flat, views.flat, strict=True)])
        ends = list(accumulate(map(math.prod, self._shapes)))
        levels = np.split(np.asarray(self._rows[positions, views]), ends[:-1], -1)
        return Examples(
            pixels.reshape(*positions.shape, *pixels.shape[1:]),
            [
                x.reshape(*positions.shape, *shape)
                for x, shape in zip(levels, self._shapes, strict=True)
            ],
        )

    def _pixels(self, position: int, view: int) -> np.ndarray:
        example = self._data.examples[position].read(self._config.teacher_weight)
        return example[:, ::-1] if view else example
