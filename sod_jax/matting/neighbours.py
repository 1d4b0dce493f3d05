"""Averaging a frame's logits with its neighbours', along the motion between them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sod_jax.matting.motion import SIDE, find_motion, follow

LOOKAHEAD = 12  # frames
DECAY = 0.9  # a frame counts this much less for each step away
_TOLERANCE = 0.05  # a neighbour's pixel that differs by more than this shows something else
_CUT = 0.45  # frames that differ by this share of their own contrast are of two shots


class Link(NamedTuple):
    """How a frame sees its neighbour."""

    shifts: Array  # (2, SIDE, SIDE)
    trust: Array  # (SIDE, SIDE); all 0 across a cut
    logits: Array  # the neighbour's own


NO_LINK = Link(*(np.zeros((*x, SIDE, SIDE), np.float32) for x in ((2,), (), ())))  # type: ignore[arg-type]
NOTHING = np.zeros((2, SIDE, SIDE), np.float32)  # as a weighted sum of logits, and its weight


@jax.jit
def link(frame: Array, other: Array, other_logits: Array) -> tuple[Link, Array]:
    """From two uint8 frames (SIDE, SIDE, 3). The second value says whether a cut parts them."""
    shifts, difference = find_motion(frame, other)
    both = jnp.stack([frame, other]) / 255
    contrast = jnp.abs(both - both.mean((1, 2), keepdims=True)).mean()
    is_cut = difference.mean() > _CUT * contrast + 0.005
    trust = DECAY * jnp.exp(-jnp.minimum(jnp.square(difference / _TOLERANCE), 6))
    return Link(shifts, jnp.where(is_cut, 0, trust), other_logits), is_cut


def average(
    logits: np.ndarray, past: Array, before: Link, after: Sequence[Link]
) -> tuple[Array, Array]:
    """A frame's mean logits, and the `past` of the next frame.

    Args:
        logits: its own (SIDE, SIDE).
        past: what the frames before the last one say about that one; at first `NOTHING`.
        before: its link to the last frame.
        after: its link to the next frame, that one's to the one after, and so on.
    """
    padded = [*after, *[NO_LINK] * (LOOKAHEAD - len(after))]
    return _average(logits, past, before, padded)


@jax.jit
def _average(logits: Array, past: Array, before: Link, after: list[Link]) -> tuple[Array, Array]:
    def carry(further: Array, link: Link) -> tuple[Array, None]:
        known = further + jnp.stack([link.logits, jnp.ones_like(link.logits)])
        return link.trust * follow(known, link.shifts), None

    past, _ = carry(past, before)
    links = jax.tree.map(lambda *parts: jnp.stack(parts), *after)
    future, _ = lax.scan(carry, jnp.zeros_like(past), links, reverse=True)
    total, weight = past + future
    return (logits + total) / (1 + weight), past
