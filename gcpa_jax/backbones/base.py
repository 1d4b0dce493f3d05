"""The interface that the decoder and the optimiser expect of an encoder."""

from collections.abc import Sequence

import flax.linen as nn
from jax import Array


class Backbone(nn.Module):
    """Normalised (N, H, W, 3) -> (N, h, w, C) feature maps, finest first; usually four.

    Any Flax module with that `__call__` serves. Subclass this one to say which of its weights
    are pretrained.
    """

    def __call__(self, images: Array) -> Sequence[Array]:
        raise NotImplementedError

    @nn.nowrap
    def pretrained_depth(self, path: Sequence[str]) -> int | None:
        """How many layers below the top the weight at `path` lies, or None if it is new.

        Pretrained weights learn at the backbone's rate, times the layer decay to this power.
        """
        return 0
