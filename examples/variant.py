"""A variant with its own block and loss: python train.py --config smoke --variant THIS_FILE"""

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


def network(model: sod_jax.ModelConfig) -> nn.Module:
    return sod_jax.build_network(model).clone(refinement=ResidualRefinement)


def loss(logits: jax.Array, masks: jax.Array) -> jax.Array:
    return weigh_heads(optax.sigmoid_focal_loss(logits, masks).mean((1, 2, 3)))


if __name__ == "__main__":  # the same parts, from Python
    sod_jax.configure()
    config = sod_jax.load_config("smoke", ["steps=100"])
    run = sod_jax.train(config, out="runs/variant", network=network, loss=loss)
    model = sod_jax.load(run, network=network)
    print(sod_jax.evaluate(model, "scenes:50")[0].scores["s_measure"])
