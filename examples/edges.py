"""An edge-supervised variant: python train.py --config smoke --variant examples/edges.py"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import sod_jax
from gcpa_jax import Batch, Conv, ConvBN, GCPANet, augmentation, losses


class WithEdges(GCPANet):
    """Finds edges in the photo and the finest head, and corrects that head along them."""

    @nn.compact
    def __call__(self, images: jax.Array, auxiliary: bool = True) -> dict[str, jax.Array]:
        heads = super().__call__(images, auxiliary)
        saliency = nn.sigmoid(heads[0])[..., None].astype(images.dtype)
        detail = ConvBN(8, name="detail")(jnp.concatenate([images, saliency], -1))
        edges, correction = jnp.moveaxis(Conv(2, name="edges")(detail), -1, 0)
        finest = heads[0] + correction * nn.sigmoid(edges)
        return {"logits": [finest, *heads[1:]], "edges": edges.astype(jnp.float32)}


def network(model: sod_jax.ModelConfig) -> nn.Module:
    return WithEdges(sod_jax.build_network(model).backbone, model.width)


def objective(output: dict, batch: Batch) -> tuple[jax.Array, dict[str, jax.Array]]:
    # With --set targets=edges they come from that folder; otherwise from the masks' outlines.
    grown = nn.max_pool(batch.masks[..., None], (3, 3), padding="SAME")[..., 0]
    edges = batch.targets.get("edges", grown - batch.masks)
    mask_loss = losses.bce_iou(jnp.stack(output["logits"]), batch.masks)
    edge_loss = optax.sigmoid_binary_cross_entropy(output["edges"], edges).mean()
    return mask_loss + edge_loss, {"mask": mask_loss, "edge": edge_loss}


def add_noise(key: jax.Array, example: jax.Array) -> jax.Array:
    return example.at[..., :3].add(4 * jax.random.normal(key, (*example.shape[:2], 3)))


augment = augmentation.chain(augmentation.flip, augmentation.zoom, add_noise)
