"""Weights made in PyTorch: the authors' checkpoint, and pretrained backbones."""

import pickle
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gcpa_jax import torch_names
from gcpa_jax.backbones.catalogue import BACKBONES
from sod_jax.errors import SodError, first_line, require, some_of
from sod_jax.models.config import ModelConfig
from sod_jax.models.hub import download
from sod_jax.models.network import build_network, variable_shapes
from sod_jax.models.old_torch_files import read_old_torch_file
from sod_jax.models.weights import Weights, read_tensors
from sod_jax.outputs.stamps import digest_file

_TORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt")
_SUFFIXES = (".safetensors", *_TORCH_SUFFIXES)
_WRAPPERS = re.compile(r"^((module|_orig_mod|model)\.)+")  # DataParallel, torch.compile, Lightning
_SAVE_ONE = "save the weights alone, with torch.save(network.state_dict(), FILE)"
_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+")


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """The tensors of a safetensors or PyTorch file. No code in the file is run."""
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] != b"{" and (path.suffix in _TORCH_SUFFIXES or start[:2] in (b"PK", b"\x80\x02")):
        state = _read_torch(path, _read_zipped if start[:2] == b"PK" else read_old_torch_file)
    else:
        state = read_tensors(path)[0]
    return {_WRAPPERS.sub("", name): tensor for name, tensor in state.items()}


def _read_zipped(path: Path) -> Any:
    return require("torch", extra="torch").load(path, map_location="cpu", weights_only=True)


def _state_dict_in(saved: Mapping[Any, Any], path: Path) -> Mapping[str, Any]:
    """A training checkpoint holds it beside such things as the epoch and the optimiser."""

    def is_state_dict(x: Any) -> bool:
        return bool(isinstance(x, Mapping) and x and all(hasattr(v, "shape") for v in x.values()))

    if is_state_dict(saved):
        return saved
    keys = [key for key, value in saved.items() if is_state_dict(value)]
    if "state_dict" not in keys and len(keys) != 1:
        found = f"several state dicts, {some_of(keys)}" if keys else "no state dict"
        raise SodError(f"{path} holds {found}; {_SAVE_ONE}")
    return saved["state_dict" if "state_dict" in keys else keys[0]]


def _read_torch(path: Path, read: Callable[[Path], Any]) -> dict[str, np.ndarray]:
    try:
        return {
            name: x if isinstance(x, np.ndarray) else x.detach().float().numpy()
            for name, x in _state_dict_in(read(path), path).items()
        }
    except SodError:
        raise
    except pickle.UnpicklingError as error:
        raise SodError(
            f"{path} is damaged or holds code, which is never run; {_SAVE_ONE}"
        ) from error
    except Exception as error:  # the reader fails in many ways on a damaged file
        raise SodError(f"{path} is not a readable state dict: {first_line(error)}") from error


def read_authors_weights(path: Path) -> Weights:
    """A state dict of the authors' GCPANet, with their preprocessing."""
    model = ModelConfig(mean=torch_names.AUTHORS_MEAN, std=torch_names.AUTHORS_STD)
    state = read_state_dict(path)
    shapes = variable_shapes(build_network(model), model)
    variables = _convert(
        torch_names.from_authors, state, shapes, f"{path}, as the authors' GCPANet"
    )
    return Weights(
        model, variables, provenance={"converted_from": path.name}, digest=digest_file(path)
    )


def pretrained_file(source: str, name: str) -> Path:
    """Where the backbone `name` is read from, if `source` is a file or a folder."""
    path = Path(source).expanduser()
    named, plain = path / f"{name}.safetensors", path / "model.safetensors"
    if not path.is_dir():
        return path
    return plain if plain.exists() and not named.exists() else named


def read_pretrained(
    source: str, name: str, backbone: Any, shapes: Mapping[str, Any]
) -> dict[str, Any]:
    """A backbone's variables.

    Args:
        source: a Hugging Face repository, a file, or a folder that holds `NAME.safetensors` or
            `model.safetensors`.
        name: the config's backbone.
        backbone: the module to fill, which a variant may have changed.
        shapes: its variables' shapes.
    """
    records = [
        x for x in (BACKBONES[name], *BACKBONES.values()) if isinstance(backbone, type(x.module))
    ]
    if not records:
        raise SodError(
            "pretrained weights fit only the built-in backbones; set pretrained to null, "
            "and give your own to train() as backbone_variables"
        )
    path, is_local = pretrained_file(source, name), Path(source).expanduser().exists()
    if not is_local and _REPOSITORY.fullmatch(source) and path.suffix not in _SUFFIXES:
        path = download(source, "model.safetensors")
    if not path.is_file():
        raise SodError(f"pretrained weights {path} do not exist")
    return _convert(
        records[0].convert, read_state_dict(path), shapes, f"pretrained weights {source}"
    )


def _convert(convert: Callable[..., Any], state: Any, shapes: Any, origin: str) -> dict[str, Any]:
    try:
        return dict(convert(state, shapes))
    except torch_names.TensorError as error:
        raise SodError(f"{origin}: {error}") from error
