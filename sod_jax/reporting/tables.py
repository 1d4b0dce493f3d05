"""The table of scores as papers print it: methods as rows, and datasets as groups of columns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase

from sod_jax.errors import SodError, some_of
from sod_jax.evaluation.results import Result, differences
from sod_jax.metrics.catalogue import METRICS
from sod_jax.models.loading import trained_on, unfinished_at
from sod_jax.reporting.published import published_scores

GAIN, LOSS, TIE = "+", "-", "~"  # against the baseline, in view of the seeds' spread
_COSTS = {
    "parameters": ("M params", 1e6),
    "gflop": ("GFLOP", 1),
    "images_per_second": ("images/s", 1),
}


@dataclass(frozen=True)
class Cell:
    value: float | None = None
    text: str = "-"
    spread: str = ""  # the standard deviation over seeds
    rank: int = 0  # 1 for the best of its column, and 2 for the second best
    verdict: str = ""  # GAIN, LOSS or TIE


@dataclass(frozen=True)
class Row:
    method: str
    footnote: str  # a letter, or nothing
    cells: list[Cell]
    is_published: bool = False


@dataclass(frozen=True)
class Table:
    groups: list[tuple[str, list[str]]]  # a dataset, or "" for the costs, and its columns' titles
    rows: list[Row]
    caption: str
    footnotes: dict[str, str]  # by letter


@dataclass
class _Method:
    name: str
    note: str = ""
    results: dict[str, Result] = field(default_factory=dict)  # by dataset, as the next is
    published: dict[str, dict[str, float | None]] = field(default_factory=dict)

    def score(self, dataset: str, metric: str) -> float | None:
        result = self.results.get(dataset)
        return (result.scores if result else self.published.get(dataset, {})).get(metric)


def choose_baseline(methods: Sequence[str], baseline: str | None) -> str:
    """The method that the others are compared with: the one named, or else the first."""
    if baseline is not None and baseline not in methods:
        raise SodError(
            f"the baseline {baseline} is not among {some_of(list(dict.fromkeys(methods)))}"
        )
    return baseline or methods[0]


def make_table(
    results: Sequence[Result],
    metrics: Sequence[str],
    *,
    published: bool = False,
    baseline: str | None = None,
    gaps: dict[str, str] | None = None,
) -> Table:
    """Lay results out.

    Args:
        results: with their seeds already folded.
        metrics: the columns of each dataset.
        published: add the papers' rows for the benchmarks among the datasets.
        baseline: what gains over seeds are judged against.
        gaps: footnotes on methods whose runs are missing. One with no result gets a row of dashes.
    """
    datasets = {result.dataset: result for result in results}
    methods = _gather(results, datasets if published else {}, metrics, gaps or {})
    base = next(
        x for x in methods if x.name == choose_baseline([x.model for x in results], baseline)
    )
    costs = [key for key in _COSTS if any(key in result.cost for result in results)]
    columns = [[_cost_cell(method, key) for method in methods] for key in costs]
    columns += [_score_column(methods, base, dataset, x) for dataset in datasets for x in metrics]

    notes = list(dict.fromkeys(method.note for method in methods if method.note))
    letters = {note: ascii_lowercase[i % 26] * (i // 26 + 1) for i, note in enumerate(notes)}
    rows = [
        Row(method.name, letters.get(method.note, ""), list(cells), bool(method.published))
        for method, *cells in zip(methods, *columns, strict=True)
    ]
    groups = [("", [_COSTS[key][0] for key in costs])] if costs else []
    groups += [(dataset, [METRICS[name].title for name in metrics]) for dataset in datasets]
    caption = _caption(results, list(datasets.values()), base.name)
    return Table(groups, rows, caption, {letter: note for note, letter in letters.items()})


def interval_rows(
    results: Sequence[Result], metrics: Sequence[str], baseline: str
) -> list[list[str]]:
    """For one dataset: a header, the 95% intervals, and the differences from the baseline."""
    rows = [["95% interval", *(METRICS[name].title for name in metrics)]]
    for result in results:
        found = {name: f"{low:.4f} to {high:.4f}" for name, (low, high) in result.intervals.items()}
        rows.append([result.model, *(found.get(name, "-") for name in metrics)])
    gaps: dict[str, dict[str, str]] = {}
    for gap in differences(results, baseline):
        low, high = gap["interval"]
        text = f"{gap['difference']:+.4f} ({low:+.4f} to {high:+.4f})"
        gaps.setdefault(f"{gap['first']} minus {baseline}", {})[gap["metric"]] = text
    return rows + [[label, *(found.get(x, "-") for x in metrics)] for label, found in gaps.items()]


def _gather(
    results: Sequence[Result],
    quoted: dict[str, Result],
    metrics: Sequence[str],
    gaps: dict[str, str],
) -> list[_Method]:
    methods: dict[tuple[str, str], _Method] = {}
    for name in [*(result.model for result in results), *gaps]:
        methods.setdefault((name, ""), _Method(name, gaps.get(name, "")))
    for result in results:
        method = methods[result.model, ""]
        method.results[result.dataset] = result
        for caveat in _caveats(result):
            method.note = (
                method.note if caveat in method.note else f"{method.note} {caveat}".strip()
            )
    for dataset, result in quoted.items():
        for name, source, scores in published_scores(dataset, result.images):
            if scores.keys() & set(metrics):
                method = methods.setdefault(
                    (name, source), _Method(name, f"Published in the {source}.")
                )
                method.published[dataset] = scores
    return list(methods.values())


def _caveats(result: Result) -> Iterator[str]:
    """Why a score may not be what a reader takes it for."""
    if step := unfinished_at(result.provenance):
        yield f"Scored at {step} of its training."
    # Weights keep only the names of their data.
    if f" + {result.dataset} + " in f" + {trained_on(result.provenance)} + ":
        yield f"Trained on a set that is also named {result.dataset}."


def _cost_cell(method: _Method, key: str) -> Cell:
    value = next((x.cost[key] for x in method.results.values() if key in x.cost), None)
    if value is None:
        return Cell()
    value /= _COSTS[key][1]
    return Cell(value, f"{value:.{max(2 - math.floor(math.log10(value or 1)), 0)}f}")


def _score_column(
    methods: Sequence[_Method], base: _Method, dataset: str, metric: str
) -> list[Cell]:
    sign = 1 if METRICS[metric].higher_is_better else -1
    values = [method.score(dataset, metric) for method in methods]
    # Ranks follow the digits that are printed, so equal ones share a mark.
    ranked = sorted({round(x, 4) for x in values if x is not None}, key=lambda x: -sign * x)
    reference = base.results.get(dataset)
    cells = []
    for method, value in zip(methods, values, strict=True):
        if value is None:
            cells.append(Cell())
            continue
        result, verdict = method.results.get(dataset), ""
        spread = result.spread.get(metric) if result else None
        if spread is not None and reference and metric in reference.spread and method is not base:
            gain = sign * (value - (reference.scores[metric] or 0))
            verdict = (
                TIE
                if abs(gain) <= spread + reference.spread[metric]
                else GAIN
                if gain > 0
                else LOSS
            )
        rank = ranked.index(round(value, 4)) + 1
        text = f"{value:.4f}" if result else f"{value:.4f}".removesuffix("0")
        shown_rank = rank if rank == 1 or (rank == 2 and len(ranked) > 2) else 0
        cells.append(
            Cell(value, text, "" if spread is None else f"{spread:.4f}", shown_rank, verdict)
        )
    return cells


def _caption(results: Sequence[Result], datasets: Sequence[Result], baseline: str) -> str:
    sentences = [f"{x.dataset}: {x.images} images, {x.empty_masks} empty masks." for x in datasets]
    if seeds := sorted({result.seeds for result in results if result.seeds > 1}):
        sentences.append(
            f"Mean and standard deviation over {' or '.join(map(str, seeds))} seeds. Against "
            f"{baseline}, ({GAIN}) is a gain and ({LOSS}) a loss that exceeds the two deviations "
            f"together, and ({TIE}) is within them."
        )
    if hardware := list(dict.fromkeys(x.cost["hardware"] for x in results if "hardware" in x.cost)):
        sentences.append(f"Images a second are of the network alone, on {' or '.join(hardware)}.")
    return " ".join(sentences)
