"""The scores that the two papers print, for showing beside measured ones."""

import csv
import re
from pathlib import Path

from sod_jax.evaluation.names import TITLES

_TABLE = Path(__file__).with_name("published.csv")
_ALIASES = {"dutstest": "dutste", "omron": "dutomron", "msra1000": "asd", "asd1000": "asd"}


def published_scores(dataset: str, images: int) -> list[tuple[str, dict[str, float | None]]]:
    """Labelled rows for a benchmark, known by its name and its size: a subset is not comparable."""
    with _TABLE.open(newline="", encoding="utf-8") as file:
        return [
            (
                f"{row['method']} (published: {row['paper']})",
                {name: float(row[name]) for name in TITLES if row.get(name)},
            )
            for row in csv.DictReader(file)
            if _simplify(row["dataset"]) == _simplify(dataset) and int(row["images"]) == images
        ]


def _simplify(name: str) -> str:
    simple = re.sub("[^a-z0-9]", "", name.lower())
    return _ALIASES.get(simple, simple)
