"""What must stay the same when a run resumes."""

import logging
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

import gcpa_jax
from gcpa_jax.optimizers import peak_rates
from gcpa_jax.recipe import Recipe
from gcpa_jax.step import StepOptions
from sod_jax.config import Config
from sod_jax.errors import SodError
from sod_jax.models.checkpoints import Checkpoint
from sod_jax.models.variants import Variant, computes_the_same, variant_label
from sod_jax.models.weights import check_tensors, checksum
from sod_jax.outputs.stamps import digest, digest_file
from sod_jax.programs import digest_program
from sod_jax.settings import CHANGING_NO_WEIGHT, PATHS
from sod_jax.training.contracts import check_optimizer_state, digest_augmentation, trace_shapes
from sod_jax.training.recipes import pretrained_depth
from sod_jax.training.starting import StartingPoint

logger = logging.getLogger(__name__)

_BUILT_IN = "built in"
_CODE = ("network code", "loss code", "augmentation code", "optimiser code")
_IGNORED = ("variant", *CHANGING_NO_WEIGHT)


def identify(config: Config, start: StartingPoint, digests: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, and digests of the data and the initial weights."""
    settings = _settings(config.model_copy(update={"model": start.model}))
    if config.steps:
        del settings["epochs"]
    # Position embeddings are resampled as they load, and so differ in a bit between machines.
    given = {path: x for path, x in flatten_dict(start.given).items() if path[-1] != "positions"}
    return {
        **settings,
        **digests,
        "initial weights": f"{checksum(given):08x}" if given else "random",
    }


def identify_code(
    variant: Variant, recipe: Recipe, options: StepOptions, start: StartingPoint, side: int
) -> dict[str, str]:
    """Digests of the programs that a variant's parts trace to, and of the code that traced them."""
    found = dict.fromkeys(_CODE, _BUILT_IN)
    if not variant.parts:
        return found
    if variant.augment:  # first, since a `jit` of its own makes its draws only once
        example = jax.ShapeDtypeStruct((side, side, 4 + len(options.targets)), np.float32)
        found["augmentation code"] = digest_augmentation(recipe.augment, example)
    output, batch = trace_shapes(recipe, options, start, side)
    params, key = options.trainable(start.shapes["params"]), jax.random.key(0)

    def forward(params: Any, variables: Any, x: jax.Array) -> Any:
        variables = {**variables, "params": {**variables["params"], **params}}
        return start.network.apply(variables, x, mutable=["batch_stats"], rngs={"dropout": key})[0]

    if variant.network is not None:
        depths = peak_rates(
            params, pretrained_depth(start, True), rate=2, backbone_rate=1, layer_decay=0.5
        )
        images = jax.ShapeDtypeStruct(batch.images.shape, np.float32)  # alike on every device
        program = digest_program(_with_gradient(forward), params, start.shapes, images)
        found["network code"] = f"{program}-{checksum(depths):08x}"
    if variant.loss or variant.objective:
        wide = jax.tree.map(_in_float32, (output, batch))
        found["loss code"] = digest_program(
            _with_gradient(lambda *x: recipe.objective(*x)[0]), *wide
        )
    if variant.optimizer is not None:
        state = jax.eval_shape(recipe.optimizer.init, params)
        check_optimizer_state(state)
        found["optimiser code"] = digest_program(recipe.optimizer.update, params, state, params)
    sources = sorted(Path(gcpa_jax.__file__).parent.rglob("*.py"))
    versions = [version(library) for library in ("jax", "flax", "optax")]
    return {
        **found,
        "libraries": digest(versions, jax.default_backend(), list(map(digest_file, sources))),
    }


def require_same(
    latest: Checkpoint, current: Mapping[str, Any], start: StartingPoint, run: Path
) -> None:
    """Refuse to resume with anything that would change the result."""
    # A setting that is newer than the checkpoint had its default there.
    saved = _settings(Config()) | dict.fromkeys(_CODE, _BUILT_IN) | latest.identity
    other_libraries = saved.get("libraries") != current.get("libraries")
    # Unchanged code traces to another program under other libraries, so its digest says nothing.
    unknown = [x for x in _CODE if other_libraries and _BUILT_IN not in (saved[x], current[x])]
    changes = [
        f"{key} was {saved.get(key)}, now {value}"
        for key, value in current.items()
        if saved.get(key) != value and key not in (*unknown, "libraries")
    ]
    if not changes and "network code" in unknown and not _is_the_same_network(start, latest):
        changes.append("the network computes something else")
    if changes:
        raise SodError(
            f"cannot resume {run}: {'; '.join(changes)}. Name another --out for a new run"
        )
    if unchecked := [x for x in unknown if x != "network code"]:
        logger.warning(
            "the libraries have changed since %s was saved, so its %s cannot be compared",
            *(run, " and ".join(unchecked)),
        )


def _is_the_same_network(start: StartingPoint, latest: Checkpoint) -> bool:
    weights = latest.weights
    check_tensors(weights.variables, start.shapes, "the checkpoint")
    if weights.signature:
        return computes_the_same(start.network, weights, weights.signature)
    return weights.variant == variant_label(start.network)


def _settings(config: Config) -> dict[str, Any]:
    """Without paths and the variant, which are judged by their content instead."""
    settings = flatten_dict(config.model_dump(mode="json", exclude=PATHS), sep=".")
    return {key: value for key, value in settings.items() if key not in _IGNORED}


def _in_float32(array: Any) -> jax.ShapeDtypeStruct:
    is_float = jax.numpy.issubdtype(array.dtype, np.floating)
    return jax.ShapeDtypeStruct(array.shape, np.float32 if is_float else array.dtype)


def _with_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    def with_gradient(first: Any, *rest: Any) -> Any:
        output, backward = jax.vjp(lambda x: function(x, *rest), first)
        return output, backward(output)

    return with_gradient
