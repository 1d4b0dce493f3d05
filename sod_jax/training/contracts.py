"""Whether a variant's parts keep to their contracts, found before any step is taken."""

import inspect
import pickle
import random
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from gcpa_jax import GCPANet
from gcpa_jax.recipe import Augmentation, Batch, Recipe, logits_of
from gcpa_jax.step import StepOptions, to_batch
from sod_jax.errors import SodError
from sod_jax.training.starting import StartingPoint

_MODE_ARGUMENTS = ("train", "training", "is_training", "deterministic")


def trace_shapes(
    recipe: Recipe, options: StepOptions, start: StartingPoint, side: int
) -> tuple[Any, Batch]:
    """The shapes of the network's output and of the batch, once they are found to fit together."""
    _check_mode_arguments(recipe.network)
    pixels = jax.ShapeDtypeStruct((2, side, side, 4 + len(options.targets)), np.uint8)

    def run(variables: Any, pixels: jax.Array) -> tuple[Any, Batch]:
        key = jax.random.key(0)
        _check_augmentation(recipe.augment, pixels[0].astype(np.float32))
        batch = to_batch(recipe.augment, options, jax.random.split(key), pixels)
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


def _check_augmentation(augment: Augmentation, example: jax.Array) -> None:
    def generators() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))

    before = generators()
    result = jax.eval_shape(lambda *inputs: augment(*inputs), jax.random.key(0), example)
    if generators() != before:
        raise SodError(
            "augment is traced once, so its draws from `random` or `np.random` would never change; "
            "draw from its key with jax.random"
        )
    if getattr(result, "shape", ())[2:] != example.shape[2:]:
        raise SodError(f"augment must return one array (H, W, {example.shape[2]}), as it is given")


def _check_mode_arguments(network: nn.Module) -> None:
    """A module whose mode is never given would train as in inference, or predict as in training."""
    parts = [network, *vars(network).values()] if isinstance(network, GCPANet) else [network]
    for part in parts:
        maker = part.func if isinstance(part, partial) else part
        kind = maker if isinstance(maker, type) else type(maker)
        arguments = (
            inspect.signature(kind.__call__).parameters if issubclass(kind, nn.Module) else {}
        )
        for name in _MODE_ARGUMENTS:
            if name in arguments and arguments[name].default is not None:
                raise SodError(
                    f"{kind.__name__} takes `{name}`, which nothing would set; in its place, use "
                    'self.is_mutable_collection("batch_stats"), which is true in training'
                )


def check_optimizer_state(state: Any) -> None:
    """Refuse what a checkpoint cannot hold."""
    if any(jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in jax.tree.leaves(state)):
        raise SodError("an optimiser that keeps a random key cannot be saved; use one without")
