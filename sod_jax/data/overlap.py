"""Telling that datasets share photos, by whatever links, lists or slices they reach them."""

from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from sod_jax.data.dataset import Dataset, Pair
from sod_jax.errors import SodError


def place_of(pair: Pair) -> str:
    """Where its photo is stored."""
    photo = pair.require_photo()
    # A generated photo is stored nowhere, and so is only ever itself.
    return str(photo.resolve()) if isinstance(photo, Path) else photo.place or str(id(photo))


def rows_of(dataset: Dataset, places: Container[str]) -> list[int]:
    """Where in the dataset the photos that are stored at `places` come."""
    return [row for row, pair in enumerate(dataset.pairs) if place_of(pair) in places]


def places_of(datasets: Iterable[Dataset]) -> set[str]:
    return {place_of(pair) for dataset in datasets for pair in dataset.pairs}


def require_apart(unseen: Sequence[Dataset], training: Iterable[Dataset], advice: str) -> None:
    """Refuse validation or test sets that hold a training photo."""
    places = places_of(training) if unseen else set()
    for dataset in unseen:
        if shared := rows_of(dataset, places):
            raise SodError(
                f"{len(shared)} photo(s) of {dataset.name} also train, "
                f"such as {dataset.pairs[shared[0]].name}; {advice}"
            )
