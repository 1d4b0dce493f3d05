"""Structural features (section 3.1)."""

import jax.numpy as jnp
from jax import Array

from hpca_jax.arrays import einsum


def centred_patches(channel: Array, patch: int = 9) -> Array:
    """(H, W) -> (patch², H W): each patch less its own mean, then the average patch (eq. 5)."""
    height, width = channel.shape
    padded = jnp.pad(channel, patch // 2, "reflect")
    rows = jnp.stack([padded[i : i + height] for i in range(patch)])
    patches = jnp.stack([rows[:, :, j : j + width] for j in range(patch)], 1)
    patches = patches.reshape(patch**2, height * width)
    patches -= patches.mean(0, keepdims=True)
    return patches - patches.mean(1, keepdims=True)


def pattern_distinctness(channel: Array, patch: int = 9) -> Array:
    """(H, W) -> (H, W): the L1 norm of each patch in the patches' principal axes (eq. 6-7)."""
    patches = centred_patches(channel, patch)
    scatter = einsum("in,jn->ij", patches, patches)
    # The symmetric solver: a general SVD of many small matrices is 100 times slower on a GPU.
    axes = jnp.linalg.svd(scatter, hermitian=True)[0]
    coordinates = einsum("ji,in->jn", axes.T, patches)
    return einsum("j,jn->n", jnp.ones(patch**2), jnp.abs(coordinates)).reshape(channel.shape)
