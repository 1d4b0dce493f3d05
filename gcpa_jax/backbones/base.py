"""The interface that the decoder and the optimiser expect of an encoder."""

from collections.abc import Sequence

import flax.linen as nn
from jax import Array


class Backbone(nn.Module):
    """Subclass this and write `__call__`."""

    def __call__(self, images: Array) -> Sequence[Array]:
        """Normalised (N, H, W, 3) -> four (N, h, w, C) feature maps, finest first."""
        raise NotImplementedError

    @nn.nowrap
    def pretrained_depth(self, path: Sequence[str]) -> int | None:
        """How many layers below the top a pretrained weight lies, or None for a new weight.

        Pretrained weights learn at the backbone's rate, times the layer decay to this power.
        """
        return 0
