"""Trained weights, and the self-describing safetensors file that holds them."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gcpa_jax.layers import KERNEL_NAMES
from sod_jax.errors import SodError, first_line, some_of
from sod_jax.models.config import ModelConfig
from sod_jax.models.emptiness import EmptyCheck
from sod_jax.outputs.stamps import digest_file
from sod_jax.version import SOFTWARE

FORMAT_VERSION = 1
_STEP = ":step"  # the suffix of an int8 tensor's step sizes


@dataclass(frozen=True)
class Weights:
    """Unfolded float32 variables, with what is needed to use them."""

    model: ModelConfig
    variables: dict[str, Any]
    variant: str | None = None  # a label, when the network is a user's own object
    provenance: dict[str, Any] = field(default_factory=dict)
    signature: list[float] | None = None  # a variant's, from `variants.signature_of`
    digest: str = ""  # of the file or the checkpoint that they were read from
    empty_check: EmptyCheck | None = None  # fitted to just these variables, at this size

    def describe(self) -> dict[str, Any]:
        """Everything but the variables, as JSON values."""
        usual = {"task"} if self.model.task == "saliency" else None
        model = self.model.model_dump(mode="json", exclude_none=True, exclude=usual)
        description = {"model": model, "variant": self.variant, "provenance": self.provenance}
        return description | ({"signature": self.signature} if self.signature else {})

    @staticmethod
    def from_description(
        stored: Mapping[str, Any], variables: dict[str, Any], digest: str
    ) -> "Weights":
        model, signature = ModelConfig.model_validate(stored["model"]), stored.get("signature")
        return Weights(model, variables, stored["variant"], stored["provenance"], signature, digest)


def check_tensors(variables: Mapping[str, Any], shapes: Mapping[str, Any], origin: object) -> None:
    """Name any tensor that is missing, left over or misshapen."""
    found, wanted = flatten_dict(variables, sep="/"), flatten_dict(shapes, sep="/")
    if missing := [name for name in wanted if name not in found]:
        raise SodError(f"{origin} lacks the tensors {some_of(missing, 3)}")
    if extra := [name for name in found if name not in wanted]:
        raise SodError(f"{origin} has tensors that the network lacks: {some_of(extra, 3)}")
    for name, tensor in found.items():
        if tensor.shape != wanted[name].shape:
            raise SodError(
                f"{origin}: tensor {name} has shape {tensor.shape}, not {wanted[name].shape}"
            )


def nested_as(variables: Mapping[str, Any], shapes: Mapping[str, Any]) -> dict[str, Any]:
    """The variables under the paths of `shapes`, where their names agree.

    A file's names join paths with slashes, and some of Flax's layers have those in a name too.
    """
    paths = {"/".join(path): path for path in flatten_dict(shapes)}
    found = flatten_dict(variables)
    return dict(unflatten_dict({paths.get("/".join(path), path): x for path, x in found.items()}))


def checksum(tree: Any) -> int:
    """The CRC-32 of a tree's arrays."""
    value = 0
    for leaf in jax.tree.leaves(tree):
        value = zlib.crc32(np.ravel(leaf).view(np.uint8).data, value)
    return value


def check_version(version: int, newest: int, origin: object) -> None:
    """Refuse a format from a later release."""
    if version > newest:
        raise SodError(f"{origin} has format version {version}; upgrade sod-jax to read it")


def encode_weights(weights: Weights, *, int8: bool = False, seal: str = "") -> bytes:
    """A weights file's content. `int8` stores kernels with one step size to an output channel."""
    description = {"format_version": FORMAT_VERSION, **weights.describe()}
    if weights.empty_check:
        description["empty_check"] = asdict(weights.empty_check)
    return save(_pack(weights.variables, int8), {SOFTWARE: json.dumps(description), "seal": seal})


def rounded_to_int8(weights: Weights) -> Weights:
    """The weights as they read back from an `int8` file."""
    rounded = _unpack(_pack(weights.variables, int8=True))
    return replace(weights, variables=nested_as(rounded, weights.variables))


def round_kernel(kernel: np.ndarray, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers from -`largest` to `largest`, and each output channel's step size.

    They are rounded up or down by chance. Fine-tuning moves an int8 model's weights by less than
    half a step, which rounding to the nearest would undo.
    """
    peak = np.abs(kernel).reshape(-1, kernel.shape[-1]).max(0)
    step = np.where(peak > 0, peak / largest, 1).astype(np.float32)
    # Short of a half, so that what is whole already stays.
    dither = np.random.RandomState(checksum(kernel)).uniform(-0.499, 0.499, kernel.shape)
    return np.rint(kernel / step + dither).astype(np.int8), step


def _pack(variables: Mapping[str, Any], int8: bool) -> dict[str, np.ndarray]:
    tensors = {}
    for name, tensor in flatten_dict(variables, sep="/").items():
        tensors[name] = tensor = np.asarray(tensor, order="C")
        if int8 and name.rpartition("/")[2] in KERNEL_NAMES:
            tensors[name], tensors[name + _STEP] = round_kernel(tensor, 127)
    return tensors


def _unpack(tensors: Mapping[str, np.ndarray]) -> dict[str, Any]:
    variables = {
        name: tensor * tensors[name + _STEP] if tensor.dtype == np.int8 else tensor
        for name, tensor in tensors.items()
        if not name.endswith(_STEP)
    }
    return dict(unflatten_dict(variables, sep="/"))


def is_weights_file(path: Path) -> bool:
    """Whether this file is from `encode_weights`."""
    try:
        with safe_open(path, "numpy") as file:
            return SOFTWARE in (file.metadata() or {})
    except SafetensorError:
        return False


def read_tensors(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The tensors and the metadata of any safetensors file."""
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except (SafetensorError, TypeError) as error:
        raise SodError(
            f"{path} is damaged, or is not a weights file: {first_line(error)}"
        ) from error


def read_weights(path: Path) -> Weights:
    """Read a file from `encode_weights`."""
    tensors, metadata = read_tensors(path)
    try:
        description = json.loads(metadata[SOFTWARE])
        check_version(description["format_version"], FORMAT_VERSION, path)
        weights = Weights.from_description(description, _unpack(tensors), digest_file(path))
        check = description.get("empty_check")
        return replace(weights, empty_check=EmptyCheck.from_description(check) if check else None)
    except KeyError as error:
        raise SodError(f"{path} is damaged: it lacks {error}") from error
    except (ValueError, TypeError) as error:
        raise SodError(f"{path} is damaged: {first_line(error)}") from error
