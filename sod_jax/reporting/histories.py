"""Reading the log of a training run."""

import json
from contextlib import suppress
from pathlib import Path

from sod_jax.text import read_text

LOG = "log.jsonl"


def read_log(run: Path) -> list[dict[str, float]]:
    """Its rows, without any that a kill cut short."""
    rows = []
    path = run / LOG
    for line in read_text(path).splitlines() if path.exists() else ():
        with suppress(json.JSONDecodeError):
            rows.append(json.loads(line))
    return rows
