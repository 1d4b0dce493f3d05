"""Predictors that have no weights: HPCA, its refined variant, and the centre baseline."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hpca_jax
from sod_jax.data.images import Size, resize_map
from sod_jax.models.predictor import Method, Predictor

HPCA_CONFIGS = {"hpca": hpca_jax.PAPER, "hpca-refined": hpca_jax.REFINED}


@dataclass(frozen=True)
class _Hpca:
    config: hpca_jax.Config

    def __call__(self, _: Any, pixels: jax.Array) -> jax.Array:
        return hpca_jax.saliency(pixels, self.config)


def _center(_: Any, pixels: jax.Array) -> jax.Array:
    return jnp.broadcast_to(hpca_jax.center(pixels.shape[1]), pixels.shape[:3])


def _resize_and_stretch(output: np.ndarray, size: Size) -> np.ndarray:
    resized = resize_map(output, size)
    saliency = resized - resized.min()
    span = saliency.max()
    return np.divide(saliency, span if span > 1e-6 else np.inf, out=saliency)


def hpca_predictor(name: str, config: hpca_jax.Config) -> Predictor:
    """HPCA with any settings."""
    return Predictor(name, Method(config.size, _Hpca(config), _resize_and_stretch, 128))


def center_predictor() -> Predictor:
    """The image-blind Gaussian."""
    return Predictor("center", Method(96, _center, _resize_and_stretch, 128))
