"""Telling that a scene has no subject, from how a network's features and its map agree."""

import json
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

BUNDLED_CHECK = Path(__file__).parent.parent / "weights" / "empty-check.json"
MEASURES = 13


def gather_clues(logits: Array, top: Array) -> Array:
    """Clues (N, K) from logits (N, H, W) and the backbone's top features (N, h, w, C).

    The first `MEASURES` say how the two agree, and the rest are the mean features.
    """
    saliency, top = jax.nn.sigmoid(logits), top.astype(jnp.float32)
    mean, doubt = saliency.mean((1, 2)), (saliency * (1 - saliency)).mean((1, 2))
    edges = [saliency[:, 0], saliency[:, -1], saliency[:, :, 0], saliency[:, :, -1]]
    border = jnp.concatenate(edges, 1).mean(1)

    inside = jax.image.resize(saliency, top.shape[:3], "linear")[..., None] + 1e-6
    within, without = ((top * x).sum((1, 2)) / x.sum((1, 2)) for x in (inside, 1 + 2e-6 - inside))
    spread = top.var((1, 2)).mean(-1)
    distance = jnp.square(within - without).mean(-1)
    scatter = (jnp.square(top - within[:, None, None]) * inside).mean((1, 2, 3)) / inside.mean(
        (1, 2, 3)
    )
    roughness = jnp.add(*(jnp.square(jnp.diff(top, axis=x)).mean((1, 2, 3)) for x in (1, 2)))
    positive = [mean + 1e-3, doubt + 1e-4, doubt / (mean + 1e-4) + 1e-3, border + 1e-2]
    positive += [spread, distance + 1e-2, scatter, roughness]
    plain = [mean, border, logits.max((1, 2)) / 10, logits.min((1, 2)) / 10, distance]
    measures = jnp.stack([*(jnp.log(x + 1e-6) for x in positive), *plain], -1)
    return jnp.concatenate([measures, top.mean((1, 2))], -1)


def join_looks(first: np.ndarray, closer: np.ndarray | None) -> np.ndarray:
    """A photo's clues, with those of a closer look at what was marked in it, if that is small."""
    return np.concatenate([first, first if closer is None else closer, [closer is not None]])


@dataclass(frozen=True)
class Rule:
    """A linear rule, which holds for the clues of an empty scene."""

    weights: tuple[float, ...]
    threshold: float

    def __call__(self, clues: np.ndarray) -> np.ndarray:
        return np.asarray(clues) @ self.weights > self.threshold


@dataclass(frozen=True)
class EmptyCheck:
    """The check for one set of weights at its own size. Both rules must hold.

    The mean features may only rescue a subject: alone, they take a room or a street for empty.
    """

    suspects: Rule  # on the `MEASURES` of `gather_clues`
    confirms: Rule  # on `join_looks`

    @classmethod
    def read(cls, path: Path = BUNDLED_CHECK) -> "EmptyCheck":
        stored = json.loads(path.read_bytes())
        return cls(**{k: Rule(tuple(x["weights"]), x["threshold"]) for k, x in stored.items()})
