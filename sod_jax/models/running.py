"""The forward stage: one compiled function, on one device or on all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sod_jax.programs import storable

# Weights and uint8 (N, side, side, 3) -> (N, h, w), or that and further arrays (N, ...).
# It is hashable, so that equal ones share a compilation.
Forward = Callable[[Any, jax.Array], Any]

# A product that XLA first offers to Triton keeps its GELU apart, even when cuBLAS then wins it.
COMPILER_OPTIONS = {"xla_gpu_enable_triton_gemm": False}


@dataclass(frozen=True)
class WithMirror:
    """The mean of `forward` on a photo and on its mirror image."""

    forward: Forward

    def __call__(self, weights: Any, pixels: jax.Array) -> Any:
        def average(both: jax.Array) -> jax.Array:
            plain, mirrored = both.reshape(2, pixels.shape[0], *both.shape[1:])
            return (plain + (mirrored[:, :, ::-1] if mirrored.ndim == 3 else mirrored)) / 2

        both = self.forward(weights, jnp.concatenate([pixels, pixels[:, :, ::-1]]))
        return jax.tree.map(average, both)


class PlacedWeights:
    """Weights on the first device, and on the others once a batch needs them there."""

    def __init__(self, weights: Any) -> None:
        self.on_first = jax.device_put(weights, _sharding(1, PartitionSpec()))

    def run(self, forward: Forward, pixels: Any) -> Any:
        """`forward`, on all devices if their number divides that of the images."""
        if isinstance(pixels, jax.core.Tracer):  # jax 0.11 refuses options on an inner `jit`
            return jax.jit(forward)(self.on_first, pixels)
        devices = jax.local_device_count()
        if devices == 1 or len(pixels) % devices:
            return _on_one(forward, self.on_first, pixels)
        by_image = _sharding(devices, PartitionSpec("images"))
        return _on_several(forward, by_image.mesh, self._on_all, jax.device_put(pixels, by_image))

    @cached_property
    def _on_all(self) -> Any:
        return jax.device_put(self.on_first, _sharding(jax.local_device_count(), PartitionSpec()))


def _sharding(devices: int, spec: PartitionSpec) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()[:devices]), ("images",)), spec)


@partial(storable, compiler_options=COMPILER_OPTIONS)
def _on_one(forward: Forward, weights: Any, pixels: Any) -> Any:
    return forward(weights, pixels)


@jax.jit(static_argnums=(0, 1), compiler_options=COMPILER_OPTIONS)
def _on_several(forward: Forward, mesh: Mesh, weights: Any, pixels: Any) -> Any:
    specs = (PartitionSpec(), PartitionSpec("images"))
    shared = jax.shard_map(forward, mesh=mesh, in_specs=specs, out_specs=specs[1], check_vma=False)
    return shared(weights, pixels)
