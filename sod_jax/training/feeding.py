"""Which pairs train and which validate, and the examples of each step."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import jax
import numpy as np

from gcpa_jax.step import Examples, distribute
from sod_jax.config import Config
from sod_jax.data.dataset import Dataset, concatenate
from sod_jax.data.opening import open_dataset, open_validation_split
from sod_jax.data.overlap import require_apart
from sod_jax.data.unlabelled import find_unlabelled
from sod_jax.errors import SodError
from sod_jax.models.predictor import Predictor
from sod_jax.parallel import parallel_map
from sod_jax.training.examples import decode_dataset, label_photos
from sod_jax.training.holding_out import divide


@dataclass(frozen=True)
class Sources:
    """A run's data, paired but not yet decoded."""

    datasets: list[Dataset]
    validation: list[Dataset | None]  # for each dataset, the set that validates in its stead
    unlabelled: list[Path]


@dataclass(frozen=True)
class Example:
    """Where one training example lies: a row of `pixels`, and of `taught` if a teacher saw it."""

    pixels: np.ndarray
    taught: np.ndarray | None
    row: int

    def read(self, teacher_weight: float) -> np.ndarray:
        example = np.array(self.pixels[self.row])
        if self.taught is not None:
            mask, taught = example[..., 3], self.taught[self.row, ..., 3]
            example[..., 3] = np.rint(mask + np.float32(teacher_weight) * (np.int16(taught) - mask))
        return example


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset  # all labelled pairs, held out or not
    examples: list[Example]
    validation: Dataset | None
    digests: dict[str, str | None]
    held_out_patches: np.ndarray | None = None  # what validates an edge refiner

    def steps(self, config: Config) -> int:
        """The length of the run."""
        return config.steps or math.ceil(config.epochs * len(self.examples) / config.step_size)

    def read(self, config: Config, _: int, positions: np.ndarray) -> Examples:
        """The examples at `positions`, which have the axes of a step's input."""
        chosen = [self.examples[x] for x in positions.ravel()]
        pixels = np.empty((len(chosen), *chosen[0].pixels.shape[1:]), np.uint8)
        for place, example in enumerate(chosen):
            pixels[place] = example.read(config.teacher_weight)
        return Examples(pixels.reshape(*positions.shape, *pixels.shape[1:]))


def batches(
    config: Config, count: int, steps: range, read: Callable[[int, np.ndarray], Examples]
) -> Iterator[Examples]:
    """This process's share of each step's examples, read and sent ahead on threads."""

    def share(step: int) -> Examples:
        in_order = np.array(batch_positions(step, config.step_size, count, config.seed))
        positions = in_order.reshape(
            config.accumulate, jax.process_count(), jax.local_device_count(), -1
        )
        return distribute(read(step, positions[:, jax.process_index()].swapaxes(0, 1)))

    return parallel_map(share, steps, workers=2)


def open_sources(config: Config) -> Sources:
    """Find every file, so that a mistake shows before anything is decoded."""
    if not config.data:
        raise SodError(f"config {config.name} needs a dataset; name one with --data")
    names = [config.data] if isinstance(config.data, str) else list(dict.fromkeys(config.data))
    datasets = [open_dataset(name, config.data_options, purpose="train") for name in names]
    masks_only = replace(config.data_options, targets=())
    if config.validation.data:
        second = open_dataset(config.validation.data, masks_only, purpose="val")
        advice = "name another validation.data, or use validation.fraction"
        require_apart([second], datasets, advice)
        validation: list[Dataset | None] = [second] * len(names)
    else:
        validation = [open_validation_split(name, masks_only) for name in names]
        advice = "take them out of its val split, or give the data as FOLDER:train to use none"
        require_apart(list(filter(None, validation)), datasets, advice)
    in_use = [*datasets, *filter(None, validation)]
    unlabelled = [] if config.unlabelled is None else find_unlabelled(config.unlabelled, in_use)
    return Sources(datasets, validation, unlabelled)


def prepare_data(
    config: Config, sources: Sources, side: int, teacher: Predictor | None
) -> TrainingData:
    """Decode the sets, and hold out a split of each that has no set to validate on."""
    examples: list[Example] = []
    contents, held_outs, validations = [], [], {}
    fractions = [0 if second else config.validation.fraction for second in sources.validation]
    divisions = divide(sources.datasets, fractions)
    for dataset, second, (held_out, validating) in zip(
        sources.datasets, sources.validation, divisions, strict=True
    ):
        decoded, taught = decode_dataset(dataset, side), None
        if teacher and config.teacher_weight:
            photos = [pair.require_photo() for pair in dataset.pairs]
            taught = label_photos(teacher, photos, side, origin=dataset.origin).pixels
        rows = sorted(set(range(len(dataset))) - set(held_out))
        examples += [Example(decoded.pixels, taught, row) for row in rows]
        contents.append(f"{len(dataset)} pairs, {decoded.digest}")
        held_outs.append(str(held_out))
        if second or validating:
            validation = second or dataset.subset(validating)
            validations[validation.origin] = validation

    seconds = {x.origin: x for x in sources.validation if x}.values()
    digests = {
        "training data": " + ".join(contents),
        "held-out pairs": hashlib.sha256("".join(held_outs).encode()).hexdigest()[:16],
        "validation data": " + ".join(decode_dataset(x, side).digest for x in seconds) or None,
        "teacher's weights": teacher.digest if teacher else None,
        "unlabelled photos": None,
    }
    if teacher and sources.unlabelled:
        origin = str(Path(str(config.unlabelled)).resolve())
        labelled = label_photos(teacher, sources.unlabelled, side, origin=origin)
        examples += [Example(labelled.pixels, None, row) for row in range(len(labelled.pixels))]
        digests["unlabelled photos"] = labelled.digest
    validated = concatenate(list(validations.values())) if validations else None
    return TrainingData(concatenate(sources.datasets), examples, validated, digests)


def batch_positions(step: int, batch_size: int, count: int, seed: int) -> list[int]:
    """A step's part of an endless chain of shuffles of `count` pairs. It needs no state."""
    places = range(step * batch_size, (step + 1) * batch_size)
    return [int(_shuffle(seed, place // count, count)[place % count]) for place in places]


@lru_cache(maxsize=8)
def _shuffle(seed: int, epoch: int, count: int) -> np.ndarray:
    # RandomState, because NumPy keeps its stream fixed across releases.
    return np.random.RandomState([seed, epoch]).permutation(count)
