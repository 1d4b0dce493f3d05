"""`--report DIR`: every table, figure and page of a set of results."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from sod_jax.errors import SodError
from sod_jax.evaluation.results import PROTOCOL, Result, fold_seeds
from sod_jax.evaluation.storing import to_json
from sod_jax.metrics.catalogue import METRICS, SHOWN_BY_DEFAULT, select_metrics
from sod_jax.outputs.guard import Guard
from sod_jax.outputs.stamps import RESULTS, encode_json, read_stamp, write_with_manifest
from sod_jax.reporting import plots
from sod_jax.reporting.gallery import Gallery
from sod_jax.reporting.markup import as_csv, as_latex, as_markdown
from sod_jax.reporting.page import Section, render_page
from sod_jax.reporting.published import published_scores
from sod_jax.reporting.tables import Table, choose_baseline, interval_rows, make_table
from sod_jax.text import file_names
from sod_jax.version import __version__

_SHARED_FILES = (
    "index.html",
    "results.json",
    "table.md",
    "table.tex",
    "training.png",
    "training.pdf",
)
_FIGURES = {"pr": "PR curves", "f": "F curves", "roc": "ROC curves", "sizes": "S by object size"}
_ACROSS_DATASETS = ("max_f", "s_measure", "mae")


@dataclass(frozen=True)
class Report:
    """Results, and what is shown with them.

    Attributes:
        results: each method and seed on each dataset.
        metrics: the columns of the paper's table; None for the usual ones.
        published: also quote the papers' scores for the benchmarks among the datasets.
        baseline: the method that differences are taken against; the first by default.
        galleries: pictures, by dataset.
        logs: the training logs of each method's runs.
        gaps: footnotes on methods whose runs are missing.
    """

    results: Sequence[Result]
    metrics: Sequence[str] | None = None
    published: bool = False
    baseline: str | None = None
    galleries: Mapping[str, Gallery] = field(default_factory=dict)
    logs: Mapping[str, Sequence[plots.Log]] = field(default_factory=dict)
    gaps: dict[str, str] = field(default_factory=dict)

    def table(self) -> Table:
        """The table of all datasets."""
        scored = _scored_metrics(self.results)
        several = len({result.dataset for result in self.results}) > 1
        # Every default metric would be too many for a paper's page.
        usual = _ACROSS_DATASETS if several else SHOWN_BY_DEFAULT
        metrics = self.metrics or (usual if tuple(scored) == select_metrics(None) else scored)
        folded = fold_seeds(self.results)
        return make_table(
            folded, metrics, published=self.published, baseline=self.baseline, gaps=self.gaps
        )


def guard_report(folder: Path, datasets: Iterable[str], guard: Guard) -> None:
    """Refuse, before any work, a folder in which a report on `datasets` would replace a file."""
    if folder.exists() and not folder.is_dir():
        raise SodError(f"{folder} is a file, not a folder for a report")
    kinds = [f"{x}.{suffix}" for x in (*_FIGURES, "comparison") for suffix in ("png", "pdf")]
    stems = file_names(datasets).values()
    names = [f"{stem}-{kind}" for stem in stems for kind in (*kinds, "scores.csv", "images.csv")]
    for name in (*_SHARED_FILES, *names):
        guard.require(folder / name, RESULTS)


def write_report(folder: Path, report: Report, guard: Guard) -> None:
    """Write all of a report's files."""
    stems = file_names(result.dataset for result in report.results)
    guard_report(folder, stems, guard)
    folded, table = fold_seeds(report.results), report.table()
    baseline = choose_baseline([result.model for result in folded], report.baseline)
    files, sections = {"results.json": encode_json(to_json(report.results))}, []
    for dataset, stem in stems.items():
        runs, methods = (
            [x for x in both if x.dataset == dataset] for both in (report.results, folded)
        )
        figures = {kind: plots.plot_curves(kind, methods) for kind in plots.AXES}
        figures["sizes"] = plots.plot_sizes(methods)
        if gallery := report.galleries.get(dataset):
            figures["comparison"] = plots.plot_comparison(gallery.figure)
        files |= {f"{stem}-{kind}.{s}": x for kind in figures for s, x in figures[kind].items()}
        files[f"{stem}-scores.csv"] = as_csv(_score_rows(runs, report.published))
        files[f"{stem}-images.csv"] = as_csv(_image_rows(runs))
        metrics = _scored_metrics(methods)
        own_baseline = baseline if any(x.model == baseline for x in methods) else None
        section = Section(
            methods,
            make_table(
                [replace(x, cost={}) for x in methods],
                metrics,
                published=report.published,
                baseline=own_baseline,
            ),
            interval_rows(methods, metrics, baseline),
            {title: figures[kind]["png"] for kind, title in _FIGURES.items()},
            gallery.page if gallery else [],
        )
        sections.append(section)
    if report.logs:
        files |= {f"training.{suffix}": x for suffix, x in plots.plot_training(report.logs).items()}
    footer = f"Scored by sod-jax {__version__} with the {PROTOCOL['name']} protocol.\n"
    texts = {
        "table.md": f"{as_markdown(table)}\n{footer}",
        "table.tex": f"{as_latex(table)}% {footer}",
        "index.html": render_page(table, sections, files.get("training.png")),
    }
    write_with_manifest(
        folder, files | {name: x.encode(errors="replace") for name, x in texts.items()}
    )
    # A report without pictures must not leave an earlier one's beside its tables.
    for name in (f"{stem}-comparison.{x}" for stem in stems.values() for x in ("png", "pdf")):
        if name not in files and read_stamp(folder / name) == RESULTS:
            (folder / name).unlink()


def write_training_curves(
    folder: Path, logs: Mapping[str, Sequence[plots.Log]], guard: Guard
) -> None:
    """The one figure of a report on runs that have no scores."""
    files = {f"training.{suffix}": x for suffix, x in plots.plot_training(logs).items()}
    for name in files:
        guard.require(folder / name, RESULTS)
    write_with_manifest(folder, files)


def _scored_metrics(results: Sequence[Result]) -> list[str]:
    return list(
        dict.fromkeys(name for result in results for name in result.scores if name in METRICS)
    )


def _score_rows(results: Sequence[Result], published: bool) -> Iterator[list[Any]]:
    metrics, first = _scored_metrics(results), results[0]
    bounds = [f"{name}_{end}" for name in metrics for end in ("low", "high")]
    yield ["model", "dataset", "images", "empty_masks", *metrics, *bounds]
    for result in results:
        intervals = result.intervals
        ends = [end for name in metrics for end in intervals.get(name, (None, None))]
        yield [
            result.model,
            first.dataset,
            result.images,
            result.empty_masks,
            *map(result.scores.get, metrics),
            *ends,
        ]
    for method, source, scores in (
        published_scores(first.dataset, first.images) if published else ()
    ):
        if scores.keys() & set(metrics):
            label = f"{method} (published: {source})"
            yield [
                label,
                first.dataset,
                None,
                None,
                *map(scores.get, metrics),
                *[None] * len(bounds),
            ]


def _image_rows(results: Sequence[Result]) -> Iterator[list[Any]]:
    metrics = [name for name in _scored_metrics(results) if name != "max_f_per_image"] or ["max_f"]
    yield ["model", "image", *metrics]
    for result in results:
        columns = [result.per_image.get(name, np.full(result.images, np.nan)) for name in metrics]
        for name, values in zip(
            result.names, np.array(columns, np.float64).T.round(6).tolist(), strict=True
        ):
            yield [result.model, name, *(None if value != value else value for value in values)]
