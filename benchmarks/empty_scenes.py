"""Fit the bundled model's check on empty scenes, and measure it.

python -m benchmarks.empty_scenes fit --data DUTS-TR --out sod_jax/weights/empty-check.json
python -m benchmarks.empty_scenes measure --data DUTS-TR --skip 2400
"""

import json
from collections.abc import Iterable
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import click
import numpy as np
from PIL import Image
from scipy import optimize, special

import sod_jax
from benchmarks.empty_examples import (
    Crop,
    crops_of,
    empty_examples,
    object_examples,
    partial_examples,
)
from sod_jax.data.opening import open_dataset
from sod_jax.models.emptiness import MEASURES, EmptyCheck, Rule, join_looks
from sod_jax.models.streaming import Finding, stream
from sod_jax.parallel import parallel_map

# Shares of unseen empty crops: those that the first rule suspects, and those that the second
# learns from, with all objects that are as suspicious.
SUSPECTED, STUDIED = 0.88, 0.99
LOST = 0.005  # the share of unseen hard objects that both rules may call empty
# Of a wrong verdict. Many a partial object shows too little of itself to tell.
_EMPTY_COST, _OBJECT_COST, _PARTIAL_COST = 1, 5, 0.5
_FEATURE_PENALTY = 400  # the features are many
_FOLDS = 4


def look_at(photos: Iterable[Image.Image]) -> np.ndarray:
    """`join_looks` of each photo."""
    model = sod_jax.load("default")

    def look(photo: Image.Image) -> np.ndarray:
        logits, clues = (np.asarray(x)[0] for x in model.run(model.prepare(photo)[None]))
        return join_looks(clues, model.closer_clues(photo, logits))

    return np.array(list(parallel_map(look, photos)))


def regress(clues: np.ndarray, stakes: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """The weights of a logistic regression, with its intercept last.

    A scene's stake is the cost of a wrong verdict on it, and is negative for an object.
    """
    mean, spread = clues.mean(0), clues.std(0)
    standard = np.column_stack([(clues - mean) / spread, np.ones(len(clues))])
    signs, costs = np.sign(stakes), np.abs(stakes)
    penalties = np.append(penalties, 0)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signs * (standard @ weights)
        loss = penalties @ weights**2 - costs @ special.log_expit(margins)
        return loss, 2 * penalties * weights - (costs * signs * special.expit(-margins)) @ standard

    start = np.zeros(standard.shape[1])
    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x
    return np.append(found[:-1] / spread, found[-1] - (found[:-1] / spread) @ mean)


def score_unseen(
    clues: np.ndarray, stakes: np.ndarray, penalties: np.ndarray, studied: np.ndarray
) -> np.ndarray:
    """Each scene's score under a regression on other `studied` ones."""
    folds = np.random.default_rng(0).integers(_FOLDS, size=len(clues))
    scores = np.empty(len(clues))
    for left_out in (folds == fold for fold in range(_FOLDS)):
        weights = regress(clues[studied & ~left_out], stakes[studied & ~left_out], penalties)
        scores[left_out] = clues[left_out] @ weights[:-1] + weights[-1]
    return scores


def as_rule(weights: np.ndarray, threshold: float) -> Rule:
    *slopes, rest = (float(f"{x:.6g}") for x in (*weights[:-1], threshold - weights[-1]))
    return Rule(tuple(slopes), rest)


def fit_check(empty: np.ndarray, objects: np.ndarray, partial: np.ndarray) -> EmptyCheck:
    """Both rules, from `look_at`'s clues."""
    clues = np.concatenate([empty, objects, partial])
    counts = [len(empty), len(objects), len(partial)]
    stakes = np.repeat([_EMPTY_COST, -_OBJECT_COST, -_PARTIAL_COST], counts)
    is_empty, first = stakes > 0, clues[:, :MEASURES]

    def threshold(scores: np.ndarray, share: float) -> float:
        return float(np.quantile(scores[is_empty], 1 - share, method="lower"))

    penalties = np.ones(MEASURES)
    scores = score_unseen(first, stakes, penalties, np.ones_like(is_empty))
    suspects = as_rule(regress(first, stakes, penalties), threshold(scores, SUSPECTED))
    suspected, studied = (scores > threshold(scores, x) for x in (SUSPECTED, STUDIED))

    of_one_look = np.where(np.arange(clues.shape[1] // 2) < MEASURES, 1, _FEATURE_PENALTY)
    penalties = join_looks(of_one_look, of_one_look)
    scores = np.where(suspected, score_unseen(clues, stakes, penalties, studied), -np.inf)
    weights = regress(clues[studied], stakes[studied], penalties)
    of_empty, of_objects, of_partial = np.split(scores, np.cumsum(counts[:2]))
    limit = float(np.quantile(of_objects, 1 - LOST, method="higher"))
    shares = ((x > limit).mean() for x in (of_empty, of_partial))
    print("called empty: {:.1%} of empty crops, {:.1%} of partial objects".format(*shares))
    return EmptyCheck(suspects, as_rule(weights, limit))


@click.group(help=__doc__)
def main() -> None:
    sod_jax.configure()


@main.command()
@click.option("--data", required=True)
@click.option("--out", required=True, type=Path)
@click.option("--count", default=2400, help="Background crops; the objects are in proportion.")
def fit(data: str, out: Path, count: int) -> None:
    dataset = open_dataset(data)
    kinds = empty_examples, object_examples, partial_examples
    check = fit_check(*(look_at(examples(dataset, count)) for examples in kinds))
    out.write_text(json.dumps(asdict(check)) + "\n")


@main.command()
@click.option("--data", required=True)
@click.option("--count", default=500, help="Background crops.")
@click.option("--skip", default=0, help="Leave out this many, which the check was fitted on.")
def measure(data: str, count: int, skip: int) -> None:
    """The share of a set's background crops that the bundled check calls empty.

    `sod evaluate --quality fine` counts the objects that it loses.
    """

    def take(crop: Crop, _: Image.Image, found: Finding) -> tuple[bool, bool]:
        return crop.has_subject, found.is_empty

    crops = islice(crops_of(open_dataset(data), skip + count), skip, None)
    judged = list(stream(sod_jax.load(), crops, lambda x: x.photo, take))
    has_subject, verdicts = np.transpose(judged)
    for kind, chosen in (("all", verdicts), ("no subject", verdicts[~has_subject])):
        print(f"{kind}: {chosen.sum()} of {len(chosen)} called empty ({chosen.mean():.1%})")


if __name__ == "__main__":
    main()
