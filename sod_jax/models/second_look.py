"""Running a network again, on the part of a photo that holds the subject."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sod_jax.imaging.reading import Size
from sod_jax.imaging.resizing import resize_map
from sod_jax.levels import to_levels
from sod_jax.matting.boxes import Box, subject_box
from sod_jax.matting.edges import DETAILED

# Margins are a share of the subject's side, and weights are those of the second logits.
MARGIN, WEIGHT = 0.2, 0.85
LARGEST_VIEW = 0.75  # of the photo; a subject that needs more is large
LARGE_MARGIN, LARGE_WEIGHT = 0.08, 0.6  # a large one gains less, and only in a detailed photo
_FEATHER = 0.08  # the share of a view's side over which its weight sets in
_SMALLEST_SIDE = 48  # pixels

GAIN = "second_look_gain"  # in S, at a run's last validation
_NOISE = 0.005  # a smaller loss on a few pairs proves no harm


class Look(NamedTuple):
    view: Box
    weight: float


def is_harmed(provenance: dict[str, Any]) -> bool:
    """Whether these weights validated worse with a second look.

    A model that marks a part of an object takes that part for the whole when it sees it alone.
    """
    return bool(provenance.get(GAIN, 0) < -_NOISE)


def plan_look(logits: np.ndarray, size: Size, *, only_if_small: bool = False) -> Look | None:
    """How to look again at a photo of `size`, or None if the first look was enough."""
    if not (box := subject_box(to_levels(0.5 + logits / 4))):
        return None
    corners = np.reshape(box, (2, 2)) * size / logits.shape[::-1]
    left, top, right, bottom = view = _with_margin(corners, size, MARGIN)
    if (right - left) * (bottom - top) < LARGEST_VIEW * size[0] * size[1]:
        return Look(view, WEIGHT)
    if only_if_small or size[0] * size[1] < DETAILED:
        return None
    return Look(_with_margin(corners, size, LARGE_MARGIN), LARGE_WEIGHT)


def find_view(logits: np.ndarray, size: Size) -> Box | None:
    """The box around a small subject in a photo of `size`, if the logits mark one."""
    look = plan_look(logits, size, only_if_small=True)
    return look.view if look else None


def _with_margin(corners: np.ndarray, size: Size, margin: float) -> Box:
    sides = corners[1] - corners[0]
    # A long, thin subject keeps some surroundings on its narrow axis too.
    sides = np.maximum(sides + 2 * margin * np.maximum(sides, sides.max() / 2), _SMALLEST_SIDE)
    first = np.floor(corners.mean(0) - sides / 2).clip(0, None).astype(int)
    last = np.minimum(np.ceil(corners.mean(0) + sides / 2), size).astype(int)
    return int(first[0]), int(first[1]), int(last[0]), int(last[1])


def look_again(
    run: Callable[[Image.Image], np.ndarray], photo: Image.Image, logits: np.ndarray, look: Look
) -> np.ndarray:
    """`logits`, of any size, mixed within the view with what `run` gives for that part alone."""
    scale = np.tile(np.divide(logits.shape[::-1], photo.size), 2)
    left, top, right, bottom = np.rint(look.view * scale).astype(int).tolist()
    if right == left or bottom == top:
        return logits
    # Through the rounded box, so that both answers lie on the same pixels.
    part = photo.crop(tuple(np.rint((left, top, right, bottom) / scale).tolist()))
    second = resize_map(run(part), (right - left, bottom - top))
    height, width = logits.shape
    weight = look.weight * np.outer(_ramp(top, bottom, height), _ramp(left, right, width))
    mixed = logits.copy()
    mixed[top:bottom, left:right] += weight * (second - logits[top:bottom, left:right])
    return mixed


def _ramp(start: int, stop: int, length: int) -> np.ndarray:
    """From 0 at a view's border to 1 inside, except where that border is the photo's."""
    places = np.arange(start, stop, dtype=np.float32) + 0.5
    after = places - start if start > 0 else np.inf
    before = stop - places if stop < length else np.inf
    return np.minimum(np.minimum(after, before) / (_FEATHER * (stop - start)), np.ones_like(places))
