"""The convolution, with and without batch norm, that every block is made of.

Layers take no mode argument. They compute in their input's type, use the batch's statistics
when `batch_stats` is mutable, and run folded when given the weights from `folding.fold`.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from gcpa_jax import ops

EPSILON = 1e-5
DECAY = 0.9
KERNEL_NAMES = ("filters", "kernel")  # of these layers, and of Flax's own
he_normal = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


class Conv(nn.Module):
    """A convolution with a bias: (N, H, W, C) -> (N, H / stride, W / stride, features)."""

    features: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return self._convolve(x) + self._bias().astype(x.dtype)

    @nn.nowrap
    def _bias(self) -> Array:
        return self.param("bias", nn.initializers.zeros, (self.features,))

    @nn.nowrap
    def _convolve(self, x: Array) -> Array:
        if self.has_variable("params", "filters_gpu"):
            filters: Array = self.get_variable("params", "filters_gpu")
            return ops.convolve(x, filters, stride=self.stride, layout="OHWI")
        if self.has_variable("params", "filters_cpu"):
            filters = self.get_variable("params", "filters_cpu")
            return ops.convolve_on_cpu(x, filters, stride=self.stride)
        shape = (self.size, self.size, x.shape[-1], self.features)
        filters = self.param("filters", he_normal, shape)
        return ops.convolve_for_training(x, filters, stride=self.stride)


class ConvBN(Conv):
    """Convolution, batch norm across all replicas, and ReLU."""

    relu: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = self._convolve(x)
        if self.is_initializing() or self.has_variable("params", "scale"):
            wide = x.astype(jnp.float32)
            mean, variance = self._statistics(wide)
            scale = self.param("scale", nn.initializers.ones, (self.features,))
            wide = (wide - mean) * (scale * lax.rsqrt(variance + EPSILON)) + self._bias()
            x = wide.astype(x.dtype)
        else:
            x += self._bias().astype(x.dtype)
        return nn.relu(x) if self.relu else x

    @nn.nowrap
    def _statistics(self, x: Array) -> tuple[Array, Array]:
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, (self.features,))
        running_variance = self.variable("batch_stats", "var", jnp.ones, (self.features,))
        if self.is_initializing() or not self.is_mutable_collection("batch_stats"):
            return running_mean.value, running_variance.value

        # Both moments come from one pass over memory and one exchange between devices.
        moments = jnp.stack([x.mean((0, 1, 2)), jnp.square(x).mean((0, 1, 2))])
        if ops.replica_count() > 1:
            moments = lax.pmean(moments, ops.REPLICAS)
        mean = moments[0]
        variance = jnp.maximum(moments[1] - jnp.square(mean), 0)
        count = max(ops.replica_count(), 1) * x.size // self.features
        unbiased = variance * (count / max(count - 1, 1))
        running_mean.value = DECAY * running_mean.value + (1 - DECAY) * mean
        running_variance.value = DECAY * running_variance.value + (1 - DECAY) * unbiased
        return mean, variance
