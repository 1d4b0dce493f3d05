"""`sod export`."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import flax.linen as nn

from sod_jax.errors import SodError
from sod_jax.files import guard_output
from sod_jax.models.loading import load_network
from sod_jax.models.network import variant_label
from sod_jax.models.onnx import is_own_onnx, write_onnx
from sod_jax.models.weights import is_weights_file, write_weights


def export(
    model: str | PathLike[str],
    file: str | PathLike[str],
    *,
    int8: bool = False,
    network: nn.Module | None = None,
    overwrite: bool = False,
) -> None:
    """Write a trained model as FILE.safetensors, with `int8` kernels if asked, or as FILE.onnx."""
    path = Path(file).expanduser()
    kind = path.suffix.lower()
    if kind not in (".safetensors", ".onnx"):
        raise SodError(f"{path} must end in .safetensors or .onnx")
    if int8 and kind == ".onnx":
        raise SodError("--int8 applies to .safetensors only")
    if path.resolve() == Path(model).expanduser().resolve():
        raise SodError(f"{path} is the model itself; name another file")
    guard_output(path, is_own_onnx if kind == ".onnx" else is_weights_file, overwrite=overwrite)

    module, weights = load_network(model, network)
    if network is not None:
        weights = replace(weights, variant=variant_label(network))
    if kind == ".onnx":
        write_onnx(path, module, weights)
    else:
        write_weights(path, weights, int8=int8)
