"""Beyond the paper: let like colours agree across the image, and follow the photo's edges."""

import jax
import jax.numpy as jnp
from jax import Array

from hpca_jax.arrays import einsum, normalize, pixel_grid
from hpca_jax.superpixels import Superpixels


def snap(
    saliency: Array,
    image: Array,
    superpixels: Superpixels,
    *,
    vote: float = 0.15,
    reach: float = 0.06,
) -> Array:
    """Repaint a map (S, S), each pixel from the superpixels near it in colour and in place.

    First, a `vote` share of each superpixel's value comes from all others of its colour.
    """
    scale, values = superpixels.neighbour_distance(), normalize(superpixels.mean(saliency))
    alike = jnp.exp(-jnp.square(superpixels.distances() / scale) / 2) * superpixels.sizes
    votes = (alike * jax.nn.sigmoid(12 * (values - 0.5))).sum(1) / (alike.sum(1) + 1e-6)
    values = (1 - vote) * values + vote * normalize(votes)

    pixels = jnp.concatenate([image / scale, pixel_grid(len(image)) / reach], -1).reshape(-1, 5)
    centres = jnp.concatenate([superpixels.colours / scale, superpixels.positions / reach], -1)
    # The softmax of minus half the squared distance, less the term that all centres share.
    bias = jnp.log(superpixels.sizes) - jnp.square(centres).sum(1) / 2
    scores = einsum("kf,pf->kp", centres, pixels) + bias[:, None]
    weights = jnp.exp(scores - scores.max(0))
    painted, total = einsum("vk,kp->vp", jnp.stack([values, jnp.ones_like(values)]), weights)
    # A map that shows nothing must stay so, and not become rounding noise.
    return jnp.where(values.max() > 0, painted / total, 0).reshape(saliency.shape)
