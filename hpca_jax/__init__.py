"""Saliency by hierarchical PCA: training-free, and static in shape, so it jits and vmaps."""

from hpca_jax.colour import colour_distinctness
from hpca_jax.config import PAPER, REFINED, Config
from hpca_jax.fusion import fuse
from hpca_jax.graph import propagate
from hpca_jax.layers import bit_layers, to_ycbcr
from hpca_jax.pattern import pattern_distinctness
from hpca_jax.pipeline import Analysis, analyse, saliency
from hpca_jax.prior import center, gaussian_prior
from hpca_jax.selection import entropy, lowest_entropy
from hpca_jax.snapping import snap
from hpca_jax.superpixels import Superpixels, slic
from hpca_jax.transfer import transfer_colour

__all__ = [
    "PAPER",
    "REFINED",
    "Analysis",
    "Config",
    "Superpixels",
    "analyse",
    "bit_layers",
    "center",
    "colour_distinctness",
    "entropy",
    "fuse",
    "gaussian_prior",
    "lowest_entropy",
    "pattern_distinctness",
    "propagate",
    "saliency",
    "slic",
    "snap",
    "to_ycbcr",
    "transfer_colour",
]
