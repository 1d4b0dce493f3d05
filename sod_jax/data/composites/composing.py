"""A subject in front of a background, as a camera would record it."""

from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image

from sod_jax.data.composites.fields import (
    Random,
    blur,
    box_around,
    cut,
    log_uniform,
    signed_distance,
    smooth_noise,
)
from sod_jax.data.composites.strands import Layer, grow_strands
from sod_jax.data.composites.subjects import draw_outline, dress, extend_inside
from sod_jax.levels import to_levels


class Material(NamedTuple):
    """What composites are made of: a photo and its mask, and a second photo."""

    photo: Image.Image
    mask: Image.Image
    other: Image.Image


def compose(
    random: Random, material: Material, box: tuple[float, float, float], side: int
) -> tuple[np.ndarray, np.ndarray]:
    """A picture (side, side, 3) and its exact alpha, both uint8, of the outline in `box`."""
    zoom = side / box[2]
    own, mask = cut(material.photo, box, side), cut(material.mask, box, side)
    certain = blur(mask, 1.3 * zoom)
    front = _any_texture(random, material.photo, side)
    if random.random() < 0.7 and (certain > 0.97).any():
        front = extend_inside(own, certain > 0.97)
    back = _any_texture(random, material.other, side)
    if random.random() < 0.3 and (certain < 0.03).any():
        back = extend_inside(own, certain < 0.03)

    subject = dress(random, Layer(front, draw_outline(random, mask, zoom)))
    if random.random() < 0.5:
        subject = _defocus(subject, log_uniform(random, 0.35, 3))
    alpha = ((subject.alpha - 0.004) / 0.992).clip(0, 1)
    back = _stage(random, back, subject)
    # Light mixes before the camera's curve, and an editor mixes after it.
    gamma = random.choice([1, 1, 1.5, 2.2])
    behind, before = (x.clip(0, 1) ** np.float32(gamma) for x in (back, subject.colours))
    picture = (behind + alpha[..., None] * (before - behind)).clip(0, 1) ** np.float32(1 / gamma)
    return _record(random, picture), to_levels(alpha)


def _any_texture(random: Random, photo: Image.Image, side: int) -> np.ndarray:
    box = box_around(random.uniform(0, photo.size), side / log_uniform(random, 0.6, 3), photo.size)
    return np.rot90(cut(photo, box, side), int(random.integers(4)))


def _defocus(subject: Layer, sigma: float) -> Layer:
    weight = subject.alpha[..., None] + 1e-3
    blurred = blur(np.dstack([subject.colours * weight, weight]), sigma)
    return Layer(blurred[..., :3] / blurred[..., 3:], blurred[..., 3] - 1e-3)


def _stage(random: Random, back: np.ndarray, subject: Layer) -> np.ndarray:
    """Make the background plain, blurred, or misleading: with strands and edges of its own."""
    side, kind = len(back), random.random()
    if kind < 0.15:
        plain = random.choice([random.random(3), np.full(3, random.random()), np.ones(3)])
        back = (plain + (back - back.mean((0, 1))) * random.uniform(0, 0.3) ** 2).astype(np.float32)
    elif kind < 0.4:
        back = blur(back, log_uniform(random, 0.8, 6))
    elif kind < 0.6:
        tufts = signed_distance(smooth_noise(random, side, log_uniform(random, 15, 60)) > 0)
        tint = random.uniform(0.6, 1.5, 3).astype(np.float32)
        grass = grow_strands(random, tufts, back * tint, log_uniform(random, 0.05, 2))
        back = grass.over(Layer(back, np.ones_like(tufts))).colours
    if random.random() < 0.15:
        likeness = subject.colours.mean((0, 1)) - back.mean((0, 1))
        back = back + random.uniform(0.4, 0.85) * likeness
    if random.random() < 0.2:
        shadow = np.roll(subject.alpha, random.integers(-5, 6, 2).tolist(), (0, 1))
        back = back * (1 - random.uniform(0.1, 0.7) * blur(shadow, random.uniform(1, 6)))[..., None]
    return back


def _record(random: Random, picture: np.ndarray) -> np.ndarray:
    """Sharpening, noise and JPEG, each at times."""
    if random.random() < 0.25:
        picture = picture + random.uniform(0.2, 1) * (picture - blur(picture, 1))
    if random.random() < 0.6:
        shape = (*picture.shape[:2], random.choice([1, 3]))
        picture = picture + log_uniform(random, 0.002, 0.025) * random.standard_normal(shape)
    if random.random() < 0.35:
        return to_levels(picture)
    quality, subsampling = int(random.integers(60, 98)), int(random.choice([0, 2, 2]))
    Image.fromarray(to_levels(picture)).save(
        encoded := BytesIO(), "JPEG", quality=quality, subsampling=subsampling
    )
    return np.asarray(Image.open(encoded))
