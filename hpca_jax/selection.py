"""The choice among the layers' maps (section 3.4)."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import entr


def entropy(saliency: Array) -> Array:
    """The Shannon entropy, in bits, of a map in 0..1 over 256 levels (eq. 11)."""
    levels = jnp.minimum(256 * saliency, 255).astype(jnp.int32)
    return entr(jnp.bincount(levels.ravel(), length=256) / saliency.size).sum() / jnp.log(2)


def lowest_entropy(maps: Array, entropies: Array) -> Array:
    """The index of the winning map (eq. 12). A constant map shows nothing, so it cannot win."""
    return jnp.where(maps.max((1, 2)) > maps.min((1, 2)), entropies, jnp.inf).argmin()
