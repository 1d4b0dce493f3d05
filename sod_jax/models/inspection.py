"""Looking inside a network: its side outputs, and any block's features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from gcpa_jax.recipe import logits_of
from sod_jax.errors import SodError, some_of
from sod_jax.imaging.reading import Source, read_photo
from sod_jax.models.network import Logits
from sod_jax.models.predictor import Predictor


@dataclass(frozen=True)
class Insides:
    """What a network computed for one photo.

    Attributes:
        heads: each head's map, finest first: float32 in 0..1, at the photo's size.
        outputs: the other entries of a network that returns a dict, as it gave them.
        features: each block's output (h, w, C) by its path. A block that returns several has
            them numbered, as in "backbone.0".
    """

    heads: list[np.ndarray]
    outputs: dict[str, Any]
    features: dict[str, np.ndarray]


def look_inside(model: Predictor, image: Source, blocks: Sequence[str] | None = None) -> Insides:
    """Run a network on one photo, without the flip, and keep what it usually drops.

    Args:
        model: a network, from `load`.
        image: as for `Predictor.predict`.
        blocks: paths such as "refinement3" or "backbone/layer1_0/conv2". By default, the
            network's own blocks, without their parts.
    """
    forward, photo = model.stages.forward, read_photo(image)
    if not isinstance(forward, Logits):
        raise SodError(f"{model.name} is no network; `sod layers` draws HPCA's steps")
    wanted = [blocks] if isinstance(blocks, str) else blocks

    @jax.jit
    def run(weights: Any, pixels: jax.Array) -> Any:
        output, state = forward.apply(weights, pixels, capture_intermediates=True)
        captured = flatten_dict(state["intermediates"])
        found = {"/".join(path[:-1]): calls[-1] for path, calls in captured.items() if path[:-1]}
        if unknown := [name for name in wanted or () if name not in found]:
            raise SodError(
                f"{model.name} has no block {unknown[0]}; it has {some_of(_own(found), 30)}"
            )
        return output, logits_of(output), {name: found[name] for name in wanted or _own(found)}

    output, logits, features = jax.device_get(run(model.weights, model.prepare(photo)[None]))
    others = output if isinstance(output, Mapping) else {}
    return Insides(
        [model.stages.finish(photo, head[0]) for head in logits],
        {name: value for name, value in others.items() if name != "logits"},
        dict(entry for name, value in features.items() for entry in _arrays(name, value)),
    )


def _own(paths: Mapping[str, Any]) -> list[str]:
    return [path for path in paths if "/" not in path]


def _arrays(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    leaves = jax.tree.leaves(value)
    for number, leaf in enumerate(leaves):
        yield f"{name}.{number}" if len(leaves) > 1 else name, np.float32(leaf[0])  # type: ignore[misc]
