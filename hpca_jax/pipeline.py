"""The steps in order (the paper's Algorithm 1)."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from hpca_jax.arrays import blur, map_leading, normalize, resize
from hpca_jax.colour import colour_distinctness
from hpca_jax.config import PAPER, Config
from hpca_jax.fusion import fuse
from hpca_jax.graph import propagate
from hpca_jax.layers import bit_layers, to_ycbcr
from hpca_jax.pattern import pattern_distinctness
from hpca_jax.prior import gaussian_prior
from hpca_jax.selection import entropy, lowest_entropy
from hpca_jax.snapping import snap
from hpca_jax.superpixels import Superpixels, slic
from hpca_jax.transfer import transfer_colour


class Analysis(NamedTuple):
    """What the method computes for one image, for L layers at the work size S."""

    layers: Array  # (L, S, S) in 0..255: Figure 4
    coloured: Array  # (L, S, S, 3), normalised Y, Cb and Cr: Figure 5
    maps: Array  # (L, S, S) in 0..1: Figure 6
    entropies: Array  # (L,) in bits: Table 1
    winner: Array  # an index into the layers
    saliency: Array  # (S, S) in 0..1


@partial(jax.jit, static_argnames="config")
def saliency(images: Array, config: Config = PAPER) -> Array:
    """RGB (N, H, W, 3) in 0..255, or floats in 0..1 -> float32 maps (N, H, W) in 0..1."""
    if images.ndim != 4 or images.shape[-1] != 3:
        raise ValueError(f"images must have shape (N, H, W, 3), not {images.shape}")

    def one(image: Array) -> Array:
        return normalize(resize(analyse(image, config).saliency, *image.shape[:2]))

    return map_leading(one, images)


@partial(jax.jit, static_argnames="config")
def analyse(image: Array, config: Config = PAPER) -> Analysis:
    """Every intermediate result for one RGB image (H, W, 3), as `saliency` takes it."""
    if image.ndim != 3 or image.shape[-1] != 3:
        raise ValueError(f"an image must have shape (H, W, 3), not {image.shape}")
    luma, chroma = to_ycbcr(resize(_in_levels(image), config.size, config.size))
    layers = bit_layers(luma, config.layers)
    coloured = jax.vmap(transfer_colour, (0, None))(layers, chroma)
    inputs = coloured, _patterns(coloured, config)
    maps, superpixels = map_leading(lambda x: _layer_map(x[0], x[1], config), inputs)
    entropies = jax.vmap(entropy)(maps)
    winner = lowest_entropy(maps, entropies)

    combined = maps[winner] if config.combine == "entropy" else maps.mean(0)
    if config.snap:
        combined = snap(combined, coloured[0], jax.tree.map(lambda x: x[0], superpixels))
    combined = normalize(blur(combined, config.blur))
    if config.stretch:
        combined = normalize(jax.nn.sigmoid(config.stretch * (combined - 0.5)))
    return Analysis(layers, coloured, maps, entropies, winner, combined)


def _in_levels(image: Array) -> Array:
    """Float32 in 0..255. Floats in 0..1 would have no bit planes; resizing may take them past 1."""
    levels = image.astype(jnp.float32)
    if jnp.issubdtype(image.dtype, jnp.floating):
        return levels * jnp.where(levels.max() <= 1.25, 255, 1)
    return levels


def _patterns(coloured: Array, config: Config) -> Array:
    """(L, S, S). All layers share their chroma, so L + 2 decompositions serve them."""
    channels = jnp.concatenate([coloured[..., 0], jnp.moveaxis(coloured[0, ..., 1:], -1, 0)])
    small = jax.vmap(lambda x: resize(x, config.patch_grid, config.patch_grid))(channels)
    responses = map_leading(partial(pattern_distinctness, patch=config.patch), small)
    summed = responses[:-2] + responses[-2] + responses[-1]
    return jax.vmap(lambda x: resize(normalize(x), config.size, config.size))(summed)


def _layer_map(coloured: Array, pattern: Array, config: Config) -> tuple[Array, Superpixels]:
    superpixels = slic(
        coloured,
        cells=config.cells,
        compactness=config.compactness,
        iterations=config.slic_iterations,
    )
    fused = neutral = jnp.ones_like(superpixels.sizes)
    if config.use_pattern or config.use_colour:
        fused = fuse(
            superpixels.mean(pattern) if config.use_pattern else neutral,
            colour_distinctness(superpixels) if config.use_colour else neutral,
            superpixels.sizes,
            saturation=config.saturation,
        )
    result = fused[superpixels.labels]
    if config.use_prior:
        result *= gaussian_prior(fused, superpixels, sigma=config.prior_sigma)  # eq. 10
    result = normalize(result)
    if not config.graph_weight:
        return result, superpixels
    spread = propagate(
        superpixels.mean(result),
        superpixels,
        weight=config.graph_weight,
        sigma=config.graph_sigma,
        border_weight=config.border_weight,
    )
    return normalize(spread[superpixels.labels]), superpixels
