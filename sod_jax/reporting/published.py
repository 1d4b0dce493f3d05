"""The scores that the two papers print, for showing beside measured ones."""

import csv
from pathlib import Path
from typing import NamedTuple

from sod_jax.evaluation.sources import plain_name
from sod_jax.metrics.catalogue import METRICS

_TABLE = Path(__file__).with_name("published.csv")


class Published(NamedTuple):
    method: str
    source: str
    scores: dict[str, float | None]


def published_scores(dataset: str, images: int) -> list[Published]:
    """The rows of a benchmark, known by its name and its size: a subset is not comparable."""
    with _TABLE.open(newline="", encoding="utf-8") as file:
        return [
            Published(
                row["method"], row["paper"], {x: float(row[x]) for x in METRICS if row.get(x)}
            )
            for row in csv.DictReader(file)
            if plain_name(row["dataset"]) == plain_name(dataset) and int(row["images"]) == images
        ]
