"""The network that a run trains, and the weights that it starts from."""

from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from gcpa_jax.backbones.catalogue import BACKBONES
from sod_jax.config import Config
from sod_jax.errors import SodError, some_of
from sod_jax.models.config import ModelConfig
from sod_jax.models.loading import load_weights, needs_variant, trained_on
from sod_jax.models.network import variable_shapes, without_sown
from sod_jax.models.state_dicts import read_pretrained
from sod_jax.models.variants import Variant
from sod_jax.models.weights import check_tensors, nested_as


@dataclass(frozen=True)
class StartingPoint:
    network: nn.Module
    model: ModelConfig
    shapes: dict[str, Any]
    given: dict[str, Any]  # the variables that are not drawn at random
    origin: dict[str, str | None]
    notes: list[str] = field(default_factory=list)  # what did not carry over from `init`
    earlier_data: str = ""  # the names of the sets that `init` trained on

    def variables(self, seed: int) -> dict[str, Any]:
        """The given variables, and random ones for the rest."""
        given = flatten_dict(self.given)
        if len(given) == len(flatten_dict(self.shapes)):
            return self.given

        def draw(key: jax.Array) -> dict[Any, jax.Array]:
            images = np.zeros(
                (1, self.model.size, self.model.size, self.model.channels), np.float32
            )
            drawn = flatten_dict(without_sown(self.network.init(key, images)))
            return {path: value for path, value in drawn.items() if path not in given}

        # This generator compiles several times faster than the default one.
        drawn = jax.device_get(jax.jit(draw)(jax.random.key(seed, impl="unsafe_rbg")))
        return dict(unflatten_dict(given | drawn))


def find_start(
    config: Config, variant: Variant, backbone_variables: dict[str, Any] | None = None
) -> StartingPoint:
    """Load what `init` or `pretrained` names. Neither ever falls back to random weights."""
    if config.init:
        return _from_model(config, config.init, variant)
    record, stated = BACKBONES[config.model.backbone], config.model.model_fields_set
    model = config.model.model_copy(
        update={key: getattr(record, key) for key in ("mean", "std") if key not in stated}
    )
    network = variant.build(model)
    shapes = variable_shapes(network, model)
    backbone = {kind: tree["backbone"] for kind, tree in shapes.items() if "backbone" in tree}
    source = config.pretrained
    if backbone_variables is not None:
        source = "backbone_variables"
        check_tensors(backbone_variables, backbone, source)
    elif source is not None:
        source = record.repository if source == "auto" else source
        if source is None:
            raise SodError(f"{model.backbone} has no pretrained weights; set pretrained to null")
        module = getattr(network, "backbone", None)
        backbone_variables = read_pretrained(source, model.backbone, module, backbone)
    given = {kind: {"backbone": tree} for kind, tree in (backbone_variables or {}).items()}
    return StartingPoint(network, model, shapes, given, {"pretrained": source})


def _from_model(config: Config, init: str, variant: Variant) -> StartingPoint:
    weights = load_weights(init)
    if weights.variant and variant.network is None:
        raise SodError(needs_variant(init, weights))
    stated = config.model.model_fields_set
    model = weights.model.resized(config.model.size if "size" in stated else weights.model.size)
    if model.task != config.model.task:
        kind = "an edge refiner, which only" if model.task == "edges" else "no edge refiner, which"
        raise SodError(f"--init {init} is {kind} the config refiner trains")
    for key in sorted(stated - {"positions"}):
        wanted, found = getattr(config.model, key), getattr(model, key)
        if wanted != found:
            raise SodError(
                f"the config sets model.{key} to {wanted}, but --init {init} has "
                f"{found}; leave it out, as the finetune config does"
            )
    network = variant.build(model)
    shapes = variable_shapes(network, model)
    if variant.network is None:
        check_tensors(weights.variables, shapes, init)

    theirs, ours = flatten_dict(nested_as(weights.variables, shapes)), flatten_dict(shapes)
    misfits = {
        path[1:-1]
        for path, x in ours.items()
        if path not in theirs or theirs[path].shape != x.shape
    }
    # A layer's bias and statistics mean nothing without its filters.
    kept = {path: theirs[path] for path in ours if path[1:-1] not in misfits}
    if not kept:
        raise SodError(f"no tensor of --init {init} fits the variant's network")
    notes = [
        f"{len(layers)} layer(s) {fate}: {some_of(layers, 20)}"
        for fate, paths in (("start afresh", ours), (f"of {init} are not used", theirs))
        if (
            layers := sorted(
                {"/".join(path[1:-1]) or path[-1] for path in paths if path not in kept}
            )
        )
    ]
    given, earlier_data = dict(unflatten_dict(kept)), trained_on(weights.provenance)
    return StartingPoint(network, model, shapes, given, {"init": init}, notes, earlier_data)
