"""Figures. Each comes as the content of a "png" and a "pdf" file."""

import io
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from textwrap import wrap
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from sod_jax.evaluation.pictures import Pictures
from sod_jax.evaluation.results import Result

Files = dict[str, bytes]
Log = Sequence[Mapping[str, float]]

AXES = {
    "pr": ("Recall", "Precision"),
    "f": ("Threshold", "F, mean over images"),
    "roc": ("False positive rate", "True positive rate"),
}
SIZE_EDGES = (0, 0.02, 0.05, 0.1, 0.2, 0.4, 1)  # the object's share of the image
_OPTIONS: dict[str, Any] = {"png": {"pil_kwargs": {"compress_level": 2}}, "pdf": {}}
_STYLES = ("-", "--", "-.", ":")


def plot_curves(kind: str, results: Sequence[Result]) -> Files:
    """One dataset's curves of one of the kinds in `AXES`."""
    figure, axes = _figure(results[0].dataset)
    lines = [axes.plot(*_points(kind, x.curves), _STYLES[i % 4])[0] for i, x in enumerate(results)]
    axes.set(xlabel=AXES[kind][0], ylabel=AXES[kind][1], ylim=(0, 1.02))
    axes.set_xlim(0, 255 if kind == "f" else 1)
    _legend(axes, lines, (result.model for result in results))
    return _save(figure)


def scores_by_size(result: Result) -> tuple[np.ndarray, np.ndarray]:
    """For each span of `SIZE_EDGES`, its number of objects and their mean S, or NaN."""
    has_object = result.areas > 0
    areas, scores = result.areas[has_object], result.per_image["s_measure"][has_object]
    counts, sums = (np.histogram(areas, SIZE_EDGES, weights=x)[0] for x in (None, scores))
    return counts, sums / np.where(counts, counts, np.nan)


def plot_sizes(results: Sequence[Result]) -> Files:
    """One dataset's S by the size of the object."""
    figure, axes = _figure(results[0].dataset)
    lines = [
        axes.plot(scores_by_size(x)[1], f"{_STYLES[i % 4]}o", ms=3)[0]
        for i, x in enumerate(results)
    ]
    spans = zip(pairwise(SIZE_EDGES), scores_by_size(results[0])[0], strict=True)
    labels = [f"{100 * low:g}-{100 * high:g}\n({count})" for (low, high), count in spans]
    axes.set_xticks(range(len(labels)), labels)
    axes.set(xlabel="Object's share of the image, % (images)", ylabel="S")
    _legend(axes, lines, (result.model for result in results))
    return _save(figure)


def plot_training(runs: Mapping[str, Sequence[Log]]) -> Files:
    """The loss and the validation S of several methods, with a line for each of their runs."""
    panels = {"loss": "Training loss", "validation/s_measure": "Validation S"}
    rows = [row for logs in runs.values() for log in logs for row in log]
    keys = [key for key in panels if any(key in row for row in rows)] or ["loss"]
    figure = Figure(figsize=(4.6 * len(keys), 3.8), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        lines = {}
        for number, (name, logs) in enumerate(runs.items()):
            for log in logs:
                points = np.reshape([(row["step"], row[key]) for row in log if key in row], (-1, 2))
                style, marker = _STYLES[number // 10 % 4], "." if len(points) < 20 else ""
                [lines[name]] = axes.plot(
                    *points.T, linestyle=style, marker=marker, color=f"C{number}", linewidth=1
                )
        axes.set(xlabel="Step", ylabel=panels[key])
        axes.grid(alpha=0.3)
        _legend(axes, list(lines.values()), lines)
    return _save(figure)


def plot_comparison(rows: Sequence[Pictures]) -> Files:
    """The grid that papers show: a row for each image, with its photo, its mask and every map."""
    has_photos = all(row.photo for row in rows)
    titles = ["Photo"] * has_photos + ["Mask", *rows[0].maps]
    heights = [min(row.mask.height / row.mask.width, 1.5) for row in rows]
    gap, footer, inches = 0.03, 0.32, 1.3  # the first two in units of a picture's width
    width, height = len(titles) * (1 + gap) + gap, sum(heights) + gap * len(rows) + footer
    figure = Figure(figsize=(inches * width, inches * height))
    axes, top = figure.add_axes((0, 0, 1, 1)), gap
    for row, tall in zip(rows, heights, strict=True):
        wide = tall * row.mask.width / row.mask.height
        for column, picture in enumerate([row.photo] * has_photos + [row.mask, *row.maps.values()]):
            left = gap + column * (1 + gap) + (1 - wide) / 2
            extent = (left, left + wide, top + tall, top)
            axes.imshow(
                np.asarray(picture), "gray", vmin=0, vmax=255, extent=extent, interpolation="none"
            )
        top += tall + gap
    for column, title in enumerate(titles):
        text = "\n".join(wrap(_shorten(title), 22))
        axes.text(
            gap + column * (1 + gap) + 0.5,
            top + gap,
            text,
            ha="center",
            va="top",
            size=8,
            parse_math=False,
        )
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return _save(figure)


def _points(kind: str, curves: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    if kind == "pr":
        return curves["recall_curve"], curves["precision_curve"]
    if kind == "f":
        return np.arange(256), curves["f_curve"]
    false_rate, true_rate = curves["false_positive_curve"], curves["true_positive_curve"]
    return np.pad(false_rate, (0, 1)), np.pad(true_rate, (0, 1))  # the curve ends at the origin


def _figure(title: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(4.6, 3.8))
    figure.subplots_adjust(0.15, 0.17, 0.97, 0.92)
    axes = figure.subplots()
    axes.set_title(_shorten(title), parse_math=False)
    axes.grid(alpha=0.3)
    return figure, axes


def _legend(axes: Any, lines: Sequence[Any], names: Iterable[str]) -> None:
    # Labels are set afterwards, since one that starts with _ would be dropped.
    legend = axes.legend(lines, [""] * len(lines), fontsize=8)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=_shorten(name), parse_math=False)


def _save(figure: Figure) -> Files:
    files = {}
    for suffix in _OPTIONS:
        content = io.BytesIO()
        # Publishers refuse the Type 3 fonts that Matplotlib would otherwise embed.
        with warnings.catch_warnings(), rc_context({"pdf.fonttype": 42}):
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(content, format=suffix, dpi=150, **_OPTIONS[suffix])
        files[suffix] = content.getvalue()
    return files


def _shorten(name: str) -> str:
    return name if len(name) <= 44 else "…" + name[-43:]
