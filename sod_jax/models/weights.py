"""Trained weights, and the self-describing safetensors file that holds them."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gcpa_jax.layers import KERNEL_NAMES
from sod_jax.config import ModelConfig
from sod_jax.errors import SodError, first_line, listing
from sod_jax.files import SOFTWARE, write_bytes

FORMAT_VERSION = 1
_STEP = ":step"  # the suffix of an int8 tensor's step sizes


@dataclass(frozen=True)
class Weights:
    """Unfolded float32 variables, with what is needed to use them."""

    model: ModelConfig
    variables: dict[str, Any]
    variant: str | None = None  # a label, when the network is a user's own object
    provenance: dict[str, Any] = field(default_factory=dict)

    def describe(self) -> dict[str, Any]:
        """Everything but the variables, as JSON values."""
        model = self.model.model_dump(mode="json")
        return {"model": model, "variant": self.variant, "provenance": self.provenance}

    @staticmethod
    def from_description(description: Mapping[str, Any], variables: dict[str, Any]) -> "Weights":
        model = ModelConfig.model_validate(description["model"])
        return Weights(model, variables, description["variant"], description["provenance"])


def check_tensors(variables: Mapping[str, Any], shapes: Mapping[str, Any], origin: object) -> None:
    """Name any tensor that is missing, left over or misshapen."""
    found, wanted = flatten_dict(variables, sep="/"), flatten_dict(shapes, sep="/")
    if missing := [name for name in wanted if name not in found]:
        raise SodError(f"{origin} lacks the tensors {listing(missing, 3)}")
    if extra := [name for name in found if name not in wanted]:
        raise SodError(f"{origin} has tensors that the network lacks: {listing(extra, 3)}")
    for name, tensor in found.items():
        if tensor.shape != wanted[name].shape:
            raise SodError(
                f"{origin}: tensor {name} has shape {tensor.shape}, not {wanted[name].shape}"
            )


def checksum(tree: Any) -> int:
    """The CRC-32 of a tree's arrays."""
    value = 0
    for leaf in jax.tree.leaves(tree):
        value = zlib.crc32(np.ascontiguousarray(leaf).data, value)
    return value


def check_version(version: int, newest: int, origin: object) -> None:
    """Refuse a format from a later release."""
    if version > newest:
        raise SodError(f"{origin} has format version {version}; upgrade sod-jax to read it")


def write_weights(path: Path, weights: Weights, *, int8: bool = False) -> None:
    """Write a weights file. `int8` stores kernels with one step size to an output channel."""
    tensors = {}
    for name, tensor in flatten_dict(weights.variables, sep="/").items():
        tensors[name] = tensor = np.asarray(tensor, order="C")
        if int8 and name.rpartition("/")[2] in KERNEL_NAMES:
            peak = np.abs(tensor).reshape(-1, tensor.shape[-1]).max(0)
            tensors[name + _STEP] = step = np.where(peak > 0, peak / 127, 1).astype(np.float32)
            tensors[name] = np.rint(tensor / step).astype(np.int8)
    description = {"format_version": FORMAT_VERSION, **weights.describe()}
    write_bytes(path, save(tensors, {SOFTWARE: json.dumps(description)}))


def is_weights_file(path: Path) -> bool:
    """Whether `write_weights` wrote this file."""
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
    """Read what `write_weights` wrote."""
    tensors, metadata = read_tensors(path)
    try:
        description = json.loads(metadata[SOFTWARE])
        check_version(description["format_version"], FORMAT_VERSION, path)
        variables = {
            name: tensor * tensors[name + _STEP] if tensor.dtype == np.int8 else tensor
            for name, tensor in tensors.items()
            if not name.endswith(_STEP)
        }
        return Weights.from_description(description, unflatten_dict(variables, sep="/"))
    except KeyError as error:
        raise SodError(f"{path} is damaged: it lacks {error}") from error
    except (ValueError, TypeError) as error:
        raise SodError(f"{path} is damaged: {first_line(error)}") from error
