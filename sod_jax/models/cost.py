"""What a model costs to run."""

import time
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from sod_jax.models.predictor import Predictor
from sod_jax.runtime import describe_hardware


def measure_cost(model: Predictor, batch_size: int | None = None) -> dict[str, Any]:
    """Parameters, GFLOP an image and images a second, for the forward stage alone.

    A fine quality has only the first, since its other stages cost more or less with each photo.
    """
    leaves = [leaf for path, leaf in _without_spectra(model).items() if path[0] == "params"]
    size = {"parameters": sum(leaf.size for leaf in leaves)} if leaves else {}
    if model.inference.edges:
        return size
    shape = (model.images_in_a_batch(batch_size), model.side, model.side, 3)
    pixels = jax.device_put(np.random.default_rng(0).integers(0, 256, shape, np.uint8))

    def seconds(repeats: int) -> float:
        start = time.perf_counter()
        jax.block_until_ready([model.forward(pixels) for _ in range(repeats)])
        return (time.perf_counter() - start) / repeats

    seconds(1)
    repeats = min(max(round(0.1 / seconds(1)), 1), 50)
    speed = len(pixels) / float(np.median([seconds(repeats) for _ in range(3)]))
    cost: dict[str, Any] = {"images_per_second": speed, "hardware": describe_hardware()}
    return cost | size | ({"gflop": _count_operations(model) / 1e9} if size else {})


def _without_spectra(model: Predictor) -> dict[Any, Any]:
    stored = flatten_dict(model.weights or {})
    return {path: leaf for path, leaf in stored.items() if path[-1] != "spectrum"}


def _count_operations(model: Predictor) -> float:
    """Two for each multiply-add of the plain products and convolutions, whatever the device."""
    from sod_jax.models.network import Logits

    plain = {}
    for (*path, name), leaf in _without_spectra(model).items():
        shape = (*leaf.shape[1:], leaf.shape[0]) if name == "filters_gpu" else leaf.shape
        name = "filters" if name.startswith("filters_") else name
        plain[(*path, name)] = jax.ShapeDtypeStruct(shape, np.float32)
    forward: Any = model.stages.forward
    in_float32 = Logits(forward.network, forward.model, np.float32)
    pixels = jax.ShapeDtypeStruct((1, model.side, model.side, 3), np.uint8)
    program = jax.make_jaxpr(in_float32)(unflatten_dict(plain), pixels)
    return (1 + model.inference.flip) * 2 * _multiply_adds(program.jaxpr)


def _multiply_adds(program: Any) -> float:
    total = 0.0
    for equation in program.eqns:
        if equation.primitive.name == "conv_general_dilated":
            filters, layout = equation.invars[1].aval, equation.params["dimension_numbers"]
            total += (
                equation.outvars[0].aval.size * filters.size / filters.shape[layout.rhs_spec[0]]
            )
        elif equation.primitive.name == "dot_general":
            summed, left = equation.params["dimension_numbers"][0][0], equation.invars[0].aval
            total += equation.outvars[0].aval.size * np.prod([left.shape[axis] for axis in summed])
        for inner in equation.params.values():
            if hasattr(inner := getattr(inner, "jaxpr", inner), "eqns"):
                total += equation.params.get("length", 1) * _multiply_adds(inner)
    return float(total)
