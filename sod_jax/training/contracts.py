"""Whether a variant's parts keep to their contracts, found before any step is taken."""

import inspect
import pickle
import random
import re
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from gcpa_jax import Conv, GCPANet
from gcpa_jax.recipe import Augmentation, Batch, Recipe, logits_of
from gcpa_jax.step import StepOptions, to_batch
from sod_jax.errors import SodError
from sod_jax.programs import digest_program
from sod_jax.training.starting import StartingPoint

_MODES = ("train", "training", "is_training", "deterministic")
_GCPANETS_PARTS = re.compile(r"backbone|attention|(context|aggregation|refinement)\d+")
_TRACES = 8  # a generator of its own shows only when a draw changes the program


def trace_shapes(
    recipe: Recipe, options: StepOptions, start: StartingPoint, side: int
) -> tuple[Any, Batch]:
    """The shapes of the network's output and of the batch, once they are found to fit together."""
    pixels = jax.ShapeDtypeStruct((2, side, side, 4 + len(options.targets)), np.uint8)
    _check_augmentation(recipe.augment, jax.ShapeDtypeStruct(pixels.shape[1:], np.float32))

    def run(variables: Any, pixels: jax.Array) -> tuple[Any, Batch]:
        key = jax.random.key(0)
        batch = to_batch(recipe.augment, options, jax.random.split(key), pixels)
        with _checking_modules(recipe.network):
            output, _ = recipe.network.apply(
                variables, batch.images, mutable=["batch_stats"], rngs={"dropout": key}
            )
        if isinstance(output, dict) and "logits" not in output:
            raise SodError(f"a network's dict must have the key 'logits', not only {list(output)}")
        if logits_of(output).shape[1:] != batch.masks.shape:
            raise SodError(
                "a network's logits must be (heads, N, H, W) at its input's size, "
                f"not {logits_of(output).shape} for images {batch.images.shape}"
            )
        _check_objective(recipe, output, batch)
        return output, batch

    return jax.eval_shape(run, start.shapes, pixels)


def _check_objective(recipe: Recipe, output: Any, batch: Batch) -> None:
    try:
        result: Any = recipe.objective(output, batch)
    except KeyError as error:
        raise SodError(
            f"the objective asks for {error}, which is not there; if it is a folder of the "
            f"dataset, add --set targets={error.args[0]}"
        ) from error
    is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    if not is_pair or any(np.ndim(value) for value in (result[0], *result[1].values())):
        raise SodError("a loss returns a scalar, and an objective a scalar and a dict of scalars")
    if "step" in result[1]:
        raise SodError("an objective cannot log a value named `step`; give it another name")


def _check_augmentation(augment: Augmentation, example: Any) -> None:
    result = jax.eval_shape(augment, jax.random.key(0), example)
    if getattr(result, "shape", ())[2:] != example.shape[2:]:
        raise SodError(f"augment must return one array (H, W, {example.shape[2]}), as it is given")


def digest_augmentation(augment: Augmentation, example: Any) -> str:
    """The digest of its program, which must come out the same each time that it is traced."""

    def trace() -> tuple[str, bytes]:
        generators = pickle.dumps((random.getstate(), np.random.get_state()))
        return digest_program(augment, jax.random.key(0), example), generators

    (digest, _), *others = {trace() for _ in range(_TRACES)}
    if others:
        raise SodError(
            "augment is traced once, so its draws from `random` or NumPy would never change; "
            "draw from its key with jax.random"
        )
    return digest


def _checking_modules(network: nn.Module) -> Any:
    """Within this, each module that the network calls is checked."""

    def intercept(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        module = context.module
        if context.method_name == "__call__":
            path = "/".join(module.path)
            is_a_part = isinstance(network, GCPANet) and bool(_GCPANETS_PARTS.fullmatch(path))
            _refuse_unset_modes(module, arguments, keywords, is_a_part or not path)
            _refuse_wrapped_filters(module)
        return call(*arguments, **keywords)

    return nn.intercept_methods(intercept)


def _refuse_unset_modes(module: Any, arguments: Any, keywords: Any, is_called_by_us: bool) -> None:
    """A module whose mode is never set would train as in inference, or predict as in training."""
    _, *parameters = inspect.signature(type(module).__call__).parameters.values()
    by_position = [x.name for x in parameters if x.kind != x.KEYWORD_ONLY][: len(arguments)]
    names = {x.name for x in parameters if x.default is not None} - {*by_position, *keywords}
    if is_called_by_us:  # a user's own code may set a field anew for each call
        names |= {name for name, value in vars(module).items() if value is not None}
    if modes := [name for name in _MODES if name in names]:
        raise SodError(
            f"{type(module).__name__} takes `{modes[0]}`, which nothing would switch; in "
            'its place use self.is_mutable_collection("batch_stats"), true in training'
        )


def _refuse_wrapped_filters(module: nn.Module) -> None:
    """Flax's wrappers look for a `kernel`, and folding lays a `Conv`'s filters out anew."""
    wrapped = module.layer_instance if isinstance(module, nn.WeightNorm | nn.SpectralNorm) else None
    if isinstance(wrapped, Conv):
        raise SodError(f"{type(module).__name__} cannot wrap gcpa_jax.Conv; wrap Flax's own Conv")


def check_optimizer_state(state: Any) -> None:
    """Refuse what a checkpoint cannot hold."""
    if any(jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in jax.tree.leaves(state)):
        raise SodError("an optimiser that keeps a random key cannot be saved; use one without")
