"""Fit the bundled model's check on empty scenes, and measure it.

python -m benchmarks.empty_scenes fit --data DUTS-TR --out sod_jax/weights/empty-check.json
python -m benchmarks.empty_scenes measure --data DUTS-TR --skip 700
"""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import click
import numpy as np
from PIL import Image
from scipy import optimize, special

import sod_jax
from sod_jax.data.dataset import Dataset
from sod_jax.data.opening import open_dataset
from sod_jax.imaging.reading import read_photo
from sod_jax.imaging.resizing import flatten
from sod_jax.models.emptiness import EmptyCheck
from sod_jax.parallel import parallel_map

SMALLEST_CROP = 128
# To lose a subject is the worse mistake, and unseen photos lose several times this share.
MOST_LOST = 0.002
Scene = tuple[Image.Image, np.ndarray]  # a photo, and where its object is


def scenes_of(dataset: Dataset) -> Iterator[Scene]:
    """Every pair, in a fixed shuffled order."""
    for index in np.random.RandomState(0).permutation(len(dataset)):
        pair = dataset.pairs[index]
        yield flatten(read_photo(pair.require_photo())), dataset.read_mask(pair).values > 0


def background_crop(photo: Image.Image, inside: np.ndarray) -> Image.Image | None:
    """The largest strip beside the object, cut to at most 3:2, if it is large enough."""
    if not (box := Image.fromarray(inside).resize(photo.size).getbbox()):
        return None
    (width, height), gap = photo.size, 4
    strips = [(0, 0, box[0] - gap, height), (box[2] + gap, 0, width, height)]
    strips += [(0, 0, width, box[1] - gap), (0, box[3] + gap, width, height)]
    left, top, right, bottom = max(strips, key=lambda x: min(x[2] - x[0], x[3] - x[1]))
    if (short := min(right - left, bottom - top)) < SMALLEST_CROP:
        return None
    across, down = min(right - left, 3 * short // 2), min(bottom - top, 3 * short // 2)
    left, top = (left + right - across) // 2, (top + bottom - down) // 2
    return photo.crop((left, top, left + across, top + down))


def harder_object(
    random: np.random.Generator, photo: Image.Image, inside: np.ndarray
) -> Image.Image:
    """A photo with its object: as small as the crops are, cut tight, or far away."""
    kind = random.random()
    if kind < 0.2:
        photo = photo.crop(Image.fromarray(inside).resize(photo.size).getbbox())
    elif kind < 0.45:
        room = random.uniform(0, 0.7, (2, 2)) * np.array(photo.size[::-1])[:, None]
        padding = [*room.astype(int).tolist(), [0, 0]]
        blurred = np.pad(
            np.asarray(photo), padding, "linear_ramp", end_values=random.uniform(0, 255)
        )
        photo = Image.fromarray(blurred)
    scale = min(random.uniform(SMALLEST_CROP, 300) / min(photo.size), 1)
    return photo.resize((round(photo.width * scale), round(photo.height * scale)))


def unfamiliar_object(
    random: np.random.Generator, photo: Image.Image, inside: np.ndarray
) -> Image.Image:
    """A close-up that cuts through the object, as a portrait does, or the photo turned and tinted.

    The model was trained on these photos, so as they are it is surer of them than of new ones.
    """
    if random.random() < 0.5:
        return turn_and_tint(random, photo)
    left, top, right, bottom = Image.fromarray(inside).resize(photo.size).getbbox() or (0, 0, 9, 9)
    margin = random.uniform(0, 0.15) * (right - left)
    bottom = top + round(random.uniform(0.45, 0.9) * (bottom - top)) + 1
    return photo.crop(
        (max(left - margin, 0), max(top - margin, 0), min(right + margin, photo.width), bottom)
    )


def turn_and_tint(random: np.random.Generator, photo: Image.Image) -> Image.Image:
    turned = np.rot90(np.asarray(photo), int(random.integers(1, 4)))
    return Image.fromarray(turned[..., random.permutation(3)])


def smallest_objects(dataset: Dataset, count: int) -> Iterator[Image.Image]:
    """These are the most like an empty scene, and too rare among the others."""
    areas = [Image.fromarray(dataset.read_mask(x).values).reduce(4) for x in dataset.pairs]
    random = np.random.default_rng(0)
    for index in np.argsort([np.asarray(x).mean() for x in areas])[:count]:
        yield turn_and_tint(random, flatten(read_photo(dataset.pairs[index].require_photo())))


def clues_of(photos: Iterable[Image.Image]) -> np.ndarray:
    model = sod_jax.load("default")
    found = parallel_map(lambda photo: model.run(model.prepare(photo)[None])[1], photos)
    return np.concatenate(list(found))


def backgrounds_of(dataset: Dataset, count: int) -> Iterator[Image.Image]:
    return islice(filter(None, (background_crop(*x) for x in scenes_of(dataset))), count)


def fit_rule(empty: np.ndarray, objects: np.ndarray) -> EmptyCheck:
    """A logistic regression in which a lost object costs ten times a missed empty scene."""
    clues = np.concatenate([empty, objects]).astype(float)
    spread = clues.std(0)
    standard = np.column_stack([(clues - clues.mean(0)) / spread, np.ones(len(clues))])
    signs = np.repeat([1, -1], [len(empty), len(objects)])
    costs = np.where(signs > 0, 1, 10)

    def loss(weights: np.ndarray) -> float:
        fit = -(costs * special.log_expit(signs * (standard @ weights))).sum()
        return float(fit + np.square(weights[:-1]).sum())

    weights = optimize.minimize(loss, np.zeros(standard.shape[1])).x[:-1] / spread
    return EmptyCheck(tuple(weights), float(np.quantile(objects @ weights, 1 - MOST_LOST)))


def report(check: Callable[[np.ndarray], np.ndarray], clues: np.ndarray, what: str) -> None:
    verdicts = check(clues)
    print(f"{what} called empty: {verdicts.sum()} of {len(verdicts)} ({verdicts.mean():.2%})")


@click.group(help=__doc__)
def main() -> None:
    sod_jax.configure()


@main.command()
@click.option("--data", required=True)
@click.option("--out", required=True, type=Path)
@click.option("--count", default=700, help="Background crops; the objects are in proportion.")
def fit(data: str, out: Path, count: int) -> None:
    dataset, random = open_dataset(data), np.random.default_rng(0)
    empty = clues_of(backgrounds_of(dataset, count))
    scenes = islice(scenes_of(dataset), 3 * count // 2)
    others = islice(scenes_of(dataset), 3 * count // 2, 9 * count // 4)
    objects = clues_of(
        chain(
            (harder_object(random, *scene) for scene in scenes),
            (unfamiliar_object(random, *scene) for scene in others),
            smallest_objects(dataset, count // 3),
        )
    )
    check = fit_rule(empty, objects)
    report(check, empty, "background crops")
    report(check, objects, "objects")
    out.write_text(json.dumps(vars(check), indent=2) + "\n")


@main.command()
@click.option("--data", required=True)
@click.option("--count", default=300, help="Background crops.")
@click.option("--skip", default=0, help="Leave out this many, which the check was fitted on.")
def measure(data: str, count: int, skip: int) -> None:
    """The share of a set's background crops that the bundled check calls empty.

    `sod evaluate --quality fine` counts the objects that it loses.
    """
    crops = islice(backgrounds_of(open_dataset(data), skip + count), skip, None)
    report(EmptyCheck.read(), clues_of(crops), "background crops")


if __name__ == "__main__":
    main()
