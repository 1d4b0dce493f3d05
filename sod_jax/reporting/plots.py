"""PR, F and ROC curves."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from sod_jax.evaluation.results import Result

AXES = {
    "pr": ("Recall", "Precision"),
    "f": ("Threshold", "F, mean over images"),
    "roc": ("False positive rate", "True positive rate"),
}


def _points(kind: str, curves: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    if kind == "pr":
        return curves["recall_curve"], curves["precision_curve"]
    if kind == "f":
        return np.arange(256), curves["f_curve"]
    return np.append(curves["false_positive_curve"], 0), np.append(curves["true_positive_curve"], 0)


def plot(kind: str, results: Sequence[Result]) -> dict[str, bytes]:
    """One dataset's curves, as "png" and "pdf"."""
    figure = Figure(figsize=(4.6, 3.8), layout="constrained")
    axes = figure.subplots()
    styles = ("-", "--", "-.", ":")
    lines = [
        axes.plot(*_points(kind, result.curves), styles[index % 4])[0]
        for index, result in enumerate(results)
    ]
    axes.set(xlabel=AXES[kind][0], ylabel=AXES[kind][1], ylim=(0, 1.02))
    axes.set_xlim(0, 255 if kind == "f" else 1)
    axes.set_title(_shorten(results[0].dataset), parse_math=False)
    axes.grid(alpha=0.3)
    legend = axes.legend(lines, [""] * len(lines), fontsize=8)
    for text, result in zip(legend.get_texts(), results, strict=True):
        text.set(text=_shorten(result.model), parse_math=False)

    files = {}
    for suffix in ("png", "pdf"):
        content = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(content, format=suffix, dpi=150)
        files[suffix] = content.getvalue()
    return files


def _shorten(name: str) -> str:
    return name if len(name) <= 44 else "…" + name[-43:]
