"""Which pairs train and which validate, and the batch of each step."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import jax
import numpy as np

from sod_jax.config import Config
from sod_jax.data.dataset import Dataset
from sod_jax.data.folders import Purpose
from sod_jax.data.opening import open_dataset
from sod_jax.errors import SodError
from sod_jax.parallel import parallel_map
from sod_jax.training.cache import cached_examples


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    pixels: np.ndarray
    indices: list[int]  # of the pairs that train
    validation: Dataset | None
    digests: dict[str, str | None]

    def steps(self, config: Config) -> int:
        """The length of the run."""
        return config.steps or math.ceil(config.epochs * len(self.indices) / config.batch_size)

    def batches(self, config: Config, start: int) -> Iterator[np.ndarray]:
        """This process's share of each batch from step `start` on, read ahead on threads."""
        indices = np.array(self.indices)

        def read(step: int) -> np.ndarray:
            chosen = indices[batch_positions(step, config.batch_size, len(indices), config.seed)]
            shares = chosen.reshape(jax.process_count(), jax.local_device_count(), -1)
            return np.asarray(self.pixels[shares[jax.process_index()]])

        return parallel_map(read, range(start, self.steps(config)), workers=2)


def open_training_sets(config: Config) -> tuple[Dataset, Dataset | None]:
    """The training set and any second set for validation, paired but not yet decoded."""

    def open_set(data: str, purpose: Purpose) -> Dataset:
        keys = {"image_key": config.image_key, "mask_key": config.mask_key}
        return open_dataset(
            data, purpose=purpose, need_photos=True, foreground=config.foreground, **keys
        )

    if not config.data:
        raise SodError(f"config {config.name} needs a dataset; name one with --data")
    second = config.validation.data
    return open_set(config.data, "train"), open_set(second, "test") if second else None


def prepare_data(
    config: Config, dataset: Dataset, second: Dataset | None, side: int
) -> TrainingData:
    """Decode the sets, and hold out a split unless there is a second set."""
    examples = cached_examples(dataset, side)
    held_out = [] if second else hold_out(dataset, config.validation.fraction)
    digests = {
        "training data": f"{len(dataset)} pairs, {examples.digest}",
        "held-out pairs": hashlib.sha256(str(held_out).encode()).hexdigest()[:16],
        "validation data": cached_examples(second, side).digest if second else None,
    }
    indices = sorted(set(range(len(dataset))) - set(held_out))
    validation = dataset.subset(held_out) if held_out else second
    return TrainingData(dataset, examples.pixels, indices, validation, digests)


def hold_out(dataset: Dataset, fraction: float) -> list[int]:
    """A split that depends on names alone, so that runs with any seed validate alike."""
    count = min(math.ceil(round(fraction * len(dataset), 6)), len(dataset) - 1)
    ranks = [hashlib.sha256(ascii(pair.name).encode()).digest() for pair in dataset.pairs]
    return sorted(sorted(range(len(dataset)), key=ranks.__getitem__)[:count])


def batch_positions(step: int, batch_size: int, count: int, seed: int) -> list[int]:
    """A step's part of an endless chain of shuffles of `count` pairs. It needs no state."""
    places = range(step * batch_size, (step + 1) * batch_size)
    return [int(_shuffle(seed, place // count, count)[place % count]) for place in places]


@lru_cache(maxsize=4)
def _shuffle(seed: int, epoch: int, count: int) -> np.ndarray:
    # RandomState, because NumPy keeps its stream fixed across releases.
    return np.random.RandomState([seed, epoch]).permutation(count)
