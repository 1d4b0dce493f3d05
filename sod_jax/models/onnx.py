"""ONNX export, checked against ONNX Runtime before the file is kept."""

import json
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gcpa_jax.folding import fold
from sod_jax.data.scenes import draw_scene
from sod_jax.errors import SodError, first_line, require
from sod_jax.imaging.resizing import resize_photo
from sod_jax.models.network import Logits
from sod_jax.models.running import Forward, WithMirror
from sod_jax.models.weights import Weights
from sod_jax.version import SOFTWARE, __version__

TOLERANCE = 1e-3  # on probabilities, and on logits as a share of the largest


def encode_onnx(network: nn.Module, weights: Weights, *, flip: bool, seal: str) -> bytes:
    """A graph from uint8 `images` (N, S, S, 3) to `logits` and `probabilities` (N, S, S)."""
    cumsum = jnp.cumsum
    jax2onnx, runtime = (require(name, extra="onnx") for name in ("jax2onnx", "onnxruntime"))
    side, folded = weights.model.size, fold(weights.variables)
    logits: Forward = Logits(network, weights.model, np.float32)
    logits = WithMirror(logits) if flip else logits

    def forward(variables: Any, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        output = logits(variables, images)
        return output, jax.nn.sigmoid(output)

    probes = np.stack([resize_photo(draw_scene(seed)[0], side) for seed in range(2)])
    # On the CPU, both paths are plain float32 whatever accelerator this machine has.
    with jax.default_device("cpu"):
        expected = jax.device_get(jax.jit(forward)(folded, probes))
    try:
        graph = jax2onnx.to_onnx(
            lambda images: forward(folded, images),
            [jax.ShapeDtypeStruct(("N", side, side, 3), np.uint8)],  # type: ignore[arg-type]
            model_name="gcpanet",
            input_names=["images"],
            output_names=["logits", "probabilities"],
        )
        graph.producer_name, graph.producer_version = SOFTWARE, __version__
        graph.metadata_props.add(
            key=SOFTWARE, value=json.dumps({**weights.describe(), "flip": flip})
        )
        graph.metadata_props.add(key="seal", value=seal)
        content = graph.SerializeToString()
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        outputs = {count: session.run(None, {"images": probes[:count]}) for count in (1, 2)}
    except Exception as error:  # a user's layer may be one that the converter lacks
        raise SodError(f"cannot convert this network to ONNX: {first_line(error)}") from error
    finally:
        jnp.cumsum = cumsum  # jax2onnx leaves its own, which would break the caller's code

    for count, results in outputs.items():
        for result, reference in zip(results, expected, strict=True):
            allowed = TOLERANCE * max(1, np.abs(reference).max())
            same_shape = result.shape == reference[:count].shape
            if not (same_shape and np.abs(result - reference[:count]).max() <= allowed):
                raise SodError(
                    "ONNX Runtime disagrees with JAX on this network; nothing is written"
                )
    return bytes(content)
