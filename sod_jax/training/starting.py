"""The network that a run trains, and the weights that it starts from."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from sod_jax.config import Config, ModelConfig
from sod_jax.errors import SodError
from sod_jax.models.loading import load_network
from sod_jax.models.network import build_network, variable_shapes
from sod_jax.models.state_dicts import PRETRAINED, read_pretrained
from sod_jax.models.weights import check_tensors


@dataclass(frozen=True)
class Start:
    network: nn.Module
    model: ModelConfig
    shapes: dict[str, Any]
    given: dict[str, Any]  # the variables that are not drawn at random
    origin: dict[str, str | None]

    def variables(self, seed: int) -> dict[str, Any]:
        """The given variables, and random ones for the rest."""
        given = flatten_dict(self.given)
        if len(given) == len(flatten_dict(self.shapes)):
            return self.given

        def draw(key: jax.Array) -> dict[Any, jax.Array]:
            images = np.zeros((1, self.model.size, self.model.size, 3), np.float32)
            drawn = flatten_dict(self.network.init(key, images))
            return {path: value for path, value in drawn.items() if path not in given}

        # This generator compiles several times faster than the default one.
        drawn = jax.device_get(jax.jit(draw)(jax.random.key(seed, impl="unsafe_rbg")))
        return dict(unflatten_dict(given | drawn))


def find_start(
    config: Config, network: nn.Module | None, backbone_variables: dict[str, Any] | None
) -> Start:
    """Load what `init` or `pretrained` names. Neither ever falls back to random weights."""
    if config.init:
        network, weights = load_network(config.init, network)
        for key in sorted(config.model.model_fields_set):
            wanted, found = getattr(config.model, key), getattr(weights.model, key)
            if wanted != found:
                raise SodError(
                    f"the config sets model.{key} to {wanted}, but --init {config.init} has "
                    f"{found}; leave it out, as the finetune config does"
                )
        variables = weights.variables
        return Start(network, weights.model, variables, variables, {"init": config.init})

    network = network or build_network(config.model)
    shapes = variable_shapes(network, config.model)
    backbone = {kind: tree["backbone"] for kind, tree in shapes.items() if "backbone" in tree}
    source = config.pretrained
    if backbone_variables is not None:
        source = "backbone_variables"
        check_tensors(backbone_variables, backbone, source)
    elif source is not None:
        source = PRETRAINED.get(config.model.backbone) if source == "auto" else source
        if source is None:
            raise SodError(
                f"{config.model.backbone} has no pretrained weights; set pretrained to null"
            )
        backbone_variables = read_pretrained(source, getattr(network, "backbone", None), backbone)
    given = {kind: {"backbone": tree} for kind, tree in (backbone_variables or {}).items()}
    return Start(network, config.model, shapes, given, {"pretrained": source})
