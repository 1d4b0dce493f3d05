"""Decode a dataset once, into a memory-mapped file that notices changed files."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock

from sod_jax import __version__
from sod_jax.data.dataset import Dataset, Pair
from sod_jax.data.images import Record, read_photo, resize_map, resize_photo
from sod_jax.data.masks import Mask, MaskAudit
from sod_jax.errors import SodError, listing
from sod_jax.files import atomic, write_bytes
from sod_jax.parallel import parallel_map, progress
from sod_jax.runtime import cache_folder


@dataclass(frozen=True)
class Examples:
    pixels: np.ndarray  # uint8 (N, side, side, 4), RGB and then the mask, on disk
    digest: str  # of the pixels alone, so that moving the files does not change it


def cached_examples(dataset: Dataset, side: int) -> Examples:
    """The dataset at a model's size. Each dataset keeps one cache file to a size."""
    folder = cache_folder("datasets") / _hash([dataset.origin, side, dataset.foreground])
    folder.mkdir(exist_ok=True)
    stamps = [(pair.name, _stamp(pair.photo), _stamp(pair.mask)) for pair in dataset.pairs]
    pixels = folder / f"{_hash([__version__, stamps])}.u8"
    summary = pixels.with_suffix(".json")  # written last, so it vouches for the pixels
    shape = (len(dataset), side, side, 4)
    size = int(np.prod(shape))

    with FileLock(folder.with_suffix(".lock")):
        if not (summary.exists() and pixels.exists() and pixels.stat().st_size == size):
            for stale in folder.iterdir():
                stale.unlink()
            if shutil.disk_usage(folder).free < size:
                raise SodError(
                    f"the decoded copy of {dataset.name} needs {size // 10**6} MB in {folder}; "
                    "free some space, or set SOD_CACHE to a folder on a larger disk"
                )
            write_bytes(summary, json.dumps(_decode(dataset, side, pixels)).encode())
        found = json.loads(summary.read_bytes())
        audit = MaskAudit(**found["audit"])
        audit.conclude(dataset.name)
        if not audit.painted:
            raise SodError(f"every mask of {dataset.name} is blank")
        return Examples(np.memmap(pixels, np.uint8, "r", shape=shape), found["digest"])


def _decode(dataset: Dataset, side: int, path: Path) -> dict[str, object]:
    digest, audit, problems = hashlib.sha256(), MaskAudit(), []
    examples = parallel_map(partial(_example, dataset, side), dataset.pairs)
    # Plain writes, because a full disk kills a process that writes through a memory map.
    with atomic(path) as temporary, temporary.open("wb") as file:
        for index, example in enumerate(progress(examples, len(dataset), "decoding")):
            if isinstance(example, SodError):
                problems.append(example)
                continue
            pixels, checksum, mask = example
            file.write(pixels)
            digest.update(checksum)
            audit.add(dataset.pairs[index].name, mask)
        if problems:
            raise SodError(
                f"{len(problems)} pair(s) of {dataset.name} are unusable: {listing(problems, 2)}"
            )
    return {"digest": digest.hexdigest()[:16], "audit": vars(audit)}


def _example(dataset: Dataset, side: int, pair: Pair) -> tuple[bytes, bytes, Mask] | SodError:
    try:
        photo, mask = resize_photo(read_photo(pair.require_photo()), side), dataset.read_mask(pair)
    except SodError as error:
        return error
    pixels = np.dstack([photo, resize_map(mask.values, (side, side))]).tobytes()
    return pixels, hashlib.sha256(pixels).digest(), mask.summary()


def _stamp(source: Path | Record | None) -> object:
    if not isinstance(source, Path):
        return source and source.stamp
    status = source.stat()
    # The change time also moves when a copy keeps the size and the modification time.
    return source.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
