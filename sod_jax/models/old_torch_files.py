"""PyTorch's format from before 1.6, which was current when GCPANet was published.

PyTorch 2.16 reads it only by running whatever code it holds. It is five pickles, of which the
fourth is the object and the fifth lists its storages, and then each storage's length and values.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

_STORAGE_TYPES = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}


class _Tensor(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def values_in(self, storage: np.ndarray) -> np.ndarray:
        """NumPy refuses a view that reaches outside the storage."""
        size = storage.itemsize
        strides = [stride * size for stride in self.strides]
        view = np.ndarray(self.shape, storage.dtype, storage, self.offset * size, strides)
        return view.astype(np.float32)


class _TensorsOnly(pickle.Unpickler):
    """Gives a pickle stand-ins for the few names that a state dict needs, and nothing else."""

    types: dict[str, Any]  # of the storages that it has named

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *fields: _Tensor(*fields[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _STORAGE_TYPES:
                return name
        raise pickle.UnpicklingError(f"{module}.{name} is not part of a state dict")

    def persistent_load(self, identity: Any) -> Any:
        _, kind, key, _device, _length, part_of_another = identity
        if part_of_another:
            raise ValueError("it has a kind of storage from before PyTorch 0.4")
        self.types[key] = _STORAGE_TYPES[kind]
        return key


def read_old_torch_file(path: Path) -> Any:
    """What was saved, with the tensors in its dicts as float32 arrays."""
    types: dict[str, Any] = {}
    with path.open("rb") as file:

        def next_pickle() -> Any:
            reader = _TensorsOnly(file, encoding="utf-8")
            reader.types = types
            return reader.load()

        _magic, _version, _system, state, keys = (next_pickle() for _ in range(5))
        rest, storages, start = file.read(), {}, 0
    for key in keys:
        length = int.from_bytes(rest[start : start + 8], "little")
        storages[key] = np.frombuffer(rest, types[key], length, start + 8)
        start += 8 + storages[key].nbytes

    def filled(x: Any) -> Any:
        if isinstance(x, dict):
            return {name: filled(value) for name, value in x.items()}
        return x.values_in(storages[x.storage]) if isinstance(x, _Tensor) else x

    return filled(state)
