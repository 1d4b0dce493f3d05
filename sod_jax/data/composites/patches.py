"""The refiner's examples: patches of an outline, each with a coarse map to correct."""

import numpy as np
from PIL import Image
from scipy import ndimage

from sod_jax.data.composites.composing import Material, compose
from sod_jax.data.composites.fields import Random, blur, box_around, cut, log_uniform, smooth_noise
from sod_jax.levels import THRESHOLD, to_levels, to_sure_levels

TARGETS = ("weight", "coarse")  # the channels after RGB and alpha
_DRAWN_WEIGHT = 0.6  # of a mask that a person drew, whose outline is only nearly right


def draw_patches(
    random: Random, material: Material, taught: Image.Image | None, side: int, count: int
) -> np.ndarray:
    """Uint8 (count, side, side, 6): RGB, alpha and `TARGETS`.

    Args:
        random: decides everything.
        material: the photos and the mask.
        taught: a network's map of the photo. Most patches then show its real errors.
        side: of a patch.
        count: how many.
    """
    inside = np.asarray(material.mask) > THRESHOLD
    outline = np.argwhere((inside != np.roll(inside, 1, 0)) | (inside != np.roll(inside, 1, 1)))
    outline = outline if len(outline) else np.zeros((1, 2), int)
    patches = []
    for row, column in random.choice(outline, count):
        centre = random.normal((column, row), side / 12)
        if random.random() < (0.9 if taught else 0.12):
            patches.append(_real_patch(random, material, taught, centre, side))
        else:
            box = box_around(centre, side / log_uniform(random, 0.8, 4), material.photo.size)
            picture, alpha = compose(random, material, box, side)
            coarse = coarsen(random, alpha / np.float32(255))
            patches.append(np.dstack([picture, alpha, np.full_like(alpha, 255), coarse]))
    return np.stack(patches)


def _real_patch(
    random: Random, material: Material, taught: Image.Image | None, centre: np.ndarray, side: int
) -> np.ndarray:
    length = side * max(material.photo.size) / log_uniform(random, 300, 480)
    left, top, length = box_around(
        centre, side if random.random() < 0.5 else length, material.photo.size
    )
    box = int(left), int(top), length  # whole pixels, or every patch would be slightly blurred
    picture, mask = (cut(x, box, side) for x in material[:2])
    alpha = blur((mask - 0.5) * 2, 0.5).clip(-0.9, 0.9) / 1.8 + 0.5
    if taught is None:
        coarse = coarsen(random, alpha, is_first=True)
    else:
        # A network errs less on the photos that it trained on than on others.
        warped = _warp(random, cut(taught, box, side), random.uniform(0, 1.1) ** 2)
        coarse = to_sure_levels(warped)
    weight = np.full_like(alpha, _DRAWN_WEIGHT)
    return np.dstack([to_levels(np.dstack([picture, alpha, weight])), coarse])


def coarsen(random: Random, alpha: np.ndarray, *, is_first: bool = False) -> np.ndarray:
    """A uint8 map with the errors of a network, or of the refiner's own pass at half the size."""
    side = len(alpha)
    if not is_first and random.random() < 0.45:
        if random.random() < 0.7:  # it saw no strands there, or took them for solid
            body = blur(alpha, log_uniform(random, 1, 3)) - random.normal(0.47, 0.08)
            gain = random.uniform(2.4, 4)
            alpha = alpha + random.uniform(0.6, 1) * ((0.5 + gain * body).clip(0, 1) - alpha)
        halved = Image.fromarray(_warp(random, alpha, log_uniform(random, 0.2, 2))).reduce(2)
        doubled = np.asarray(halved.resize((side, side), Image.Resampling.BILINEAR))
        return to_levels(blur(doubled, log_uniform(random, 0.3, 2.5)))

    sigma = log_uniform(random, 1, 3 if is_first else 6)
    # A network draws around hair, as the masks that it learnt from do.
    hull = np.minimum(alpha * log_uniform(random, 1, 3), 1)
    soft = _warp(random, blur(hull, sigma), sigma * random.uniform(0.2, 0.8)).clip(1e-4, 1 - 1e-4)
    logits = np.log(soft / (1 - soft)) + random.normal(0.15, 0.4)
    logits *= log_uniform(random, 0.8, 2.5)
    if random.random() < 0.2:  # doubt about a whole region
        doubt = smooth_noise(random, side, random.uniform(20, 60)).clip(0, 2)
        logits = logits.clip(-7, 7) * (1 - 0.45 * doubt)
    return to_sure_levels(1 / (1 + np.exp(-logits)))


def _warp(random: Random, values: np.ndarray, pixels: float) -> np.ndarray:
    side, wavelength = len(values), log_uniform(random, 10, 50)
    shifts = np.stack([smooth_noise(random, side, wavelength) for _ in range(2)])
    places = np.indices(values.shape) + pixels * shifts
    return ndimage.map_coordinates(values, places, order=1, mode="nearest")
