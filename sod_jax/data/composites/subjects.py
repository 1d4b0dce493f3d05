"""A composite's foreground: an outline from a mask, colours that fill it, and its coat."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from sod_jax.data.composites.fields import Random, blur, log_uniform, signed_distance, smooth_noise
from sod_jax.data.composites.strands import Layer, grow_strands


def draw_outline(random: Random, mask: np.ndarray, zoom: float) -> np.ndarray:
    """The alpha of a solid shape: an enlarged mask, smoothed, and at times with other parts."""
    side = len(mask)
    soft = blur(mask, zoom * random.uniform(0.5, 1.3))
    if random.random() < 0.2:  # bumps, as of cloth or leaves
        bumps = smooth_noise(random, side, log_uniform(random, 3, 14))
        soft = soft + random.uniform(0.2, 0.9) * bumps * soft * (1 - soft)
    large = Image.fromarray(soft).resize((3 * side, 3 * side), Image.Resampling.BILINEAR)
    shape = Image.fromarray((np.asarray(large) > 0.5).astype(np.uint8) * 255)
    if random.random() < 0.3:
        _add_parts(random, ImageDraw.Draw(shape), 3 * np.argwhere(np.abs(soft - 0.6) < 0.3))
    return np.asarray(shape.reduce(3), np.float32) / 255


def _add_parts(random: Random, pen: ImageDraw.ImageDraw, outline: np.ndarray) -> None:
    """Bars, slits, corners and holes, as made things have them and drawn masks do not."""
    for row, column in random.choice(outline, random.integers(1, 4)) if len(outline) else ():
        centre, fill = np.array([column, row]), 255 if random.random() < 0.7 else 0
        turn, kind = random.uniform(0, 2 * np.pi), random.random()
        if kind < 0.45:
            end = centre + random.uniform(50, 300) * np.array([np.cos(turn), np.sin(turn)])
            pen.line([*centre, *end], fill, round(log_uniform(random, 4, 40)))
        elif kind < 0.8:
            circle = (*centre.tolist(), random.uniform(25, 160))
            pen.regular_polygon(circle, int(random.integers(3, 7)), np.degrees(turn), fill)
        else:
            pen.circle(centre.tolist(), random.uniform(10, 90), fill)


def extend_inside(colours: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The colours within `inside`, mirrored outward in place of all others."""
    nearest = ndimage.distance_transform_edt(~inside, return_distances=False, return_indices=True)
    mirrored = (2 * nearest - np.indices(inside.shape)).clip(0, len(inside) - 1)
    return colours[tuple(np.where(inside[tuple(mirrored)], mirrored, nearest))]


def dress(random: Random, solid: Layer) -> Layer:
    """A solid shape with light or shade along its edge, and about half of the time with hair."""
    distance, colours = signed_distance(solid.alpha > 0.5), solid.colours
    side = len(distance)
    if random.random() < 0.5:
        rim = np.exp(-np.maximum(distance, 0) / log_uniform(random, 0.7, 10))
        light = random.normal(0, 0.25) + 0.15 * smooth_noise(random, side, 40)
        colours = (colours + (rim * light)[..., None] * (0.25 + 0.75 * colours)).clip(0, 1)
    if random.random() < 0.2:
        colours = _add_trim(random, colours, distance)
    subject = Layer(colours, solid.alpha)
    if random.random() < 0.5:
        return subject

    # Hair has no hard edge beneath it, and is not patterned as the photo's own pixels are.
    is_everywhere = random.random() < 0.7
    coated = 1 if is_everywhere else (0.5 + 3 * smooth_noise(random, side, 90)).clip(0, 1)
    base = colours + np.expand_dims(coated, -1) * (blur(colours, random.uniform(0, 3)) - colours)
    softness = log_uniform(random, 0.7, 9)
    fading = (0.5 + blur(distance, 1) / (2 * softness)).clip(0, 1)
    subject = Layer(base, solid.alpha + coated * (fading - solid.alpha))
    covers = [log_uniform(random, *limits) for limits in ((0.5, 5), (0.03, 0.6), (0.1, 3))]
    for cover in covers[: random.integers(1, 4)]:
        coat = grow_strands(random, distance, base, cover)
        subject = Layer(coat.colours, coat.alpha * coated).over(subject)
    return Layer(np.where(subject.alpha[..., None] > 1e-4, subject.colours, base), subject.alpha)


def _add_trim(random: Random, colours: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """A band along the outline, as a frame, a hem or a drawn line is. It belongs to the subject."""
    width = log_uniform(random, 1, 7) * (1 + 0.5 * smooth_noise(random, len(distance), 70))
    band = (width + 0.5 - blur(distance, 0.7)).clip(0, 1)[..., None]
    shade = random.choice([random.uniform(0, 0.25), random.uniform(0, 0.25), random.random()])
    return (colours + band * (shade * (0.7 + 0.6 * colours) - colours)).clip(0, 1)
