"""DINOv2 (Oquab et al. 2023), with a small convolutional stem for the detail that patches lose."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from gcpa_jax import ops
from gcpa_jax.backbones.base import Backbone
from gcpa_jax.layers import Conv, ConvBN, Dense, recomputable

PATCH = 14
STRIDE = 16  # input pixels to a token, so that tokens line up with the stem's maps


def resample_positions(positions: Array, rows: int, columns: int) -> Array:
    """Resample position embeddings (1, 1 + side², C), class token first, to another grid."""
    side, channels = round((positions.shape[1] - 1) ** 0.5), positions.shape[2]
    if (rows, columns) == (side, side):
        return positions
    grid = positions[0, 1:].reshape(side, side, channels)
    grid = jax.image.resize(grid, (rows, columns, channels), "cubic")
    return jnp.concatenate([positions[:, :1], grid.reshape(1, -1, channels)], 1)


class PatchEmbedding(nn.Module):
    """A 14x14 convolution with stride 14, as one matrix product."""

    channels: int

    @nn.compact
    def __call__(self, images: Array) -> Array:
        count, height, width, colours = images.shape
        shape = (PATCH, PATCH, colours, self.channels)
        kernel = self.param("kernel", nn.linear.default_kernel_init, shape)
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        grid = (count, height // PATCH, width // PATCH)
        patches = images.reshape(count, grid[1], PATCH, grid[2], PATCH * colours).swapaxes(2, 3)
        patches = patches.reshape(*grid, PATCH * PATCH * colours)
        tokens = patches @ kernel.astype(images.dtype).reshape(-1, self.channels)
        return tokens + ops.spread(bias, tokens)


class TransformerBlock(nn.Module):
    """Attention and an MLP, computed in `dtype` and added to float32 tokens (N, T, C)."""

    heads: int
    dtype: DTypeLike

    @nn.compact
    @recomputable
    def __call__(self, tokens: Array) -> Array:
        count, length, channels = tokens.shape

        def dense(x: Array, features: int, name: str) -> Array:
            return Dense(features, name=name)(x.astype(self.dtype))

        x = dense(nn.LayerNorm(name="norm1")(tokens), 3 * channels, "qkv")
        shape = (count, length, self.heads, channels // self.heads)
        x = ops.attend(*(part.reshape(shape) for part in jnp.split(x, 3, -1)))
        x = dense(x.reshape(tokens.shape), channels, "output")
        tokens += x * self.param("layer_scale1", nn.initializers.ones, (channels,))

        x = dense(nn.LayerNorm(name="norm2")(tokens), 4 * channels, "fc1")
        x = dense(ops.gelu(x), channels, "fc2")
        return tokens + x * self.param("layer_scale2", nn.initializers.ones, (channels,))


class VisionTransformer(nn.Module):
    """The pretrained part: (N, 14 h, 14 w, 3) -> (N, h, w, C) after each quarter of the blocks.

    Only the last of the four is normalised.
    """

    channels: int
    heads: int
    depth: int
    grid: int

    @nn.compact
    def __call__(self, images: Array) -> list[Array]:
        patches = PatchEmbedding(self.channels, name="patches")(images)
        count, rows, columns, channels = patches.shape
        small = nn.initializers.normal(0.02)
        class_token = self.param("class_token", small, (1, 1, channels))
        positions = self.param("positions", small, (1, 1 + self.grid**2, channels))
        tokens = patches.reshape(count, rows * columns, channels).astype(jnp.float32)
        tokens = jnp.concatenate([jnp.broadcast_to(class_token, (count, 1, channels)), tokens], 1)
        tokens += resample_positions(positions, rows, columns)

        taps = []
        for index in range(self.depth):
            tokens = TransformerBlock(self.heads, images.dtype, name=f"block{index}")(tokens)
            if (index + 1) % (self.depth // 4) == 0:
                taps.append(tokens[:, 1:].reshape(patches.shape))
        return [*taps[:3], nn.LayerNorm(name="norm")(taps[3])]


class DINOv2(Backbone):
    """Features at strides 4, 8, 16 and 16. The defaults are DINOv2-small's.

    `grid` is the side of the stored position embeddings; other input sizes resample them.
    """

    channels: int = 384
    heads: int = 6
    depth: int = 12
    grid: int = 24

    @nn.compact
    def __call__(self, images: Array) -> list[Array]:
        count, height, width, _ = images.shape
        shape = (count, -(-height // STRIDE) * PATCH, -(-width // STRIDE) * PATCH, 3)
        encoder = VisionTransformer(
            self.channels, self.heads, self.depth, self.grid, name="encoder"
        )
        taps = encoder(jax.image.resize(images, shape, "bilinear"))
        taps[:3] = [nn.LayerNorm(name=f"tap_norm{i}")(tap) for i, tap in enumerate(taps[:3])]
        taps = [tap.astype(images.dtype) for tap in taps]

        x = ConvBN(32, stride=2, name="stem0")(images)
        x = ConvBN(64, stride=2, name="stem1")(x)
        fine = ConvBN(64, name="stem2")(x)
        medium = ConvBN(64, stride=2, name="stem3")(fine)
        for i, detail in enumerate((fine, medium)):
            taps[i] = detail + ops.upsample(Conv(64, 1, name=f"tap{i}")(taps[i]), detail.shape[1:3])
        return taps

    @nn.nowrap
    def pretrained_depth(self, path: Sequence[str]) -> int | None:
        if path[0] != "encoder":
            return None
        if path[1].startswith("block"):
            return self.depth - 1 - int(path[1].removeprefix("block"))
        return 0 if path[1] == "norm" else self.depth
