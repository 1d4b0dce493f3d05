"""Score tables as text, Markdown, LaTeX and CSV. Users' names stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tabulate import LATEX_ESCAPE_RULES, tabulate

from sod_jax.evaluation.names import TITLES
from sod_jax.evaluation.results import Result, differences
from sod_jax.reporting.published import published_scores

# In LaTeX's default font encoding, the first two print as other characters.
_LATEX = LATEX_ESCAPE_RULES | {"|": r"\textbar{}", '"': "''", "[": "{[}", "*": "{*}"}


@dataclass(frozen=True)
class Row:
    method: str
    scores: dict[str, float | None]
    result: Result | None = None  # None for a published row


@dataclass(frozen=True)
class Table:
    """One dataset's rows."""

    dataset: str
    metrics: Sequence[str]
    rows: Sequence[Row]

    @property
    def results(self) -> list[Result]:
        return [row.result for row in self.rows if row.result]

    @property
    def caption(self) -> str:
        first = self.results[0]
        return f"{self.dataset}: {first.images} images, {first.empty_masks} empty masks"

    @property
    def header(self) -> list[str]:
        return ["method", *(TITLES[name] for name in self.metrics)]

    def cell(self, row: Row, metric: str) -> tuple[str, bool]:
        """A score's text, and whether it is the best of its column as printed."""
        value = row.scores.get(metric)
        if value is None:
            return "-", False
        column = [round(x, 4) for other in self.rows if (x := other.scores.get(metric)) is not None]
        best = round(value, 4) == (min if metric == "mae" else max)(column)
        return f"{value:.4f}" if row.result else f"{value:.4f}".removesuffix("0"), best

    def body(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        cells = [[self.cell(row, name) for name in self.metrics] for row in self.rows]
        return [
            [escape(row.method), *(bold % text if best else text for text, best in line)]
            for row, line in zip(self.rows, cells, strict=True)
        ]


def make_tables(
    results: Sequence[Result], metrics: Sequence[str], *, published: bool = False
) -> list[Table]:
    tables = []
    for dataset in dict.fromkeys(result.dataset for result in results):
        mine = [result for result in results if result.dataset == dataset]
        rows = [Row(result.model, result.scores, result) for result in mine]
        quoted = published_scores(dataset, mine[0].images) if published else []
        rows += [Row(label, scores) for label, scores in quoted if scores.keys() & set(metrics)]
        tables.append(Table(dataset, metrics, rows))
    return tables


def interval_rows(table: Table) -> list[list[str]]:
    """A header, each method's 95% intervals, and each pair's difference with its own."""
    names = list(table.results[0].resampled)
    rows = [
        [result.model, *(f"{low:.4f} to {high:.4f}" for low, high in result.intervals.values())]
        for result in table.results
    ]
    pairs: dict[str, list[str]] = {}
    for gap in differences(table.results):
        low, high = gap["interval"]
        text = f"{gap['difference']:+.4f} ({low:+.4f} to {high:+.4f})"
        pairs.setdefault(f"{gap['first']} minus {gap['second']}", []).append(text)
    rows += [[label, *cells] for label, cells in pairs.items()]
    return [["95% interval", *(TITLES[name] for name in names)], *rows] if names else []


def as_text(table: Table) -> str:
    rows = table.body(_one_line, "%s")
    return f"{_one_line(table.caption)}\n{tabulate(rows, table.header, disable_numparse=True)}\n"


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", _one_line(text))

    body = tabulate(table.body(escape, "**%s**"), table.header, "github", disable_numparse=True)
    return f"### {escape(table.caption)}\n\n{body}\n"


def as_latex(table: Table) -> str:
    def escape(text: str) -> str:
        return _one_line(text).translate(str.maketrans(_LATEX))

    rows = table.body(escape, r"\textbf{%s}")
    body = tabulate(rows, table.header, "latex_raw", disable_numparse=True)
    caption = rf"\caption{{{escape(table.caption)}}}"
    return "\n".join([r"\begin{table}", r"\centering", caption, body, r"\end{table}", ""])


def as_csv(rows: Iterable[Sequence[Any]]) -> bytes:
    """CSV that a spreadsheet opens as UTF-8, and in which no name is taken for a formula."""

    def protect(value: Any) -> Any:
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    text = io.StringIO()
    csv.writer(text).writerows([protect(value) for value in row] for row in rows)
    return text.getvalue().encode("utf-8-sig", "replace")


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
