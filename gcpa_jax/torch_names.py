"""Read PyTorch state dicts: the authors' GCPANet, timm's backbones, Hugging Face's DINOv2.

Each function takes `shapes`, the variables that `jax.eval_shape(module.init, ...)` gives.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from gcpa_jax.backbones.dinov2 import resample_positions

State = Mapping[str, np.ndarray]

AUTHORS_MEAN = (124.55, 118.90, 102.94)
AUTHORS_STD = (56.77, 55.97, 57.50)

RESNET_RENAMES = {
    r"(conv\w+)\.conv\.": r"\1.",
    r"conv(\d)\.bn\.": r"bn\1.",
    "shortcut.conv": "downsample.0",
    "shortcut.bn": "downsample.1",
}

_LEAVES = {"filters": "weight", "kernel": "weight", "scale": "weight"}
_CONV_BN_LEAVES = {
    "filters": "conv.weight",
    "scale": "bn.weight",
    "bias": "bn.bias",
    "mean": "bn.running_mean",
    "var": "bn.running_var",
}
_BUFFERS = ("num_batches_tracked", "relative_position_index", "attn_mask", "mask_token")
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
    """A tensor is missing, left over, or of the wrong shape."""


class _Tensors:
    """A state dict that knows which of its tensors have been taken."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._unused = {name for name in state if not name.endswith(_BUFFERS)}

    def take(self, name: str, shape: Sequence[int]) -> np.ndarray:
        """The named tensor as float32, with a weight moved from (out, in, ...) to `shape`."""
        if name not in self._state:
            raise TensorError(f"tensor {name} is missing")
        moves = {2: (1, 0), 4: (2, 3, 1, 0)} if name.endswith("weight") else {}
        axes, tensor = moves.get(len(shape), tuple(range(len(shape)))), self._state[name]
        expected = tuple(shape[axis] for axis in np.argsort(axes).tolist())
        if tensor.shape != expected:
            raise TensorError(f"tensor {name} has shape {tensor.shape}, not {expected}")
        self._unused.discard(name)
        return np.ascontiguousarray(tensor.transpose(axes), np.float32)

    def require_all_taken(self, classifier: str) -> None:
        """A larger network's first layers would fit a smaller one, and compute nonsense there."""
        if unused := sorted(name for name in self._unused if not re.match(classifier, name)):
            raise TensorError(
                f"{len(unused)} tensors, such as {unused[0]}, have no place in this network, "
                "so the weights belong to another one"
            )


def from_renamed(
    state: State, shapes: Mapping[str, Any], *, renames: Mapping[str, str], classifier: str
) -> dict[str, Any]:
    """The variables of a backbone whose names differ from PyTorch's by a few substitutions.

    Args:
        state: PyTorch's tensors.
        shapes: the variables to fill.
        renames: regular expressions and their replacements, applied in order to names such as
            `stages.0.blocks.1.fc1.weight`, which is the Flax path `stages_0_blocks_1/fc1/kernel`.
            The parts of a `ConvBN` are `conv` and `bn`.
        classifier: matches the start of the names of tensors that a backbone does not need.
    """
    tensors, flat = _Tensors(state), flatten_dict(shapes)
    names = _torch_names(flat, renames)
    variables = {path: tensors.take(names[path], wanted.shape) for path, wanted in flat.items()}
    tensors.require_all_taken(classifier)
    return dict(unflatten_dict(variables))


def from_authors(state: State, shapes: Mapping[str, Any]) -> dict[str, Any]:
    """The variables of a whole `GCPANet` on a ResNet."""
    decoder = {f"^{ours.replace('/', '.')}(?=\\.)": theirs for ours, theirs in _DECODER.items()}
    tensors, flat = _Tensors(state), flatten_dict(shapes)
    names = _torch_names(flat, {"^backbone": "bkbone", **decoder, **RESNET_RENAMES})
    variables = {path: tensors.take(names[path], wanted.shape) for path, wanted in flat.items()}
    for path in (path for path in flat if path[-1] == "mean"):
        bias = names[("params", *path[1:-1], "filters")].replace("weight", "bias")
        if bias in state:
            # A bias before a batch norm only moves the mean, so the mean absorbs it exactly.
            variables[path] = variables[path] - tensors.take(bias, flat[path].shape)
    tensors.require_all_taken(r"bkbone\.fc\.")
    return dict(unflatten_dict(variables))


def from_dinov2(state: State, shapes: Mapping[str, Any]) -> dict[str, Any]:
    """The pretrained variables of a `DINOv2`; its stem and taps are new."""
    tensors, params = _Tensors(state), {}
    for path, wanted in flatten_dict(shapes["params"]["encoder"]).items():
        name = ".".join(_TRANSFORMER.get(part, part) for part in path)
        name = re.sub(r"^block(\d+)", r"encoder.layer.\1", name)
        if path == ("positions",):
            name = "embeddings.position_embeddings"
            length = state[name].shape[1] if name in state else wanted.shape[1]
            stored: Any = tensors.take(name, (1, length, wanted.shape[2]))
            side = round((wanted.shape[1] - 1) ** 0.5)
            params[path] = np.asarray(resample_positions(stored, side, side))
        elif "qkv" in path:
            shape = (*wanted.shape[:-1], wanted.shape[-1] // 3)
            parts = [f"attention.attention.{part}" for part in ("query", "key", "value")]
            thirds = [tensors.take(name.replace("qkv", part), shape) for part in parts]
            params[path] = np.concatenate(thirds, -1)
        else:
            params[path] = tensors.take(name, wanted.shape)
    tensors.require_all_taken(r"classifier\.")
    return {"params": {"encoder": unflatten_dict(params)}}


def _torch_names(paths: Collection[Any], renames: Mapping[str, str]) -> dict[Any, str]:
    names = {}
    for path in paths:
        *module, leaf = path[1:]
        leaves = _CONV_BN_LEAVES if ("batch_stats", *module, "mean") in paths else _LEAVES
        name = ".".join([*module, leaves.get(leaf, leaf)])
        name = re.sub(r"_(?=\d)|(?<=\d)_", ".", name)
        for pattern, replacement in renames.items():
            name = re.sub(pattern, replacement, name)
        names[path] = name
    return names
