"""The losses, the augmentation, the optimisers and the step."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from gcpa_jax import DINOv2, GCPANet, ResNet, augmentation, losses, optimizers
from gcpa_jax.ops import normalize
from gcpa_jax.step import TrainState, make_train_step
from tests.helpers import finish, random_variables, start_python


def test_losses_on_a_worked_example():
    logits = np.zeros((4, 1, 2, 2), np.float32)  # every probability is a half
    masks = np.array([[[1, 0], [0, 0]]], np.float32)
    assert losses.bce(logits, masks) == pytest.approx(2.8 * np.log(2))
    assert losses.bce_iou(logits, masks) == pytest.approx(2.8 * (np.log(2) + 1 - 1.5 / 3.5))


def test_sgd_follows_the_papers_rule():
    params = {"backbone": {"w": jnp.array(1.0)}, "head": {"w": jnp.array(1.0)}}
    rates = optimizers.peak_rates(params, ResNet(), rate=0.05, backbone_rate=0.005)
    optimizer = optimizers.sgd(rates, optimizers.warmup_linear_decay(steps=4, warmup=0.5))
    state = optimizer.init(params)
    weights, velocity = np.ones(2), np.zeros(2)
    for share, gradient in zip((1 / 2, 1, 2 / 3, 1 / 3), (2.0, -1.0, 0.5, 3.0), strict=True):
        decayed = gradient + 5e-4 * weights
        velocity = 0.9 * velocity + decayed
        weights -= share * np.array([0.005, 0.05]) * (decayed + 0.9 * velocity)
        gradients = optax.tree.full_like(params, gradient)
        updates, state = optimizer.update(gradients, state, params)
        params = optax.apply_updates(params, updates)
        np.testing.assert_allclose(jax.tree.leaves(params), weights, rtol=1e-6)


def test_adamw_decays_kernels_only_and_deeper_layers_less():
    layer = {"kernel": jnp.array(1.0), "bias": jnp.array(1.0)}
    encoder = {"block11": layer, "block9": layer, "patches": layer}
    params = {"backbone": {"encoder": encoder, "stem0": layer}}
    rates = optimizers.peak_rates(params, DINOv2(), rate=1, backbone_rate=0.1, layer_decay=0.5)
    optimizer = optimizers.adamw(rates, lambda _: 1.0)
    updates = optimizer.update(optax.tree.zeros_like(params), optimizer.init(params), params)[0]
    found = {**updates["backbone"]["encoder"], "stem0": updates["backbone"]["stem0"]}
    for name, rate in {"stem0": 1, "block11": 0.1, "block9": 0.025, "patches": 0.1 / 4096}.items():
        assert found[name]["kernel"] == pytest.approx(-0.05 * rate)
        assert found[name]["bias"] == 0


@pytest.mark.parametrize(("name", "side"), [("paper", 36), ("modern", 40)])
def test_augmentation_moves_photo_and_mask_together(name, side):
    example = np.full((40, 40, 4), (60, 60, 60, 0), np.float32)
    example[12:25, 11:20] = (180, 180, 180, 255)
    keys = jax.random.split(jax.random.key(0), 32)
    outputs = np.asarray(jax.vmap(augmentation.AUGMENTATIONS[name], (0, None))(keys, example))
    assert outputs.shape == (32, side, side, 4)
    assert len({output[..., 3].tobytes() for output in outputs}) > 16
    for output in outputs:
        assert np.corrcoef(output[..., 0].ravel(), output[..., 3].ravel())[0, 1] > 0.999


def take_step(devices, **options):
    network = GCPANet(ResNet(blocks=(1, 1, 1, 1), bottleneck=False, width=4), 4, context_flow=None)
    batch = np.random.default_rng(0).integers(0, 256, (8, 36, 36, 4), np.uint8)
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))
    variables, optimizer = random_variables(shapes), optax.sgd(0.1)
    step = make_train_step(
        network,
        optimizer,
        loss=losses.bce_iou,
        augment=augmentation.AUGMENTATIONS["paper"],
        normalize=partial(
            normalize, mean=(128,) * 3, std=(64,) * 3, dtype=options.pop("dtype", "float32")
        ),
        devices=jax.devices()[:devices],
        **options,
    )
    state = TrainState(np.int32(0), variables, optimizer.init(variables["params"]))
    state, loss = jax.device_get(step(state, batch.reshape(devices, -1, 36, 36, 4)))
    return jax.tree.map(np.subtract, state.variables, variables), loss


def compare_device_counts():
    one, four = take_step(1), take_step(4)
    assert max(np.abs(x).max() for x in jax.tree.leaves(one[0]["params"])) > 1e-2
    jax.tree.map(partial(np.testing.assert_allclose, atol=5e-5), one, four)


def test_a_step_on_four_devices_equals_the_step_on_one():
    code = "from tests.test_recipes import compare_device_counts as c; c()"
    finish(start_python("-c", code, devices=4))


def test_a_bfloat16_step_keeps_float32_weights_and_frozen_statistics():
    changes, loss = take_step(1, dtype="bfloat16", freeze_batch_norm=True)
    assert {x.dtype for x in jax.tree.leaves((changes, loss))} == {np.dtype("float32")}
    assert not any(x.any() for x in jax.tree.leaves(changes["batch_stats"]))
    assert changes["params"]["backbone"]["conv1"]["filters"].any()
