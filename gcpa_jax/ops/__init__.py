"""Array operations that have a fast path. Each is tested against its plain function."""

from gcpa_jax.ops.attention import attend
from gcpa_jax.ops.convolution import (
    convolve,
    convolve_for_training,
    convolve_on_cpu,
    convolve_on_gpu,
)
from gcpa_jax.ops.devices import REPLICAS, replica_count, replica_mean, true_precision
from gcpa_jax.ops.elementwise import gelu, normalize, relu, spread, stored_relu
from gcpa_jax.ops.resampling import max_pool, upsample

__all__ = [
    "REPLICAS",
    "attend",
    "convolve",
    "convolve_for_training",
    "convolve_on_cpu",
    "convolve_on_gpu",
    "gelu",
    "max_pool",
    "normalize",
    "relu",
    "replica_count",
    "replica_mean",
    "spread",
    "stored_relu",
    "true_precision",
    "upsample",
]
