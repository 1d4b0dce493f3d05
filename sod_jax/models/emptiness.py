"""Telling that a scene has no subject, from how a network's features and its map agree."""

import json
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

BUNDLED_CHECK = Path(__file__).parent.parent / "weights" / "empty-check.json"


def gather_clues(logits: Array, top: Array) -> Array:
    """A few numbers (N, K) from logits (N, H, W) and the backbone's top features (N, h, w, C)."""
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
    return jnp.stack([*(jnp.log(x + 1e-6) for x in positive), *plain], -1)


@dataclass(frozen=True)
class EmptyCheck:
    """A linear rule on `gather_clues`, for one set of weights at its own size."""

    weights: tuple[float, ...]
    threshold: float

    @classmethod
    def read(cls, path: Path = BUNDLED_CHECK) -> "EmptyCheck":
        stored = json.loads(path.read_bytes())
        return cls(tuple(stored["weights"]), stored["threshold"])

    def __call__(self, clues: np.ndarray) -> np.ndarray:
        """Whether each scene is empty."""
        return np.asarray(clues) @ self.weights > self.threshold
