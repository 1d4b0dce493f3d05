"""Fusion of the structural and colour features (section 3.3)."""

import jax.numpy as jnp
from jax import Array

from hpca_jax.arrays import normalize


def fuse(pattern: Array, colour: Array, sizes: Array, *, saturation: float = 0.8) -> Array:
    """(K,): the product (eq. 9) in 0..1, reaching 1 at the `saturation` quantile of the pixels."""
    product = pattern * colour
    product = normalize(jnp.where(sizes > 0, product, product[sizes.argmax()]))
    return jnp.minimum(product / jnp.maximum(_quantile(product, sizes, saturation), 1e-6), 1)


def _quantile(values: Array, counts: Array, share: float) -> Array:
    """The quantile of `values` repeated `counts` times, without sorting the pixels."""
    at_most = jnp.where(values[None] <= values[:, None], counts, 0).sum(1)
    rank = share * (counts.sum() - 1)
    below, above = (
        jnp.where(at_most > whole, values, jnp.inf).min()
        for whole in (jnp.floor(rank), jnp.ceil(rank))
    )
    return below + (above - below) * (rank - jnp.floor(rank))
