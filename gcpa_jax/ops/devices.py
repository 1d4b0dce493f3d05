"""What the code that is being traced will run on."""

from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

REPLICAS = "replicas"  # the name of the pmap axis


def replica_count() -> int:
    """The number of devices that share the batch; 0 outside the train step's `pmap`."""
    with suppress(NameError):
        return int(lax.axis_size(REPLICAS))
    return 0


def replica_mean(tree: Any) -> Any:
    """Average over the devices that share the batch, if there are several."""
    return lax.pmean(tree, REPLICAS) if replica_count() > 1 else tree


def cuda_capability() -> float | None:
    """The compute capability of an NVIDIA card, such as 9.0, or None on any other device."""
    device = jax.local_devices()[0]
    # AMD's cards are a "gpu" too.
    return float(device.compute_capability) if "cuda" in device.client.platform_version else None


def true_precision(dtype: DTypeLike) -> AbstractContextManager[Any]:
    """While tracing in float32, keep accelerators from rounding products to ten bits (TF32)."""
    return jax.default_matmul_precision("highest") if dtype == jnp.float32 else nullcontext()


def trains_on_cpu() -> bool:
    """Whether this is being traced for a train step on a CPU."""
    return replica_count() > 0 and jax.default_backend() == "cpu"


def trains_on_gpu() -> bool:
    """Whether this is being traced for a train step on a card."""
    return replica_count() > 0 and jax.default_backend() == "gpu"


def computed_once(x: jax.Array) -> jax.Array:
    """`x`, which a train step on a CPU then stores.

    XLA would otherwise compute it again for each reader, and keep its inputs as well.
    """
    return lax.optimization_barrier(x) if trains_on_cpu() else x
