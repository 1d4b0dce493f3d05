"""The convolution, with and without batch norm, that every block is made of.

Layers take no mode argument. They compute in their input's type, use the batch's statistics
when `batch_stats` is mutable, and run folded when given the weights from `folding.fold`.
"""

from collections.abc import Callable
from dataclasses import field
from functools import wraps
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from gcpa_jax import ops
from gcpa_jax.ops.batch_norm import Statistics, batch_norm, pointwise_statistics, rescale

DECAY = 0.9
KERNEL_NAMES = ("filters", "kernel")  # of convolutions, and of dense layers and Flax's own
RECOMPUTE = "recompute"  # an empty collection, which the train step makes mutable as a request
he_normal = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


class Conv(nn.Module):
    """A convolution with a bias: (N, H, W, C) -> (N, H / stride, W / stride, features).

    Attributes:
        features: the output's channels.
        size: the kernel's side.
        stride: the step between outputs. Sides that it does not divide are rounded up.
        groups: how many separate convolutions share the channels; C makes it depthwise.
        dilation: the step between the kernel's taps.
    """

    features: int
    size: int = 3
    stride: int = 1
    groups: int = field(default=1, kw_only=True)
    dilation: int = field(default=1, kw_only=True)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = self._convolve(x)
        return x + ops.spread(self._bias(), x)

    @nn.nowrap
    def _filters(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1] // self.groups, self.features)
        return self.param("filters", he_normal, shape)

    @nn.nowrap
    def _bias(self) -> Array:
        return self.param("bias", nn.initializers.zeros, (self.features,))

    @nn.nowrap
    def _convolve(self, x: Array, filters: Array | None = None) -> Array:
        if not jnp.issubdtype(x.dtype, jnp.floating):
            raise TypeError(f"a layer takes floats, not {x.dtype}; see gcpa_jax.ops.normalize")
        steps: Any = {"stride": self.stride, "dilation": self.dilation}
        if self.has_variable("params", "filters_gpu"):
            return ops.convolve_on_gpu(x, self.get_variable("params", "filters_gpu"), **steps)
        if self.has_variable("params", "filters_cpu"):
            laid_out: Any = (
                self.get_variable("params", name) for name in ("filters_cpu", "spectrum")
            )
            return ops.convolve_on_cpu(x, *laid_out, **steps)
        return ops.convolve_for_training(
            x, self._filters(x) if filters is None else filters, **steps
        )


class ConvBN(Conv):
    """`Conv`, batch norm across all replicas, and ReLU unless `relu` is false."""

    relu: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if not (self.is_initializing() or self.has_variable("params", "scale")):  # folded
            return self._finish(self._convolve(x), self._bias())

        filters = self._filters(x)
        scale, bias = self.param("scale", nn.initializers.ones, (self.features,)), self._bias()
        mean = self.variable("batch_stats", "mean", jnp.zeros, (self.features,))
        variance = self.variable("batch_stats", "var", jnp.ones, (self.features,))
        if self.is_initializing() or not self.is_mutable_collection("batch_stats"):
            gain, shift = Statistics(mean.value, variance.value).gain_and_shift(scale, bias)
            return rescale(self._convolve(x, filters), gain, shift, self.relu)

        if ops.replica_count() and self._widens_many_pixels(x):
            # The statistics follow from the narrow input's, so the norm can be folded into the
            # filters even in training, and the wide output is never read again.
            x = x[:, :: self.stride, :: self.stride]
            statistics = pointwise_statistics(x, filters[0, 0])
            gain, shift = statistics.gain_and_shift(scale, bias)
            y = self._finish(ops.convolve_for_training(x, filters * gain), shift)
        else:
            y, statistics = batch_norm(self._convolve(x, filters), scale, bias, self.relu)
        count = max(ops.replica_count(), 1) * y.size // self.features
        unbiased = statistics.variance * (count / max(count - 1, 1))
        mean.value = DECAY * mean.value + (1 - DECAY) * statistics.mean
        variance.value = DECAY * variance.value + (1 - DECAY) * unbiased
        return y

    @nn.nowrap
    def _finish(self, x: Array, bias: Array) -> Array:
        x += ops.spread(bias, x)
        return ops.relu(x) if self.relu else x

    @nn.nowrap
    def _widens_many_pixels(self, x: Array) -> bool:
        pixels = x.size // x.shape[-1] // self.stride**2
        widens = self.size == self.groups == 1 and self.features >= 4 * x.shape[-1]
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


def layer_norm(x: Array, name: str, epsilon: float = 1e-6) -> Array:
    """Flax's `LayerNorm` over the channels, computed in float32 and returned in x's type."""
    return nn.LayerNorm(epsilon, name=name)(x).astype(x.dtype)


def recomputable(call: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a block's `__call__`, under `nn.compact`, so that `recompute` applies to it.

    The train step then stores only the block's inputs, and runs it again for the gradient.
    """
    recomputed = nn.remat(call)

    @wraps(call)
    def choose(block: nn.Module, *inputs: Any) -> Any:
        asked = block.is_mutable_collection(RECOMPUTE) and not block.is_initializing()
        return (recomputed if asked else call)(block, *inputs)

    return choose
