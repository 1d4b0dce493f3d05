"""Choosing the images that a report shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from sod_jax.data.dataset import Dataset
from sod_jax.errors import SodError, some_of
from sod_jax.evaluation.comparison import Comparison
from sod_jax.evaluation.pictures import Pictures, collect_pictures
from sod_jax.evaluation.results import Result

FIGURE_ROWS = 6
PAGE_IMAGES = 60  # to a dataset
_PAGE_TILES = 2400  # over all datasets, which keeps the page under 20 MB
_SIDE = 256


@dataclass(frozen=True)
class Gallery:
    """One dataset's pictures."""

    figure: list[Pictures]  # the rows of the comparison grid
    page: list[Pictures]


def require_named(datasets: Sequence[Dataset], named: Sequence[str]) -> None:
    """Refuse the names of images that no dataset has."""
    if unknown := [
        x for x in named if not any(_find(x, [p.name for p in d.pairs]) for d in datasets)
    ]:
        raise SodError(f"--image names {some_of(unknown)}, which no dataset has")


def build_galleries(
    comparison: Comparison, results: Sequence[Result], named: Sequence[str] = ()
) -> dict[str, Gallery]:
    """By dataset. A figure shows the `named` images, or else the most disputed."""
    galleries = {}
    for dataset in comparison.datasets:
        own, sources = (
            [x for x in results if x.dataset == dataset.name],
            comparison.covering(dataset),
        )
        names = [pair.name for pair in dataset.pairs]
        in_figure = [i for name in named for i in _find(name, names)] or most_disputed(own)[
            :FIGURE_ROWS
        ]
        count = min(PAGE_IMAGES, _PAGE_TILES // len(comparison.datasets) // (len(sources) + 2))
        on_page = list(dict.fromkeys([*in_figure, *_worst_best_and_between(own, count)]))
        chosen = on_page[: max(count, len(in_figure))]
        pictures = dict(
            zip(chosen, collect_pictures(dataset.subset(chosen), sources, _SIDE), strict=True)
        )
        galleries[dataset.name] = Gallery([pictures[i] for i in in_figure], list(pictures.values()))
    return galleries


def most_disputed(results: Sequence[Result]) -> list[int]:
    """The images in the order of how far the methods' S lies apart; for one method, worst first."""
    scores = np.array([result.per_image["s_measure"] for result in results])
    return np.argsort(-scores.std(0) if len(results) > 1 else scores[0], kind="stable").tolist()


def _worst_best_and_between(results: Sequence[Result], count: int) -> list[int]:
    scores = np.array([result.per_image["s_measure"] for result in results])
    each_methods_worst = np.argsort(scores, kind="stable").T[: max(count // 4 // len(results), 1)]
    order = np.argsort(scores.mean(0), kind="stable")
    steps = max(count - FIGURE_ROWS - each_methods_worst.size, 2)
    evenly = order[np.linspace(len(order) - 1, 0, steps).round().astype(int)]
    return [int(i) for i in chain(each_methods_worst.flat, evenly, order)]


def _find(name: str, names: list[str]) -> list[int]:
    return [names.index(x) for x in (name, name.rpartition(".")[0]) if x in names][:1]
