"""The Swin Transformer (Liu et al. 2021). Maps are padded to whole windows, as timm pads them."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gcpa_jax import ops
from gcpa_jax.backbones.base import Backbone
from gcpa_jax.layers import Conv, Dense, layer_norm, recomputable

WINDOW = 7
HEAD_CHANNELS = 32
EPSILON = 1e-5


def to_windows(x: Any) -> Any:
    """(N, 7 h, 7 w, C) -> (N, h w, 49, C)."""
    count, height, width, channels = x.shape
    rows, columns = height // WINDOW, width // WINDOW
    x = x.reshape(count, rows, WINDOW, columns, WINDOW, channels).transpose(0, 1, 3, 2, 4, 5)
    return x.reshape(count, rows * columns, WINDOW**2, channels)


def from_windows(x: Array, height: int, width: int) -> Array:
    """The inverse of `to_windows`."""
    count, channels = x.shape[0], x.shape[-1]
    x = x.reshape(count, height // WINDOW, width // WINDOW, WINDOW, WINDOW, channels)
    return x.transpose(0, 1, 3, 2, 4, 5).reshape(count, height, width, channels)


def relative_places() -> np.ndarray:
    """(49, 49): which of the 13 x 13 possible offsets lies between two pixels of a window."""
    rows, columns = np.divmod(np.arange(WINDOW**2), WINDOW)
    down, across = (axis[:, None] - axis + WINDOW - 1 for axis in (rows, columns))
    return down * (2 * WINDOW - 1) + across


def seam_penalty(height: int, width: int, shifts: tuple[int, int]) -> np.ndarray:
    """(windows, 1, 49, 49): keeps apart the pixels that only rolling the map brought together."""
    wrapped_rows = np.arange(height) >= height - shifts[0]
    wrapped_columns = np.arange(width) >= width - shifts[1]
    regions = to_windows((2 * wrapped_rows[:, None] + wrapped_columns)[None, ..., None])[0]
    return np.float32(-100) * (regions != regions.swapaxes(1, 2))[:, None]


class WindowAttention(nn.Module):
    """Attention within windows, which a `shifted` block moves by half their side."""

    shifted: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        _, height, width, channels = x.shape
        heads = channels // HEAD_CHANNELS
        down, across = (WINDOW // 2 * (self.shifted and side > WINDOW) for side in (height, width))
        x = _roll(x, down, across)
        x = jnp.pad(x, ((0, 0), (0, -height % WINDOW), (0, -width % WINDOW), (0, 0)))
        windows = to_windows(x)
        query, key, value = (
            part.reshape(*windows.shape[:3], heads, HEAD_CHANNELS).transpose(0, 1, 3, 2, 4)
            for part in jnp.split(Dense(3 * channels, name="qkv")(windows), 3, -1)
        )
        table_shape = ((2 * WINDOW - 1) ** 2, heads)
        table = self.param("offset_bias", nn.initializers.normal(0.02), table_shape)
        scores = (query * HEAD_CHANNELS**-0.5 @ key.transpose(0, 1, 2, 4, 3)).astype(jnp.float32)
        scores += table[relative_places()].transpose(2, 0, 1)
        if down or across:
            scores += seam_penalty(x.shape[1], x.shape[2], (down, across))
        mixed = (jax.nn.softmax(scores).astype(x.dtype) @ value).transpose(0, 1, 3, 2, 4)
        x = from_windows(Dense(channels, name="proj")(mixed.reshape(windows.shape)), *x.shape[1:3])
        return _roll(x[:, :height, :width], -down, -across)


def _roll(x: Array, up: int, left: int) -> Array:
    x = jnp.concatenate([x[:, up:], x[:, :up]], 1) if up else x
    return jnp.concatenate([x[:, :, left:], x[:, :, :left]], 2) if left else x


class SwinBlock(nn.Module):
    """Window attention and an MLP, each added to the input."""

    shifted: bool

    @nn.compact
    @recomputable
    def __call__(self, x: Array) -> Array:
        x += WindowAttention(self.shifted, name="attn")(layer_norm(x, "norm1", EPSILON))
        y = Dense(4 * x.shape[-1], name="fc1")(layer_norm(x, "norm2", EPSILON))
        return x + Dense(x.shape[-1], name="fc2")(ops.gelu(y))


class PatchMerging(nn.Module):
    """Halve each side, and double the channels."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
        count, height, width, channels = x.shape
        x = x.reshape(count, height // 2, 2, width // 2, 2, channels).transpose(0, 1, 3, 4, 2, 5)
        x = layer_norm(x.reshape(count, height // 2, width // 2, 4 * channels), "norm", EPSILON)
        return nn.Dense(2 * channels, use_bias=False, dtype=x.dtype, name="reduction")(x)


class Swin(Backbone):
    """Features at strides 4, 8, 16 and 32. The defaults are Swin-tiny's."""

    depths: tuple[int, ...] = (2, 2, 6, 2)
    width: int = 96

    @nn.compact
    def __call__(self, images: Array) -> list[Array]:
        x = layer_norm(Conv(self.width, 4, 4, name="embed")(images), "embed_norm", EPSILON)
        features = []
        for stage, depth in enumerate(self.depths):
            if stage > 0:
                x = PatchMerging(name=f"layers_{stage}_downsample")(x)
            for index in range(depth):
                x = SwinBlock(index % 2 == 1, name=f"layers_{stage}_blocks_{index}")(x)
            features.append(x)
        return features
