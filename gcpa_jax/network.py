"""The whole network: a backbone, then HA, then three stages of FIA and SR."""

from collections.abc import Callable
from typing import Protocol

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from gcpa_jax.blocks import (
    FeatureInterweavedAggregation,
    GlobalContextFlow,
    HeadAttention,
    SelfRefinement,
)
from gcpa_jax.layers import Conv, ConvBN
from gcpa_jax.ops import upsample


class Block(Protocol):
    """A module class, or any function that makes a module from a width and a name."""

    def __call__(self, width: int, /, *, name: str) -> Callable[..., Array]: ...


class GCPANet(nn.Module):
    """Normalised images (N, H, W, 3) -> float32 logits (heads, N, H, W), finest head first.

    Call a new network with `mutable=["batch_stats"]`: until its statistics are learnt, its
    products overflow.

    Replace a block with `network.clone(refinement=MyBlock)`, or remove it with None.

    Attributes:
        backbone: images -> feature maps, finest first. Each map gets a stage and a head.
        width: the decoder's channels.
        aggregation: merges a stage's (low, high, context).
        refinement: follows each aggregation.
        head_attention: turns the top features into the first high-level ones.
        context_flow: turns the top features into a stage's context.
        shared_context: one context serves all stages, as in the paper's Table 2.
    """

    backbone: nn.Module
    width: int = 256
    aggregation: Block = FeatureInterweavedAggregation
    refinement: Block | None = SelfRefinement
    head_attention: Block | None = HeadAttention
    context_flow: Block | None = GlobalContextFlow
    shared_context: bool = False

    @nn.compact
    def __call__(self, images: Array, auxiliary: bool = True) -> Array:
        """Without `auxiliary`, only the finest head is computed."""
        *lows, top = self.backbone(images)
        if self.head_attention:
            high = self.head_attention(self.width, name="attention")(top)
        else:
            high = ConvBN(self.width, name="compress")(top)

        context = None
        logits = []
        for stage in range(len(lows) + 1):
            if stage > 0:
                if self.context_flow and (stage == 1 or not self.shared_context):
                    context = self.context_flow(self.width, name=f"context{stage}")(top)
                aggregate = self.aggregation(self.width, name=f"aggregation{stage}")
                high = aggregate(lows[-stage], high, context)
            if self.refinement:
                high = self.refinement(self.width, name=f"refinement{stage}")(high)
            if auxiliary or stage == len(lows):
                coarse = Conv(1, name=f"head{stage}")(high).astype(jnp.float32)
                logits.append(upsample(coarse, images.shape[1:3])[..., 0])
        return jnp.stack(logits[::-1])
