"""Telling that a scene has no subject, from how a network's features and its map agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

MEASURES = 25


def gather_clues(logits: Array, features: Sequence[Array]) -> Array:
    """Clues (N, K) from logits (N, H, W) and the backbone's last two features (N, h, w, C).

    The first `MEASURES` describe the map and how the features agree with it. The rest are the
    mean top features.
    """
    saliency, layers = jax.nn.sigmoid(logits), jnp.stack(features, 1).astype(jnp.float32)
    extremes = jnp.stack([logits.max((1, 2)), logits.min((1, 2))], -1) / 10
    parts = [extremes, _describe_map(saliency), _compare_sides(saliency, layers)]
    return jnp.concatenate([*parts, layers[:, -1].mean((1, 2))], -1)


def _describe_map(saliency: Array) -> Array:
    """How much it marks, how surely, and how near the frame: (N, 11)."""
    rows = np.linspace(-1, 1, saliency.shape[1], dtype=np.float32)[:, None]
    columns = np.linspace(-1, 1, saliency.shape[2], dtype=np.float32)
    factors = (1, 1 - saliency, rows, columns, jnp.maximum(abs(rows), abs(columns)))
    mean, doubt, down, across, outward = ((saliency * x).mean((1, 2)) for x in factors)
    edges = [saliency[:, 0], saliency[:, -1], saliency[:, :, 0], saliency[:, :, -1]]
    borders = jnp.stack([x.mean(1) for x in edges], -1).sort(-1)
    positive = [mean + 1e-3, doubt + 1e-4, doubt / (mean + 1e-4) + 1e-3, borders.mean(1) + 1e-2]
    places = [x / (mean + 1e-20) for x in (jnp.hypot(down, across), outward)]
    return jnp.concatenate([jnp.stack([*map(jnp.log, positive), mean, *places], -1), borders], -1)


def _compare_sides(saliency: Array, layers: Array) -> Array:
    """How the features (N, 2, h, w, C) vary, inside the map, outside it and between: (N, 12)."""
    count, _, rows, columns, channels = layers.shape
    inside = jax.image.resize(saliency, (count, rows, columns), "linear").reshape(count, -1)
    regions = jnp.stack([inside, 1 - inside, jnp.ones_like(inside)], 1).clip(0) + 1e-6
    regions /= regions.sum(-1, keepdims=True)
    tokens = layers.reshape(count, 2, -1, channels)
    means = jnp.einsum("nrt,nltc->nlrc", regions, tokens, precision="highest")
    squares = (regions[:, None] * jnp.square(tokens).mean(-1)[:, :, None]).sum(-1)
    scatters = (squares - jnp.square(means).mean(-1)).clip(0)
    distance = jnp.square(means[:, :, 0] - means[:, :, 1]).mean(-1, keepdims=True)
    roughness = jnp.add(*(jnp.square(jnp.diff(layers, axis=x)).mean((2, 3, 4)) for x in (2, 3)))
    positive = jnp.concatenate([scatters, distance, roughness[..., None]], -1)
    return jnp.concatenate([jnp.log(positive + 1e-2), distance], -1).reshape(count, -1)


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
    def from_description(cls, stored: Mapping[str, Any]) -> "EmptyCheck":
        return cls(**{k: Rule(tuple(x["weights"]), x["threshold"]) for k, x in stored.items()})
