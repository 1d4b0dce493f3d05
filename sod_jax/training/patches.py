"""The edge refiner's data, generated from a run's datasets, and its validation."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import flax.linen as nn
import jax
import numpy as np
from PIL import Image

from sod_jax import metrics
from sod_jax.config import Config
from sod_jax.data.audit import MaskAudit, Remarks, remark_on
from sod_jax.data.changes import stamps_of
from sod_jax.data.composites.composing import Material
from sod_jax.data.composites.patches import TARGETS, draw_patches
from sod_jax.data.dataset import Dataset, concatenate
from sod_jax.imaging.reading import read_photo
from sod_jax.imaging.resizing import flatten, resize_map
from sod_jax.levels import to_levels
from sod_jax.matting.refiner import refine_tiles
from sod_jax.models.predictor import Predictor
from sod_jax.models.weights import Weights
from sod_jax.outputs.stamps import digest
from sod_jax.parallel import parallel_map, progress
from sod_jax.reporting.sheets import grid
from sod_jax.training.cache import cached_array
from sod_jax.training.cluster import stop_if_any_is_signalled
from sod_jax.training.examples import label_photos
from sod_jax.training.feeding import Example, Sources, TrainingData
from sod_jax.training.holding_out import divide
from sod_jax.training.logs import RunLog

TAUGHT_EVERY = 4  # a teacher sees this share of the photos, since it takes longer than all else
_LONGEST_SIDE = 600  # of the photos that patches are cut from
_SAMPLES = 12


def prepare_patches(
    config: Config, sources: Sources, side: int, teacher: Predictor | None
) -> TrainingData:
    """`config.patches` for each pair. Those of the held-out pairs validate."""
    dataset, taught = concatenate(sources.datasets), None
    if teacher:
        photos = [pair.require_photo() for pair in dataset.pairs[::TAUGHT_EVERY]]
        taught = label_photos(teacher, photos, teacher.side, origin=dataset.origin).pixels
    [(held_out, validating)] = divide([dataset], [config.validation.fraction])
    settings = [config.seed, held_out, teacher and teacher.digest]
    pixels, found = cached_array(
        (len(dataset) * config.patches, side, side, 4 + len(TARGETS)),
        partial(_write_patches, config, dataset, held_out, taught, side),
        content=[*settings, *stamps_of(dataset)],
        slot=[dataset.origin, "patches"],
        name=f"{dataset.name}'s patches",
    )
    MaskAudit(**found["audit"]).conclude(dataset.name)
    pair_of_patch = np.arange(len(pixels)) // config.patches
    trains, validates = ~np.isin(pair_of_patch, held_out), np.isin(pair_of_patch, validating)
    examples = [Example(pixels, None, row) for row in np.flatnonzero(trains).tolist()]
    digests = {"training data": found["digest"], "teacher's weights": teacher and teacher.digest}
    if held_out != validating:  # the settings alone do not tell the split
        digests["held-out pairs"] = digest(held_out)
    validation = dataset.subset(validating) if validating else None
    return TrainingData(dataset, examples, validation, digests, pixels[validates])


def _write_patches(
    config: Config,
    dataset: Dataset,
    held_out: list[int],
    taught: np.ndarray | None,
    side: int,
    file: IO[bytes],
) -> dict[str, Any]:
    training = np.setdiff1d(np.arange(len(dataset)), held_out)

    def read(index: int) -> Image.Image:
        photo = flatten(read_photo(dataset.pairs[index].require_photo())).copy()
        photo.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        return photo

    def draw(index: int) -> tuple[np.ndarray, bytes, Remarks]:
        random = np.random.default_rng([config.seed, index])
        photo, mask = read(index), dataset.read_mask(dataset.pairs[index])
        other = read(int(random.choice(held_out if index in held_out else training)))
        truth, coarse = Image.fromarray(resize_map(mask.target, photo.size)), None
        if taught is not None and index % TAUGHT_EVERY == 0:
            coarse = Image.fromarray(resize_map(taught[index // TAUGHT_EVERY, ..., 3], photo.size))
        patches = draw_patches(random, Material(photo, truth, other), coarse, side, config.patches)
        # Of the sources, since the patches' last digits differ between machines.
        checksum = hashlib.sha256(photo.tobytes() + truth.tobytes()).digest()
        return patches, checksum, remark_on(mask)

    of_all, audit = hashlib.sha256(), MaskAudit(dataset.options.foreground)
    drawn = progress(parallel_map(draw, range(len(dataset))), len(dataset), "generating")
    for pair, (patches, checksum, remarks) in zip(dataset.pairs, drawn, strict=True):
        file.write(patches.tobytes())
        of_all.update(checksum)
        audit.add(pair.name, remarks)
    return {"digest": of_all.hexdigest()[:16], "audit": vars(audit)}


@dataclass(frozen=True)
class PatchValidator:
    network: nn.Module
    patches: np.ndarray
    log: RunLog | None

    def __call__(self, weights: Weights, step: int, signals: Sequence[int]) -> dict[str, float]:
        """The mean scores of the held-out patches' mattes, or none if there are none."""
        if not len(self.patches):
            return {}
        variables, truths = jax.device_put(weights.variables), self.patches[..., 3]
        inputs = self.patches[..., [0, 1, 2, -1]]
        refined = [refine_tiles(self.network, variables, x[None]) for x in inputs if not signals]
        stop_if_any_is_signalled(signals, step)
        mattes = to_levels(np.concatenate(refined))
        accuracies = list(map(metrics.mba, mattes, truths))
        scores = {
            "s_measure": float(jax.lax.map(_s_measure, (mattes, truths)).mean()),
            "mae": float(np.abs(np.int16(mattes) - truths).mean() / 255),
            "mba": float(np.nanmean(accuracies)),
        }
        if self.log:
            shown = slice(None, None, -(-len(inputs) // _SAMPLES))
            rows = {
                "photo": inputs[..., :3],
                "coarse": inputs[..., 3],
                "refined": mattes,
                "truth": truths,
            }
            sheet = [[(Image.fromarray(x), name) for x in row[shown]] for name, row in rows.items()]
            self.log.samples(step, grid(sheet))
            self.log.validation(step, scores)
        return scores


def _s_measure(pair: tuple[jax.Array, jax.Array]) -> jax.Array:
    return metrics.s_measure(metrics.tally(*pair))
