"""Scenes with and without a subject, made from a dataset, for the check on empty scenes."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from sod_jax.data.dataset import Dataset, Pair
from sod_jax.imaging.reading import read_photo
from sod_jax.imaging.resizing import flatten, scaled
from sod_jax.matting.boxes import Box

SMALLEST_CROP = 128
# Model-labelled, from thumbnails: the photos of DUTS-TR whose crop holds a second object.
_WITH_A_SUBJECT = Path(__file__).with_name("crops_with_a_subject.txt")
Scene = tuple[Image.Image, np.ndarray]  # a photo, and where its object is


class Crop(NamedTuple):
    """The part of a photo beside its object."""

    photo: Image.Image
    has_subject: bool


def empty_examples(dataset: Dataset, count: int) -> Iterator[Image.Image]:
    """The empty ones of `count` crops. Some are turned and tinted, as some of the objects are."""
    random = np.random.default_rng(1)
    for index, (crop, has_subject) in enumerate(crops_of(dataset, count)):
        if not has_subject:
            yield turn_and_tint(random, crop) if index % 4 == 3 else crop


def object_examples(dataset: Dataset, count: int) -> Iterator[Image.Image]:
    """About 1.3 times `count` photos whose object is hard to tell."""
    random, scenes = np.random.default_rng(0), scenes_of(dataset)
    for scene in islice(scenes, 2 * count // 5):
        yield harder_object(random, *scene)
    for scene in islice(scenes, 2 * count // 5):
        yield unfamiliar_object(random, *scene)
    for ground, scene in zip(crops_of(dataset, count // 5), scenes, strict=False):
        yield pasted_object(random, ground.photo, *scene)
    yield from smallest_objects(dataset, count // 5)
    yield from (crop.photo for crop in crops_of(dataset, count) if crop.has_subject)


def partial_examples(dataset: Dataset, count: int) -> Iterator[Image.Image]:
    """A quarter of `count` photos whose object reaches in from the frame."""
    random = np.random.default_rng(2)
    return (entering_object(random, *x) for x in islice(scenes_of(dataset), count // 4))


def crops_of(dataset: Dataset, count: int) -> Iterator[Crop]:
    labelled = set(_WITH_A_SUBJECT.read_text().split())
    named = zip(shuffled(dataset), scenes_of(dataset), strict=True)
    crops = (
        Crop(crop, x.name in labelled) for x, scene in named if (crop := background_crop(*scene))
    )
    return islice(crops, count)


def shuffled(dataset: Dataset) -> list[Pair]:
    return [dataset.pairs[index] for index in np.random.RandomState(0).permutation(len(dataset))]


def scenes_of(dataset: Dataset) -> Iterator[Scene]:
    for pair in shuffled(dataset):
        yield flatten(read_photo(pair.require_photo())), dataset.read_mask(pair).values > 0


def object_box(photo: Image.Image, inside: np.ndarray) -> Box | None:
    return Image.fromarray(inside).resize(photo.size).getbbox()


def background_crop(photo: Image.Image, inside: np.ndarray) -> Image.Image | None:
    """The largest strip beside the object, cut to at most 3:2, if it is large enough."""
    if not (box := object_box(photo, inside)):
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
        photo = photo.crop(object_box(photo, inside))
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
    left, top, right, bottom = object_box(photo, inside) or (0, 0, 9, 9)
    margin = random.uniform(0, 0.15) * (right - left)
    bottom = top + round(random.uniform(0.45, 0.9) * (bottom - top)) + 1
    return photo.crop(
        (max(left - margin, 0), max(top - margin, 0), min(right + margin, photo.width), bottom)
    )


def entering_object(
    random: np.random.Generator, photo: Image.Image, inside: np.ndarray
) -> Image.Image:
    """A close-up of one side or corner of the object, which the frame cuts on the other sides."""
    left, top, right, bottom = object_box(photo, inside) or (0, 0, 9, 9)
    sides = np.array([right - left, bottom - top])
    direction = random.permutation([random.choice([-1, 0, 1]), random.choice([-1, 1])])
    centre = (left, top) + sides * (0.5 + random.uniform(0.2, 0.45, 2) * direction)
    first, last = (centre - 0.45 * sides).clip(0), np.minimum(centre + 0.45 * sides, photo.size)
    part = photo.crop((*np.floor(first).tolist(), *np.ceil(last).tolist()))
    return turn_and_tint(random, part) if random.random() < 0.5 else part


def pasted_object(
    random: np.random.Generator, ground: Image.Image, photo: Image.Image, inside: np.ndarray
) -> Image.Image:
    """A small object on a background crop, so that the ground alone decides nothing."""
    mask = Image.fromarray(inside).convert("L").resize(photo.size)
    box = mask.getbbox()
    photo, mask = photo.crop(box), mask.crop(box)
    size = scaled(photo.size, random.uniform(0.15, 0.45) * min(ground.size) / max(photo.size))
    left, top = (random.uniform(0.1, 0.9, 2) * np.subtract(ground.size, size)).astype(int).tolist()
    scene = ground.convert("RGB")
    scene.paste(photo.resize(size), (left, top), mask.resize(size))
    return scene


def turn_and_tint(random: np.random.Generator, photo: Image.Image) -> Image.Image:
    turned = np.rot90(np.asarray(photo), int(random.integers(1, 4)))
    return Image.fromarray(turned[..., random.permutation(3)])


def smallest_objects(dataset: Dataset, count: int) -> Iterator[Image.Image]:
    """These are the most like an empty scene, and too rare among the others."""
    areas = [Image.fromarray(dataset.read_mask(x).values).reduce(4) for x in dataset.pairs]
    random = np.random.default_rng(0)
    for index in np.argsort([np.asarray(x).mean() for x in areas])[:count]:
        yield turn_and_tint(random, flatten(read_photo(dataset.pairs[index].require_photo())))
