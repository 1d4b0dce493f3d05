"""Train and restore a network with its own block and loss: python examples/variant.py"""

import flax.linen as nn
import jax
import optax

import sod_jax
from gcpa_jax import ConvBN
from gcpa_jax.losses import weigh_heads


class ResidualRefinement(nn.Module):
    """Stands in for the paper's self-refinement block."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return x + ConvBN(self.width)(x)


def focal_loss(logits: jax.Array, masks: jax.Array) -> jax.Array:
    return weigh_heads(optax.sigmoid_focal_loss(logits, masks).mean((1, 2, 3)))


config = sod_jax.load_config("smoke", ["steps=100"])
network = sod_jax.build_network(config.model).clone(refinement=ResidualRefinement)

if __name__ == "__main__":
    sod_jax.configure()
    run = sod_jax.train(config, out="runs/variant", network=network, loss=focal_loss)
    model = sod_jax.load(run, network=network)
    print(sod_jax.evaluate(model, "scenes:50")[0].scores["s_measure"])
