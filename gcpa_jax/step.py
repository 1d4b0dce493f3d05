"""One data-parallel training step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax, random
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gcpa_jax.augmentation import Augmentation
from gcpa_jax.losses import Loss
from gcpa_jax.ops import REPLICAS, true_precision


class TrainState(NamedTuple):
    """All that a run needs to continue: its randomness is a function of `step`."""

    step: Any
    variables: dict[str, Any]
    optimizer: Any


def replicate(state: TrainState) -> TrainState:
    """Place a state as the step returns it, so that the first step compiles for all the others."""
    mesh = Mesh(np.array(jax.local_devices()), (REPLICAS,))
    return jax.device_put(state, NamedSharding(mesh, PartitionSpec()))


def make_train_step(
    network: nn.Module,
    optimizer: optax.GradientTransformation,
    *,
    loss: Loss,
    augment: Augmentation,
    normalize: Callable[[Array], Array],
    seed: int = 0,
    freeze_batch_norm: bool = False,
    devices: Sequence[Any] | None = None,
) -> Callable[[TrainState, Any], tuple[TrainState, Array]]:
    """Return (state, batch) -> (state, loss). The state is donated.

    A batch is uint8 (devices, N, H, W, 4): RGB, then the mask.
    """

    def step(state: TrainState, batch: Array) -> tuple[TrainState, Array]:
        augment_key, dropout_key = random.split(random.fold_in(random.key(seed), state.step))
        replica = lax.axis_index(REPLICAS)
        # Keys follow an example's place in the whole batch, so the device count changes nothing.
        places = replica * len(batch) + jnp.arange(len(batch))
        keys = jax.vmap(random.fold_in, (None, 0))(augment_key, places)
        examples = jax.vmap(augment)(keys, batch.astype(jnp.float32))

        images = normalize(examples[..., :3])

        def objective(params: Any) -> tuple[Array, Any]:
            logits, statistics = network.apply(
                {**state.variables, "params": params},
                images,
                mutable=[] if freeze_batch_norm else ["batch_stats"],
                rngs={"dropout": random.fold_in(dropout_key, replica)},
            )
            return loss(logits, examples[..., 3] / 255), statistics

        params = state.variables["params"]
        with true_precision(images.dtype):
            (value, statistics), gradients = jax.value_and_grad(objective, has_aux=True)(params)
        value, gradients = lax.pmean((value, gradients), REPLICAS)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
        params = optax.apply_updates(params, updates)
        variables = {**state.variables, **statistics, "params": params}
        return TrainState(state.step + 1, variables, optimizer_state), value

    return jax.pmap(
        step, REPLICAS, in_axes=(None, 0), out_axes=None, donate_argnums=0, devices=devices
    )
