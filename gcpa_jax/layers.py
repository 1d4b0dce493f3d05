"""The convolution, with and without batch norm, that every block is made of.

Layers take no mode argument. They compute in their input's type, use the batch's statistics
when `batch_stats` is mutable, and run folded when given the weights from `folding.fold`.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from gcpa_jax import ops
from gcpa_jax.ops.batch_norm import Statistics, batch_norm, pointwise_statistics, rescale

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
        x = self._convolve(x)
        return x + ops.spread(self._bias(), x)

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
        return ops.convolve_for_training(x, self._filters(x), stride=self.stride)

    @nn.nowrap
    def _filters(self, x: Array) -> Array:
        return self.param("filters", he_normal, (self.size, self.size, x.shape[-1], self.features))


class ConvBN(Conv):
    """Convolution, batch norm across all replicas, and ReLU."""

    relu: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if not (self.is_initializing() or self.has_variable("params", "scale")):  # folded
            x = self._convolve(x)
            return self._activate(x + ops.spread(self._bias(), x))

        filters = self._filters(x)
        scale, bias = self.param("scale", nn.initializers.ones, (self.features,)), self._bias()
        mean = self.variable("batch_stats", "mean", jnp.zeros, (self.features,))
        variance = self.variable("batch_stats", "var", jnp.ones, (self.features,))
        if self.is_initializing() or not self.is_mutable_collection("batch_stats"):
            gain, shift = Statistics(mean.value, variance.value).gain_and_shift(scale, bias)
            y = ops.convolve_for_training(x, filters, stride=self.stride)
            return rescale(y, gain, shift, self.relu)

        if ops.replica_count() and self._widens_many_pixels(x):
            # The statistics follow from the narrow input's, so the norm can be folded into the
            # filters even in training, and the wide output is never read again.
            x = x[:, :: self.stride, :: self.stride]
            statistics = pointwise_statistics(x, filters[0, 0])
            gain, shift = statistics.gain_and_shift(scale, bias)
            y = ops.convolve(x, filters * gain)
            y = self._activate(y + ops.spread(shift, y))
        else:
            y = ops.convolve_for_training(x, filters, stride=self.stride)
            y, statistics = batch_norm(y, scale, bias, self.relu)
        count = max(ops.replica_count(), 1) * y.size // self.features
        unbiased = statistics.variance * (count / max(count - 1, 1))
        mean.value = DECAY * mean.value + (1 - DECAY) * statistics.mean
        variance.value = DECAY * variance.value + (1 - DECAY) * unbiased
        return y

    @nn.nowrap
    def _activate(self, x: Array) -> Array:
        return ops.relu(x) if self.relu else x

    @nn.nowrap
    def _widens_many_pixels(self, x: Array) -> bool:
        pixels = x.size // x.shape[-1] // self.stride**2
        widens = self.size == 1 and self.features >= 4 * x.shape[-1]
        return widens and pixels >= 32 * self.features


class Dense(nn.Module):
    """Flax's `Dense` in its input's type, with the bias's gradient summed in float32."""

    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.linear.default_kernel_init, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        rows = x.reshape(-1, x.shape[-1]) @ kernel.astype(x.dtype)
        return (rows + ops.spread(bias, rows)).reshape(*x.shape[:-1], self.features)
