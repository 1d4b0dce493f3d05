"""From a sweep's runs to its report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from tabulate import tabulate

from sod_jax.evaluation.comparison import Comparison
from sod_jax.evaluation.results import Result, fold_seeds
from sod_jax.evaluation.sources import MapSource, find_saved_maps
from sod_jax.evaluation.storing import merge, read_results
from sod_jax.reporting.gallery import build_galleries
from sod_jax.reporting.histories import read_log
from sod_jax.reporting.markup import escape_markdown
from sod_jax.reporting.report import Report
from sod_jax.sweeps.planning import Combination
from sod_jax.sweeps.running import FINISHED, SCORES, Sweep

RUNS_TABLE = "runs.md"
_HEADLINE = ("max_f", "s_measure", "mae")

Statuses = Mapping[Combination, str]


def read_scores(sweep: Sweep, statuses: Statuses) -> list[Result]:
    """The results of the finished runs, under their names in the sweep."""
    return merge(
        replace(result, model=combination.name, group=combination.group)
        for combination, status in statuses.items()
        if status == FINISHED
        for result in read_results(sweep.folder_of(combination) / SCORES)
    )


def runs_table(sweep: Sweep, statuses: Statuses, results: Sequence[Result]) -> str:
    """A row for each run, in Markdown: its scores, and how long it trained on what."""
    rows = []
    for combination, status in statuses.items():
        own = [result for result in results if result.model == combination.name]
        scores = [
            " / ".join(f"{x.scores[k]:.4f}" if k in x.scores else "-" for k in _HEADLINE)
            for x in own
        ]
        training = own[0].provenance if own else {}
        duration = timedelta(seconds=training["training_seconds"]) if own else status
        cells = scores or ["-"] * len(sweep.test_sets)
        rows.append(
            [escape_markdown(combination.name), *cells, duration, training.get("hardware", "-")]
        )
    datasets = [f"{escape_markdown(x.name)}: max F / S / MAE" for x in sweep.test_sets]
    return (
        tabulate(rows, ["Run", *datasets, "Training", "Hardware"], "github", disable_numparse=True)
        + "\n"
    )


def collect(sweep: Sweep, statuses: Statuses, report: Report, images: Sequence[str]) -> Report:
    """`report`, with each group's training curves, its first seed's maps, and its missing runs."""
    groups: dict[str, list[Combination]] = {}
    for combination in statuses:
        groups.setdefault(combination.group, []).append(combination)
    sources: list[MapSource] = []
    logs, gaps = {}, {}
    for group, members in groups.items():
        missing = Counter(statuses[x] for x in members if statuses[x] != FINISHED)
        if missing:
            counts = ", ".join(f"{count} {status}" for status, count in missing.items())
            gaps[group] = f"Of {len(members)} run(s), {counts}."
        if finished := [x for x in members if statuses[x] == FINISHED]:
            logs[group] = [read_log(sweep.folder_of(x)) for x in finished]
            sources += find_saved_maps(sweep.maps_of(finished[0]), group, sweep.test_sets)
    galleries = build_galleries(
        Comparison(list(sweep.test_sets), sources), fold_seeds(report.results), images
    )
    baseline = report.baseline if report.baseline in logs else None
    return replace(report, galleries=galleries, logs=logs, gaps=gaps, baseline=baseline)
