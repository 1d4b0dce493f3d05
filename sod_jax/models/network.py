"""From a model config to a Flax network, and from its weights to a predictor."""

from dataclasses import dataclass, fields
from functools import partial
from types import FunctionType
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from gcpa_jax import (
    Backbone,
    ConcatAggregation,
    DINOv2,
    FeatureInterweavedAggregation,
    GCPANet,
    GlobalContextFlow,
    HeadAttention,
    ResNet,
    SelfRefinement,
)
from gcpa_jax.backbones.dinov2 import STRIDE
from gcpa_jax.folding import fold
from gcpa_jax.ops import normalize, true_precision
from sod_jax.config import ModelConfig
from sod_jax.data.images import Size, resize_map
from sod_jax.models.predictor import Method, Predictor
from sod_jax.models.weights import Weights
from sod_jax.runtime import compute_dtype

_AGGREGATIONS: dict[tuple[str, int], Any] = {
    ("fia", 3): FeatureInterweavedAggregation,
    ("fia", 1): partial(FeatureInterweavedAggregation, low_kernel=1),
}


def build_network(model: ModelConfig) -> GCPANet:
    """The network that a config describes. Change a part of it with `.clone(...)`."""
    grid = -(-model.size // STRIDE)
    backbones: dict[str, Backbone] = {
        "resnet50": ResNet(),
        "resnet18": ResNet(blocks=(2, 2, 2, 2), bottleneck=False),
        "tiny": ResNet(blocks=(1, 1, 1, 1), bottleneck=False, width=8),
        "dinov2-small": DINOv2(grid=grid),
        "dinov2-base": DINOv2(channels=768, heads=12, grid=grid),
    }
    return GCPANet(
        backbones[model.backbone],
        width=model.width,
        aggregation=_AGGREGATIONS.get((model.aggregation, model.low_kernel), ConcatAggregation),
        refinement=SelfRefinement if model.refinement else None,
        head_attention=HeadAttention if model.head_attention else None,
        context_flow=None if model.context == "none" else GlobalContextFlow,
        shared_context=model.context == "shared",
    )


def variable_shapes(network: nn.Module, model: ModelConfig) -> dict[str, Any]:
    """The shapes of a network's variables, found without computing anything."""
    images = jax.ShapeDtypeStruct((1, model.size, model.size, 3), np.float32)
    return dict(jax.eval_shape(lambda x: network.init(jax.random.key(0), x), images))


@dataclass(frozen=True)
class Logits:
    """Folded variables and uint8 (N, H, W, 3) -> the finest head's logits (N, H, W).

    Equal instances share a compilation, whatever checkpoint they are given.
    """

    network: nn.Module
    model: ModelConfig
    dtype: Any

    def __hash__(self) -> int:
        return hash(self.model)  # a user's module may hold lists

    def __call__(self, variables: Any, pixels: jax.Array) -> jax.Array:
        images = normalize(pixels, mean=self.model.mean, std=self.model.std, dtype=self.dtype)
        with true_precision(self.dtype):
            logits: Any = self.network.apply(variables, images, auxiliary=False)
        return logits[0].astype(np.float32)


def _resize_and_squash(logits: np.ndarray, size: Size) -> np.ndarray:
    """The sigmoid through tanh, which cannot overflow, and in place, for large photos."""
    saliency = resize_map(logits, size) / 2
    np.tanh(saliency, out=saliency)
    saliency += 1
    saliency /= 2
    return saliency


def network_predictor(
    name: str, network: nn.Module, weights: Weights, precision: str = "auto"
) -> Predictor:
    """Fold the weights, and lay them out for this machine."""
    dtype = compute_dtype(precision)
    folded = fold(weights.variables, platform=jax.default_backend(), dtype=dtype)
    forward = Logits(network, weights.model, dtype)
    method = Method(weights.model.size, forward, _resize_and_squash, 32)
    return Predictor(name, method, folded, weights.provenance)


def variant_label(network: nn.Module) -> str:
    """A name for a user's network that mentions their own parts: GCPANet(refinement=MyBlock)."""
    parts = []
    for field in fields(network):
        value = getattr(network, field.name)
        value = value.func if isinstance(value, partial) else value
        owner = type(value) if isinstance(value, nn.Module) else value
        if isinstance(owner, type | FunctionType) and not owner.__module__.startswith("gcpa_jax"):
            parts.append(f"{field.name}={owner.__name__}")
    return f"{type(network).__name__}({', '.join(parts)})"
