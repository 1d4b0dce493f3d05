"""An ONNX graph with 8-bit matrix products, checked on real photos."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from sod_jax.errors import SodError, require
from sod_jax.imaging.reading import read_photo
from sod_jax.imaging.resizing import resize_photo
from sod_jax.models.weights import round_kernel

PHOTOS = Path(__file__).parent.parent / "photos"
TOLERANCE = 0.02  # on a photo's mean change in probability
_SEVEN_BITS = 64  # the largest weight under the quantiser's `reduce_range`
_GEMM_DEFAULTS = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}


def quantize(content: bytes, side: int) -> bytes:
    """Weights are rounded now, by output channel, and activations as each product runs."""
    onnx, runtime = (require(name, extra="onnx") for name in ("onnx", "onnxruntime"))
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load_from_string(content)
    for node in graph.graph.node:
        # The quantiser knows only MatMul. The converter writes it as a Gemm that adds nothing.
        settings = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        if node.op_type == "Gemm" and _GEMM_DEFAULTS | settings == _GEMM_DEFAULTS | {"beta": 0}:
            node.op_type = "MatMul"
            del node.input[2:], node.attribute[:]
    _round_kernels(graph.graph, onnx.numpy_helper)
    graph.metadata_props.add(key="onnx.quant.pre_process", value="onnxruntime.quant")  # none is due
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "int8.onnx")
        # Seven bits, since products of eight overflow on processors without VNNI.
        options: Any = {"per_channel": True, "reduce_range": True}
        quantize_dynamic(graph, path, op_types_to_quantize=["MatMul"], **options)
        quantized = path.read_bytes()
    if not any(x.op_type == "MatMulInteger" for x in onnx.load_from_string(quantized).graph.node):
        raise SodError(
            "--int8 speeds up a transformer's matrix products, and this network has none"
        )

    sessions = [
        runtime.InferenceSession(x, providers=["CPUExecutionProvider"])
        for x in (content, quantized)
    ]
    for photo in sorted(PHOTOS.iterdir()):
        images = resize_photo(read_photo(photo), side)[None]
        exact, rounded = (x.run(["probabilities"], {"images": images})[0] for x in sessions)
        if not (change := np.abs(exact - rounded).mean()) <= TOLERANCE:
            raise SodError(f"--int8 moves this network's map by {change:.3f}; nothing is written")
    return quantized


def _round_kernels(graph: Any, arrays: Any) -> None:
    """Put the products' weights on the quantiser's own steps, since it rounds to the nearest."""
    names = {node.input[1] for node in graph.node if node.op_type == "MatMul"}
    for tensor in graph.initializer:
        if tensor.name in names:
            counts, step = round_kernel(arrays.to_array(tensor), _SEVEN_BITS)
            tensor.CopyFrom(arrays.from_array(counts * step, tensor.name))
