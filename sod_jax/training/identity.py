"""What must stay the same when a run resumes."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from gcpa_jax.losses import Loss
from gcpa_jax.optimizers import peak_rates
from sod_jax.config import Config
from sod_jax.errors import SodError
from sod_jax.models.weights import checksum
from sod_jax.training.feeding import TrainingData
from sod_jax.training.starting import Start

# Paths are judged by their content instead, and logging changes no weight.
_IGNORED: dict[str, Any] = {
    **dict.fromkeys(("name", "data", "init", "pretrained", "log_every", "checkpoint_every"), True),
    "validation": {"data", "every"},
}


def identify(
    config: Config, start: Start, data: TrainingData, *, own_network: bool, own_loss: Loss | None
) -> dict[str, Any]:
    """The settings, and digests of the data, the initial weights and a variant's code."""
    settings = config.model_dump(mode="json", exclude=_IGNORED)
    settings["model"] = start.model.model_dump(mode="json")
    if config.steps:
        del settings["epochs"]
    side = start.model.size
    logits, masks = (
        jax.ShapeDtypeStruct(shape, np.float32) for shape in ((4, 2, side, side), (2, side, side))
    )
    # Position embeddings are resampled as they load, and so differ in a bit between machines.
    given = {path: x for path, x in flatten_dict(start.given).items() if path[-1] != "positions"}
    return {
        **flatten_dict(settings, sep="."),
        **data.digests,
        "initial weights": f"{checksum(given):08x}" if given else "random",
        "network code": _network_code(start) if own_network else "built in",
        "loss code": _program(own_loss, logits, masks) if own_loss else "built in",
    }


def require_same(saved: Mapping[str, Any], current: Mapping[str, Any], run: object) -> None:
    """Refuse to resume with anything that would change the result."""
    changes = [
        f"{key} was {saved[key]}, now {value}"
        for key, value in current.items()
        if saved.get(key, value) != value
    ]
    if changes:
        raise SodError(
            f"cannot resume {run}: {'; '.join(changes)}. Name another --out for a new run"
        )


def _network_code(start: Start) -> str:
    """Digests of what a user's network computes, and of which rate each of its weights gets."""

    def forward(params: Any, variables: Any, x: jax.Array) -> Any:
        variables, rngs = {**variables, "params": params}, {"dropout": jax.random.key(0)}
        return start.network.apply(variables, x, mutable=["batch_stats"], rngs=rngs)

    params, backbone = start.shapes["params"], getattr(start.network, "backbone", None)
    images = jax.ShapeDtypeStruct((2, start.model.size, start.model.size, 3), np.float32)
    depths = peak_rates(params, backbone, rate=2, backbone_rate=1, layer_decay=0.5)
    return f"{_program(forward, params, start.shapes, images)}-{checksum(depths):08x}"


def _program(function: Callable[..., Any], *shapes: Any) -> str:
    """A digest of what a function and its gradient compute. Unlike source, it covers helpers."""

    def with_gradient(first: Any, *rest: Any) -> Any:
        output, backward = jax.vjp(lambda x: function(x, *rest), first)
        return output, backward(output)

    traced = jax.jit(with_gradient).trace(*shapes)
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    return hashlib.sha256(text.encode()).hexdigest()[:16]
