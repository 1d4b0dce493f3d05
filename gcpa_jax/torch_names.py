"""Read PyTorch state dicts: the authors' GCPANet, torchvision's ResNets, Hugging Face's DINOv2.

Each function takes `shapes`, the variables that `jax.eval_shape(module.init, ...)` gives.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from gcpa_jax.backbones.dinov2 import resample_positions

State = Mapping[str, np.ndarray]

AUTHORS_MEAN = (124.55, 118.90, 102.94)
AUTHORS_STD = (56.77, 55.97, 57.50)

_BATCH_NORM = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
_GATE = {"gate/project": "conv0", "gate/squeeze": "conv1", "gate/excite": "conv2"}
_FIA = {
    "low": "conv0",
    "high": "conv1",
    "context": "conv2",
    "fuse": "conv3",
    "detail_mask": "conv_l",
    "semantic_mask": "conv_d1",
    "context_mask": "conv_d2",
}
_DECODER = {
    "attention/compress": "sa55.conv0",
    "attention/modulation": "sa55.conv2",
    **{f"attention/{ours}": f"ca55.{theirs}" for ours, theirs in _GATE.items()},
    **{f"context{t}/{a}": f"ca{5 - t}5.{b}" for t in (1, 2, 3) for a, b in _GATE.items()},
    **{
        f"aggregation{t}/{ours}": f"fam{5 - t}{6 - t}.{theirs}"
        for t in (1, 2, 3)
        for ours, theirs in _FIA.items()
    },
    **{f"refinement{t}/compress": f"srm{5 - t}.conv1" for t in range(4)},
    **{f"refinement{t}/modulation": f"srm{5 - t}.conv2" for t in range(4)},
    **{f"head{t}": f"linear{5 - t}" for t in range(4)},
}
_TRANSFORMER = {
    "patches": "embeddings.patch_embeddings.projection",
    "norm": "layernorm",
    "class_token": "embeddings.cls_token",
    "output": "attention.output.dense",
    "fc1": "mlp.fc1",
    "fc2": "mlp.fc2",
    "layer_scale1": "layer_scale1.lambda1",
    "layer_scale2": "layer_scale2.lambda1",
    "kernel": "weight",
    "scale": "weight",
}


class TensorError(ValueError):
    """A tensor is missing, or has the wrong shape."""


def from_authors(state: State, shapes: Mapping[str, Any]) -> dict[str, Any]:
    """The variables of a whole `GCPANet` on a ResNet."""

    def rename(module: str) -> str:
        if module.startswith("backbone/"):
            return "bkbone." + _resnet_name(module.removeprefix("backbone/"))
        return _DECODER[module]

    return _from_convolutions(state, shapes, rename)


def from_resnet(state: State, shapes: Mapping[str, Any]) -> dict[str, Any]:
    """The variables of a `ResNet`."""
    return _from_convolutions(state, shapes, _resnet_name)


def from_dinov2(state: State, shapes: Mapping[str, Any]) -> dict[str, Any]:
    """The pretrained variables of a `DINOv2`; its stem and taps are new."""
    params = {}
    for path, wanted in flatten_dict(shapes["params"]["encoder"]).items():
        name = ".".join(_TRANSFORMER.get(part, part) for part in path)
        name = re.sub(r"^block(\d+)", r"encoder.layer.\1", name)
        if path == ("positions",):
            name = "embeddings.position_embeddings"
            length = state[name].shape[1] if name in state else wanted.shape[1]
            stored: Any = _take(state, name, (1, length, wanted.shape[2]))
            side = round((wanted.shape[1] - 1) ** 0.5)
            params[path] = np.asarray(resample_positions(stored, side, side))
        elif "qkv" in path:
            shape = (*wanted.shape[:-1], wanted.shape[-1] // 3)
            parts = [f"attention.attention.{part}" for part in ("query", "key", "value")]
            tensors = [_take(state, name.replace("qkv", part), shape) for part in parts]
            params[path] = np.concatenate(tensors, -1)
        else:
            params[path] = _take(state, name, wanted.shape)
    return {"params": {"encoder": unflatten_dict(params)}}


def _resnet_name(module: str) -> str:
    return re.sub("[_/]", ".", module).replace("shortcut", "downsample.0")


def _from_convolutions(
    state: State, shapes: Mapping[str, Any], rename: Callable[[str], str]
) -> dict[str, Any]:
    flat = flatten_dict(shapes)
    variables = {}
    for path, wanted in flat.items():
        *module, leaf = path[1:]
        convolution = rename("/".join(module))
        if leaf == "filters":
            name = f"{convolution}.weight"
        elif ("params", *module, "scale") in flat:
            norm = convolution.replace("conv", "bn").replace("downsample.0", "downsample.1")
            name = f"{norm}.{_BATCH_NORM[leaf]}"
        else:
            name = f"{convolution}.bias"
        variables[path] = _take(state, name, wanted.shape)
        if leaf == "mean" and f"{convolution}.bias" in state:
            # A bias before a batch norm only moves the mean, so the mean absorbs it exactly.
            variables[path] = variables[path] - _take(state, f"{convolution}.bias", wanted.shape)
    return dict(unflatten_dict(variables))


def _take(state: State, name: str, shape: Sequence[int]) -> np.ndarray:
    """The named tensor as float32, moved from PyTorch's (out, in, ...) layout to `shape`."""
    if name not in state:
        raise TensorError(f"tensor {name} is missing")
    axes = {2: (1, 0), 4: (2, 3, 1, 0)}.get(len(shape), tuple(range(len(shape))))
    expected = tuple(shape[axis] for axis in np.argsort(axes))
    if state[name].shape != expected:
        raise TensorError(f"tensor {name} has shape {state[name].shape}, not {expected}")
    return np.ascontiguousarray(state[name].transpose(axes), np.float32)
