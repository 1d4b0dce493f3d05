"""Telling that datasets share photos, by whatever links, lists or slices they reach them."""

from collections.abc import Container, Iterable
from pathlib import Path

from sod_jax.data.dataset import Dataset, Pair


def place_of(pair: Pair) -> str:
    """Where its photo is stored."""
    photo = pair.require_photo()
    # A generated photo is stored nowhere, and so is only ever itself.
    return str(photo.resolve()) if isinstance(photo, Path) else photo.place or str(id(photo))


def rows_of(dataset: Dataset, places: Container[str]) -> list[int]:
    """Where in the dataset the photos that are stored at `places` come."""
    return [row for row, pair in enumerate(dataset.pairs) if place_of(pair) in places]


def shared_pairs(dataset: Dataset, others: Iterable[Dataset]) -> list[str]:
    """The names of its pairs whose photos are also in any of the others."""
    places = {place_of(pair) for other in others for pair in other.pairs}
    return [dataset.pairs[row].name for row in rows_of(dataset, places)]
