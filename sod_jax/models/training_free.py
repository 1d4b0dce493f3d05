"""Predictors that have no weights: HPCA, its refined variant, and the centre baseline."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

import hpca_jax
from sod_jax.blas import one_blas_thread
from sod_jax.imaging.resizing import resize_map
from sod_jax.models.inference import Inference
from sod_jax.models.predictor import Predictor, Stages

HPCA_CONFIGS = {"hpca": hpca_jax.PAPER, "hpca-refined": hpca_jax.REFINED}
TRAINING_FREE = (*HPCA_CONFIGS, "center")


@dataclass(frozen=True)
class _Hpca:
    config: hpca_jax.Config

    def __call__(self, _: Any, pixels: jax.Array) -> jax.Array:
        return hpca_jax.saliency(pixels, self.config)


@dataclass(frozen=True)
class _Center:
    def __call__(self, _: Any, pixels: jax.Array) -> jax.Array:
        return jnp.broadcast_to(hpca_jax.center(pixels.shape[1]), pixels.shape[:3])


def _resize_and_stretch(photo: Image.Image, output: np.ndarray) -> np.ndarray:
    resized = resize_map(output, photo.size)
    saliency = resized - resized.min()
    span = saliency.max()
    return np.divide(saliency, span if span > 1e-6 else np.inf, out=saliency)


def hpca_predictor(name: str, config: hpca_jax.Config, *, flip: bool = False) -> Predictor:
    """HPCA with any settings."""
    stages = Stages(_Hpca(config), _resize_and_stretch, 128, config.size, context=one_blas_thread)
    return Predictor(name, stages, Inference(config.size, flip, "float32"))


def center_predictor() -> Predictor:
    """The image-blind Gaussian."""
    stages = Stages(_Center(), _resize_and_stretch, 128, 96)
    return Predictor("center", stages, Inference(96, precision="float32"))
