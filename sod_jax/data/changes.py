"""Telling that files have changed, without reading them."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sod_jax.data.dataset import Dataset
from sod_jax.imaging.reading import Record


def stamp_of(source: Path | Record | None) -> object:
    """JSON values that change whenever a file or a record does."""
    if not isinstance(source, Path):
        return source and (source.name, source.stamp)
    status = source.stat()
    # The change time also moves when a copy keeps the size and the modification time.
    return source.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def stamps_of(
    dataset: Dataset, stamp: Callable[[Path | Record | None], object] = stamp_of
) -> tuple[dict[str, Any], list[Any]]:
    """How a dataset is read, and values that change whenever one of its files does."""
    stamps = [(x.name, *map(stamp, (x.photo, x.mask, *x.targets))) for x in dataset.pairs]
    return asdict(dataset.options), stamps
