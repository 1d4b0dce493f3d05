"""From a model config to a Flax network, and from its weights to a predictor."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict
from PIL import Image

from gcpa_jax import (
    ConcatAggregation,
    FeatureInterweavedAggregation,
    GCPANet,
    GlobalContextFlow,
    HeadAttention,
    SelfRefinement,
)
from gcpa_jax.backbones.catalogue import BACKBONES
from gcpa_jax.folding import fold_onto_device
from gcpa_jax.ops import normalize, true_precision
from gcpa_jax.recipe import logits_of
from sod_jax.bands import join_bands
from sod_jax.imaging.resizing import resize_map_image
from sod_jax.models.config import ModelConfig
from sod_jax.models.emptiness import EmptyCheck, gather_clues
from sod_jax.models.inference import Inference
from sod_jax.models.predictor import Predictor, Stages
from sod_jax.models.second_look import is_harmed
from sod_jax.models.weights import Weights
from sod_jax.runtime import compute_dtype

_AGGREGATIONS: dict[tuple[str, int], Any] = {
    ("fia", 3): FeatureInterweavedAggregation,
    ("fia", 1): partial(FeatureInterweavedAggregation, low_kernel=1),
}


def build_network(model: ModelConfig) -> GCPANet:
    """The network that a config describes. Change a part of it with `.clone(...)`.

    Args:
        model: the `model` section of a config.
    """
    backbone = BACKBONES[model.backbone].module
    return GCPANet(
        backbone.clone(grid=model.position_grid) if hasattr(backbone, "grid") else backbone,
        width=model.width,
        aggregation=_AGGREGATIONS.get((model.aggregation, model.low_kernel), ConcatAggregation),
        refinement=SelfRefinement if model.refinement else None,
        head_attention=HeadAttention if model.head_attention else None,
        context_flow=None if model.context == "none" else GlobalContextFlow,
        shared_context=model.context == "shared",
    )


def variable_shapes(network: nn.Module, model: ModelConfig) -> dict[str, Any]:
    """The shapes of a network's variables, found without computing anything."""
    images = jax.ShapeDtypeStruct((1, model.size, model.size, model.channels), np.float32)
    return without_sown(jax.eval_shape(lambda x: network.init(jax.random.key(0), x), images))


def without_sown(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the collections of `Module.sow`, which hold one call's results in sequences."""
    return {
        kind: tree
        for kind, tree in variables.items()
        if not any(isinstance(x, list | tuple) for x in flatten_dict(tree).values())
    }


@dataclass(frozen=True, eq=False)
class Logits:
    """Folded variables and uint8 (N, H, W, 3) -> the finest head's logits (N, H, W).

    Equal instances share a compilation, whatever checkpoint they are given.
    """

    network: nn.Module
    model: ModelConfig
    dtype: Any

    def __hash__(self) -> int:
        return hash(self.model)

    def __eq__(self, other: Any) -> bool:
        """A user's module equals only itself, since its fields do not show the globals it reads."""
        if type(other) is not type(self) or (self.model, self.dtype) != (other.model, other.dtype):
            return False
        return self.network is other.network or (self._is_stock and other._is_stock)

    @cached_property
    def _is_stock(self) -> bool:
        return self.network == build_network(self.model)

    def __call__(self, variables: Any, pixels: jax.Array) -> jax.Array:
        can_skip_heads = "auxiliary" in inspect.signature(type(self.network).__call__).parameters
        options = {"auxiliary": False} if can_skip_heads else {}
        return logits_of(self.apply(variables, pixels, **options))[0]

    def apply(self, variables: Any, pixels: jax.Array, **options: Any) -> Any:
        """Whatever `network.apply` returns for these pixels."""
        images = normalize(pixels, mean=self.model.mean, std=self.model.std, dtype=self.dtype)
        with true_precision(self.dtype):
            return self.network.apply(variables, images, **options)


class LogitsAndClues(Logits):
    """`Logits` of a stock network, with the clues for its check on empty scenes."""

    def __call__(self, variables: Any, pixels: jax.Array) -> Any:
        def is_backbone(module: nn.Module, _: str) -> bool:
            return module.path == ("backbone",)

        heads, kept = self.apply(
            variables, pixels, auxiliary=False, capture_intermediates=is_backbone
        )
        [features] = kept["intermediates"]["backbone"]["__call__"]
        return heads[0], gather_clues(heads[0], features[-2:])


def resize_and_squash(photo: Image.Image, logits: np.ndarray) -> np.ndarray:
    """The sigmoid through tanh, which cannot overflow."""
    resized = resize_map_image(logits, photo.size)

    def squash(rows: slice) -> np.ndarray:
        band = np.asarray(resized.crop((0, rows.start, resized.width, rows.stop)))
        return (np.tanh(band / 2) + 1) / 2

    return join_bands(squash, photo.size[::-1], np.float32)


def network_predictor(
    name: str,
    network: nn.Module,
    weights: Weights,
    inference: Inference,
    empty_check: EmptyCheck | None = None,
) -> Predictor:
    """Fold the weights, and lay them out for this machine."""
    dtype = compute_dtype(inference.precision)
    folded = fold_onto_device(weights.variables, dtype)
    forward = (LogitsAndClues if empty_check else Logits)(network, weights.model, dtype)
    looks_again = not is_harmed(weights.provenance)
    stages = Stages(forward, resize_and_squash, 32, weights.model.size, looks_again, empty_check)
    asked = replace(inference, precision=dtype.name)
    return Predictor(name, stages, asked, folded, weights.provenance, weights.digest)
