"""A table as text, Markdown and LaTeX, and rows as CSV. Users' names stay text in each."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import LATEX_ESCAPE_RULES, tabulate

from sod_jax.reporting.tables import Cell, Table

# In LaTeX's default font encoding, the first two print as other characters.
_LATEX = LATEX_ESCAPE_RULES | {"|": r"\textbar{}", '"': "''", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "Ł": r"\L{}"}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_MARKS = "Bold is the best of a column, and underlined the second best."


def as_text(table: Table) -> str:
    """For a terminal: one block for each group of columns, so that lines stay short."""
    blocks, start = [], 0
    for dataset, titles in table.groups:
        rows = [
            [
                _one_line(row.method) + (f" [{row.footnote}]" if row.footnote else ""),
                *map(_plain, cells),
            ]
            for row in table.rows
            if (cells := row.cells[start : start + len(titles)])
            and (
                any(cell.value is not None for cell in cells) or (dataset and not row.is_published)
            )
        ]
        start += len(titles)
        blocks.append(
            tabulate(rows, [_one_line(dataset) or "cost", *titles], disable_numparse=True)
        )
    notes = [f"[{letter}] {note}" for letter, note in table.footnotes.items()]
    return "\n\n".join([*blocks, "\n".join(map(_one_line, [table.caption, *notes]))])


def as_markdown(table: Table) -> str:
    def cell(x: Cell) -> str:
        return _plain(x, {1: "**%s**", 2: "<ins>%s</ins>"}.get(x.rank, "%s")).replace("~", r"\~")

    header = [
        f"{escape_markdown(name)} {title}".strip()
        for name, titles in table.groups
        for title in titles
    ]
    rows = [
        [
            escape_markdown(x.method) + (f"<sup>{x.footnote}</sup>" if x.footnote else ""),
            *map(cell, x.cells),
        ]
        for x in table.rows
    ]
    notes = [
        f"<sup>{letter}</sup> {escape_markdown(note)}" for letter, note in table.footnotes.items()
    ]
    body = tabulate(rows, ["method", *header], "github", disable_numparse=True)
    return "\n\n".join([body, f"{escape_markdown(table.caption)} {_MARKS}", *notes]) + "\n"


def as_latex(table: Table) -> str:
    """A `table*` that needs no package."""

    def cell(x: Cell) -> str:
        text = {1: r"\textbf{%s}", 2: r"\underline{%s}"}.get(x.rank, "%s") % x.text
        text += rf"{{\scriptsize$\pm${x.spread}}}" if x.spread else ""
        return text + (f"$^{{{x.verdict}}}$".replace("~", r"\sim") if x.verdict else "")

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    spans = [
        rf"\multicolumn{{{len(titles)}}}{{|c}}{{{_latex(name)}}}" for name, titles in table.groups
    ]
    lines = [
        r"\begin{table*}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_latex(table.caption)} {_MARKS}}}",
        rf"\begin{{tabular}}{{l{''.join('|' + 'c' * len(titles) for _, titles in table.groups)}}}",
        r"\hline",
        line(["", *spans]),
        line(["Method", *(_latex(title) for _, titles in table.groups for title in titles)]),
        r"\hline",
        *(
            line(
                [
                    _latex(x.method) + (f"$^{{{x.footnote}}}$" if x.footnote else ""),
                    *map(cell, x.cells),
                ]
            )
            for x in table.rows
        ),
        r"\hline",
        r"\end{tabular}",
        *(
            rf"\par{{\footnotesize $^{{{x}}}${_latex(note)}}}"
            for x, note in table.footnotes.items()
        ),
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def as_csv(rows: Iterable[Sequence[Any]]) -> bytes:
    """CSV that a spreadsheet opens as UTF-8, and in which no name is taken for a formula."""

    def protect(value: Any) -> Any:
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    text = io.StringIO()
    csv.writer(text).writerows([protect(value) for value in row] for row in rows)
    return text.getvalue().encode("utf-8-sig", "replace")


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", _one_line(text))


def _plain(cell: Cell, emphasis: str = "%s") -> str:
    spread = f" ± {cell.spread}" if cell.spread else ""
    return emphasis % cell.text + spread + (f" ({cell.verdict})" if cell.verdict else "")


def _latex(text: str) -> str:
    """Letters that pdfLaTeX has no glyph for, and would stop at, are given by their number."""

    def escape(character: str) -> str:
        base, *marks = list(unicodedata.normalize("NFD", character))
        if character in _LATEX or character.isascii():
            return _LATEX.get(character, character)
        if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
            return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
        return f"(U+{ord(character):04X})"

    return "".join(map(escape, unicodedata.normalize("NFC", _one_line(text))))


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
