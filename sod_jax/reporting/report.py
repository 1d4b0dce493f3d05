"""`--report DIR`: every table, plot and page of an evaluation."""

import json
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sod_jax import __version__
from sod_jax.errors import SodError, listing
from sod_jax.evaluation.names import SHOWN_BY_DEFAULT, select_metrics
from sod_jax.evaluation.results import PROTOCOL, Result, to_json
from sod_jax.files import encode_json, write_bytes
from sod_jax.reporting.page import render_page
from sod_jax.reporting.plots import AXES, plot
from sod_jax.reporting.tables import Table, as_csv, as_latex, as_markdown, make_tables

_MANIFEST = ".sod-report.json"  # the checksums of what was written, to know it again
_SHARED_FILES = ("index.html", "results.json", "table.md", "table.tex")
_DATASET_FILE = re.compile(r".+-(scores\.csv|images\.csv|(pr|f|roc)\.(png|pdf))")


def guard_report(folder: Path, *, overwrite: bool) -> None:
    """Refuse, before any work, a folder in which a report could replace someone else's file."""
    if folder.exists() and not folder.is_dir():
        raise SodError(f"--report {folder} is a file, not a folder")
    known = _read_manifest(folder)
    foreign = [
        path.name
        for path in sorted(folder.glob("*"))
        if (path.name in _SHARED_FILES or _DATASET_FILE.fullmatch(path.name))
        and zlib.crc32(path.read_bytes()) not in known.get(path.name, ())
    ]
    if foreign and not overwrite:
        raise SodError(
            f"{folder} holds {listing(foreign)}, which sod did not write or which were edited; "
            "choose another --report, or pass --overwrite"
        )


def write_report(
    folder: Path, results: Sequence[Result], *, published: bool = False, overwrite: bool = False
) -> None:
    """Write the report. With `published`, tables of known benchmarks also quote the papers."""
    guard_report(folder, overwrite=overwrite)
    names = list(results[0].scores)
    tables = make_tables(results, names, published=published)
    # Every default metric is too many for a paper's page.
    narrow = SHOWN_BY_DEFAULT if tuple(names) == select_metrics(None) else names
    paper_tables = make_tables(results, narrow, published=published)
    files = {"results.json": encode_json(to_json(results))}
    pictures, stems = [], set()
    for table in tables:
        stem = re.sub(r"[^\w-]+", "_", table.dataset).strip("_")[-80:] or "dataset"
        while stem.casefold() in stems:
            stem += "_"
        stems.add(stem.casefold())
        files[f"{stem}-scores.csv"] = as_csv(_score_rows(table))
        files[f"{stem}-images.csv"] = as_csv(_image_rows(table))
        plots = {kind: plot(kind, table.results) for kind in AXES}
        files |= {f"{stem}-{kind}.{s}": x for kind in plots for s, x in plots[kind].items()}
        pictures.append({kind: plots[kind]["png"] for kind in plots})
    footer = f"Scored by sod-jax {__version__} with the {PROTOCOL['name']} protocol.\n"
    texts = {
        "table.md": "\n".join([*map(as_markdown, paper_tables), footer]),
        "table.tex": "\n".join([*map(as_latex, paper_tables), f"% {footer}"]),
        "index.html": render_page(tables, pictures),
    }
    files |= {name: text.encode(errors="replace") for name, text in texts.items()}

    # Old checksums stay, so that a report cut short is still known as ours.
    known = _read_manifest(folder)
    known |= {name: [*known.get(name, ())[-3:], zlib.crc32(x)] for name, x in files.items()}
    write_bytes(folder / _MANIFEST, json.dumps(known).encode())
    for name, content in files.items():
        write_bytes(folder / name, content)


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / _MANIFEST
    return json.loads(path.read_bytes()) if path.exists() else {}


def _score_rows(table: Table) -> Iterator[list[Any]]:
    bounded = list(table.results[0].resampled)
    bounds = [f"{name}_{end}" for name in bounded for end in ("low", "high")]
    yield ["model", "dataset", "images", "empty_masks", *table.metrics, *bounds]
    for row in table.rows:
        result = row.result
        counts = [result.images, result.empty_masks] if result else [None, None]
        ends = [x for name in bounded for x in (result.intervals[name] if result else (None, None))]
        yield [row.method, table.dataset, *counts, *map(row.scores.get, table.metrics), *ends]


def _image_rows(table: Table) -> Iterator[list[Any]]:
    names = [name for name in table.metrics if name != "max_f_per_image"] or ["max_f"]
    yield ["model", "image", *names]
    for result in table.results:
        for index, pair in enumerate(result.maps.dataset.pairs):
            values = (float(result.per_image[name][index]) for name in names)
            yield [result.model, pair.name, *(None if np.isnan(x) else round(x, 6) for x in values)]
