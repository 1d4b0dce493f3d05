"""Datasets, and a teacher's maps, as arrays at the size that a run trains at."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from sod_jax.data.audit import MaskAudit, Remarks, remark_on
from sod_jax.data.changes import stamp_of, stamps_of
from sod_jax.data.dataset import Dataset, Pair
from sod_jax.errors import SodError, some_of
from sod_jax.imaging.reading import Record, read_photo
from sod_jax.imaging.resizing import resize_map, resize_photo
from sod_jax.models.predictor import Predictor
from sod_jax.models.streaming import Finding, stream
from sod_jax.parallel import parallel_map, progress
from sod_jax.training.cache import cached_array


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray  # uint8 (N, side, side, C), on disk: RGB, the mask, and any targets
    digest: str  # of what was read from the files, so that moving them does not change it


def decode_dataset(dataset: Dataset, side: int) -> Decoded:
    """Every pair, after the audit of their masks."""
    options, stamps = stamps_of(dataset)
    pixels, found = cached_array(
        (len(dataset), side, side, 4 + len(dataset.options.targets)),
        partial(_write_pairs, dataset, side),
        content=[options, stamps],
        slot=[dataset.origin, side, options],
        name=dataset.name,
    )
    MaskAudit(**found["audit"]).conclude(dataset.name)
    return Decoded(pixels, found["digest"])


def label_photos(
    teacher: Predictor, photos: Sequence[Path | Record], side: int, *, origin: str
) -> Decoded:
    """The photos, each with the teacher's map in the place of a mask."""

    def example(_: Any, photo: Image.Image, found: Finding) -> tuple[bytes, bytes]:
        colours = resize_photo(photo, side)
        pixels = np.dstack([colours, resize_map(found.levels, (side, side))])
        # A teacher's last digits differ between machines, and must not stop a run from resuming.
        return pixels.tobytes(), hashlib.sha256(colours.tobytes()).digest()

    def write(file: IO[bytes]) -> dict[str, Any]:
        digest, examples = hashlib.sha256(), stream(teacher, photos, lambda x: x, example)
        for pixels, checksum in progress(examples, len(photos), teacher.name):
            file.write(pixels)
            digest.update(checksum)
        return {"digest": digest.hexdigest()[:16]}

    pixels, found = cached_array(
        (len(photos), side, side, 4),
        write,
        content=[teacher.digest, teacher.describe(), list(map(stamp_of, photos))],
        slot=[origin, side, teacher.name],
        name=f"{teacher.name}'s maps",
    )
    return Decoded(pixels, found["digest"])


def _write_pairs(dataset: Dataset, side: int, file: IO[bytes]) -> dict[str, Any]:
    digest, audit, problems = hashlib.sha256(), MaskAudit(dataset.options.foreground), []
    examples = parallel_map(
        partial(_example, dataset, side, dataset.target_whites()), dataset.pairs
    )
    for pair, example in zip(
        dataset.pairs, progress(examples, len(dataset), "decoding"), strict=True
    ):
        if isinstance(example, SodError):
            problems.append(example)
            continue
        pixels, checksum, remarks = example
        file.write(pixels)
        digest.update(checksum)
        audit.add(pair.name, remarks)
    if problems:
        raise SodError(
            f"{len(problems)} pair(s) of {dataset.name} are unusable: {some_of(problems, 2)}"
        )
    return {"digest": digest.hexdigest()[:16], "audit": asdict(audit)}


def _example(
    dataset: Dataset, side: int, whites: dict[Path, float], pair: Pair
) -> tuple[bytes, bytes, Remarks] | SodError:
    try:
        photo, mask = resize_photo(read_photo(pair.require_photo()), side), dataset.read_mask(pair)
        targets = [mask.target, *dataset.read_targets(pair, whites)]
    except SodError as error:
        return error
    pixels = np.dstack([photo, *(resize_map(x, (side, side)) for x in targets)]).tobytes()
    return pixels, hashlib.sha256(pixels).digest(), remark_on(mask)
