"""Which pairs are kept out of training, to validate on."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

from sod_jax.data.dataset import Dataset
from sod_jax.data.overlap import place_of, rows_of
from sod_jax.errors import SodError


class Division(NamedTuple):
    """Rows of one dataset."""

    held_out: list[int]
    validating: list[int]  # those of them that no other dataset validates on


def hold_out(dataset: Dataset, fraction: float) -> list[int]:
    """A split that depends on names alone, so that runs with any seed validate alike."""
    count = min(math.ceil(round(fraction * len(dataset), 6)), len(dataset) - 1)
    ranks = [hashlib.sha256(ascii(pair.name).encode()).digest() for pair in dataset.pairs]
    return sorted(sorted(range(len(dataset)), key=ranks.__getitem__)[:count])


def divide(datasets: Sequence[Dataset], fractions: Sequence[float]) -> list[Division]:
    """`hold_out` for each dataset. A held-out photo trains nowhere, under any name."""
    chosen = list(map(hold_out, datasets, fractions))
    if not any(chosen):
        return [Division(rows, rows) for rows in chosen]
    reserved, validating = set[str](), []
    for dataset, rows in zip(datasets, chosen, strict=True):
        places = {row: place_of(dataset.pairs[row]) for row in rows}
        validating.append([row for row in rows if places[row] not in reserved])
        reserved.update(places.values())
    held_out = [rows_of(dataset, reserved) for dataset in datasets]
    if list(map(len, held_out)) == list(map(len, datasets)):
        raise SodError("every pair shows a held-out photo; lower validation.fraction")
    return list(map(Division, held_out, validating))
