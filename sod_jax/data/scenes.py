"""Generated scenes, for trying the code without any data: a shape on a cluttered ground."""

from functools import partial

import numpy as np
from PIL import Image, ImageDraw

from sod_jax.data.dataset import Dataset, Pair
from sod_jax.errors import SodError
from sod_jax.imaging.reading import Record
from sod_jax.version import __version__


def draw_scene(*seed: int) -> tuple[Image.Image, Image.Image]:
    """A photo and its mask. The object lies anywhere, so a centre prior cannot find it."""
    random = np.random.default_rng(seed)
    width, height = (int(side) for side in random.integers(80, 129, 2))
    radius = random.uniform(0.18, 0.32) * min(width, height)
    centre = random.uniform(radius, (width - radius, height - radius))
    angles = np.linspace(0, 2 * np.pi, random.integers(5, 12), endpoint=False) + random.random()
    reach = radius * random.uniform(0.7, 1.2, (len(angles), 1))
    outline = centre + reach * np.stack([np.cos(angles), np.sin(angles)], 1)
    mask = Image.new("L", (width, height))
    ImageDraw.Draw(mask).polygon(outline.ravel().tolist(), fill=255)

    ground = random.uniform(40, 215, 3)
    patches = (ground + random.normal(0, 16, (6, 6, 3))).clip(0, 255).astype(np.uint8)
    photo = Image.fromarray(patches).resize((width, height), Image.Resampling.BICUBIC)
    colour = (ground + random.uniform(60, 196, 3)) % 256
    photo.paste(tuple(int(level) for level in colour), mask=mask)
    noisy = np.asarray(photo) + random.normal(0, 6, (height, width, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), mask


def open_scenes(count: str) -> Dataset:
    """`count` scenes. Sets of different sizes share none."""
    if not count.isdecimal() or not 0 < int(count) <= 10**6:
        raise SodError(f"scenes:COUNT takes a number from 1 to 1000000, not {count!r}")

    def draw(index: int, part: int) -> Image.Image:
        return draw_scene(int(count), index)[part]

    pairs = []
    for index in range(int(count)):
        name = f"{index:06d}"
        photo, mask = (Record(name, partial(draw, index, part), __version__) for part in (0, 1))
        pairs.append(Pair(name, photo, mask))
    return Dataset(f"scenes:{count}", f"scenes:{count}", pairs)
