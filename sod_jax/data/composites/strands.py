"""Hair, fur and grass: thin curved strands that grow from a shape, coloured like their roots."""

from typing import NamedTuple

import numpy as np

from sod_jax.data.composites.fields import Random, blur, log_uniform, smooth_noise

_MOST_POINTS = 30_000


class Layer(NamedTuple):
    """Float32 colours (H, W, 3), not premultiplied, and their opacity (H, W)."""

    colours: np.ndarray
    alpha: np.ndarray

    def over(self, below: "Layer") -> "Layer":
        """This layer in front of another."""
        alpha = self.alpha + below.alpha * (1 - self.alpha)
        share = (self.alpha / np.maximum(alpha, 1e-6))[..., None]
        return Layer(below.colours + share * (self.colours - below.colours), alpha)


def grow_strands(random: Random, distance: np.ndarray, colours: np.ndarray, cover: float) -> Layer:
    """One coat of strands, rooted near the outline and inside it.

    Args:
        random: decides the coat's kind, from short fur to long curls.
        distance: from the shape's outline, positive inside.
        colours: the shape's.
        cover: about how many strands cross each pixel near their roots.
    """
    side, length = len(distance), log_uniform(random, 4, 70)
    rows, columns = np.nonzero((distance > 0) & (distance < 1.5 * length + 4))
    count = min(int(len(rows) * cover / length), int(_MOST_POINTS / (1.5 * length)))
    if not count:
        return Layer(colours, np.zeros_like(distance))
    chosen = random.integers(len(rows), size=count)
    roots = rows[chosen], columns[chosen]

    # Neighbours lean, bend and reach alike, and so form locks.
    lock = log_uniform(random, 5, 50)
    lean, bend, reach, shine = (smooth_noise(random, side, lock)[roots] for _ in range(4))
    own = random.standard_normal((4, count)) * log_uniform(random, 0.1, 0.8)
    down, across = np.gradient(blur(distance[::2, ::2], 2))
    outward = np.arctan2(-down, -across)[roots[0] // 2, roots[1] // 2]
    heading = outward + random.uniform(-1.5, 1.5) + random.uniform(0, 0.6) * lean + own[0]
    curl = log_uniform(random, 0.1, 1.5) * (bend + 2 * own[1] + random.normal())
    lengths = length * np.clip(0.9 + 0.2 * reach + 0.4 * own[2], 0.3, 1.5)

    along = np.linspace(0, 1, int(1.5 * length) + 2)
    wave = np.sin(along * random.uniform(3, 14) + 2 * (bend + own[1])[:, None])
    angles = heading[:, None] + curl[:, None] * along + random.uniform(0, 0.7) ** 2 * wave
    steps = (lengths / len(along))[:, None]
    start = np.array(roots) + random.uniform(-0.5, 0.5, (2, count))
    points = start[..., None] + np.cumsum(steps * np.stack([np.sin(angles), np.cos(angles)]), -1)

    taper = np.minimum(6 * along, 1) * (1 - along ** log_uniform(random, 1, 8))
    thickness = log_uniform(random, 0.3, 2.5)
    ink = steps * taper * thickness * random.uniform(0.4, 1.4, (count, 1))
    tone = np.exp(random.uniform(0.04, 0.3) * (0.5 * shine + random.standard_normal(count)))
    tips = random.normal(0.05, 0.2)  # hair is often lit, or bleached, towards its ends
    tint = colours[roots] * tone[:, None] + 0.15 * (tone[:, None] - 1)
    tint = tint.T[..., None] * (1 + tips * along)
    drawn = blur(_splat(points, np.stack([*(tint * ink), ink]), side), 0.15 + 0.25 * thickness)
    density = drawn[..., 3]
    strand_colours = (drawn[..., :3] / np.maximum(density, 1e-6)[..., None]).clip(0, 1)
    return Layer(strand_colours, 1 - np.exp(-1.5 * density))


def _splat(points: np.ndarray, values: np.ndarray, side: int) -> np.ndarray:
    """Add values (C, ...) at the points (2, ...) of a picture (side, side, C), antialiased."""
    fine = np.floor(2 * points + 1).astype(np.intp)
    is_inside = ((fine >= 0) & (fine < 2 * side)).all(0)
    places = (fine[0] * 2 * side + fine[1])[is_inside]
    sums = [np.bincount(places, channel[is_inside], 4 * side * side) for channel in values]
    doubled = np.array(sums, np.float32).reshape(-1, 2 * side, 2 * side)
    halved = doubled[:, ::2] + doubled[:, 1::2]
    return np.moveaxis(halved[..., ::2] + halved[..., 1::2], 0, -1)
