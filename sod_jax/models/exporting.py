"""`sod export`."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from sod_jax.errors import SodError
from sod_jax.models.inference import Inference
from sod_jax.models.loading import Location, check_network, files_of, load_weights
from sod_jax.models.onnx import encode_onnx
from sod_jax.models.quantizing import quantize
from sod_jax.models.variants import signed
from sod_jax.models.weights import Weights, encode_weights, rounded_to_int8
from sod_jax.outputs.guard import Guard
from sod_jax.outputs.stamps import Stamp, blank_seal, digest, write_sealed


def export(
    model: str | PathLike[str],
    file: str | PathLike[str],
    *,
    int8: bool = False,
    size: int | None = None,
    flip: bool = False,
    variant: str | PathLike[str] | None = None,
    network: Any = None,
    overwrite: bool = False,
) -> None:
    """Write a trained model as one file.

    Args:
        model: as for `load`.
        file: ends in .safetensors or .onnx.
        int8: store a weights file's kernels in 8 bits, or have ONNX multiply matrices in them.
        size: the input's side, in place of the model's own.
        flip: have an ONNX graph also run on the mirrored photo, and average.
        variant: the file that a variant was trained with.
        network: in place of that file, the Flax module, or the function that makes it.
        overwrite: also replace a file that is not an earlier export of this model.
    """
    path, inference = Path(file).expanduser(), Inference(size, flip)
    kind = path.suffix.lower()
    if kind not in (".safetensors", ".onnx"):
        raise SodError(f"{path} must end in .safetensors or .onnx")
    if flip and kind != ".onnx":
        raise SodError("--flip applies to .onnx only")
    weights = load_weights(model)
    if weights.model.task == "edges":
        if kind == ".onnx" or size:
            raise SodError(
                f"{model} is an edge refiner; export it as .safetensors, and without --size"
            )
        module: Any = None
    else:
        module, weights = check_network(model, weights, variant, network)
    stamp = Stamp(digest(weights.digest))
    Guard(files_of(model), overwrite=overwrite).require(path, stamp)

    if inference.size and inference.size != weights.model.size:
        weights = replace(weights, model=weights.model.resized(inference.size), empty_check=None)
    if kind == ".onnx":
        content = encode_onnx(module, weights, flip=flip, seal=blank_seal(stamp))
        content = quantize(content, weights.model.size) if int8 else content
    else:
        as_read = signed(module, rounded_to_int8(weights) if int8 else weights)
        if size and weights.variant:
            _require_loadable(model, as_read, variant, network)
        content = encode_weights(
            replace(weights, signature=as_read.signature), int8=int8, seal=blank_seal(stamp)
        )
    write_sealed(path, content)


def _require_loadable(model: Location, resized: Weights, variant: Any, network: Any) -> None:
    """Loading gives the variant the file's size, which it may build its network from."""
    try:
        check_network(model, resized, variant, network)
    except SodError as error:
        raise SodError(
            f"the variant builds another network at size {resized.model.size}; "
            "export it without --size, and give the size when predicting"
        ) from error
