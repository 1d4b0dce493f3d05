"""The losses, the augmentation, the optimisers and the step."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import ndimage, special

from gcpa_jax import Batch, DINOv2, GCPANet, Recipe, ResNet, augmentation, losses, optimizers
from gcpa_jax.ops import normalize
from gcpa_jax.step import Examples, StepOptions, TrainState, make_train_step, update_average
from sod_jax.training.stepping import LITTLE_MEMORY
from tests.helpers import finish, random_variables, start_python


def test_losses_on_a_worked_example():
    logits = np.zeros((4, 1, 2, 2), np.float32)  # every probability is a half
    masks = np.array([[[1, 0], [0, 0]]], np.float32)
    assert losses.bce(logits, masks) == pytest.approx(2.8 * np.log(2))
    assert losses.bce_iou(logits, masks) == pytest.approx(2.8 * (np.log(2) + 1 - 1.5 / 3.5))


def test_sgd_follows_the_papers_rule():
    params = {"backbone": {"w": jnp.array(1.0)}, "head": {"w": jnp.array(1.0)}}
    rates = optimizers.peak_rates(
        params, lambda path: 0 if "backbone" in path else None, rate=0.05, backbone_rate=0.005
    )
    optimizer = optimizers.scale_each(
        optimizers.sgd(optimizers.warmup_and_decay(steps=4, warmup=0.5)), rates
    )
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
    rates = optimizers.peak_rates(
        params,
        lambda path: DINOv2().pretrained_depth(path[1:]),
        rate=1,
        backbone_rate=0.1,
        layer_decay=0.5,
    )
    optimizer = optimizers.scale_each(optimizers.adamw(lambda _: 1.0), rates)
    updates = optimizer.update(optax.tree.zeros_like(params), optimizer.init(params), params)[0]
    found = {**updates["backbone"]["encoder"], "stem0": updates["backbone"]["stem0"]}
    for name, rate in {"stem0": 1, "block11": 0.1, "block9": 0.025, "patches": 0.1 / 4096}.items():
        assert found[name]["kernel"] == pytest.approx(-0.05 * rate)
        assert found[name]["bias"] == 0


def test_adamw_clips_as_optax_does():
    random, shapes = np.random.default_rng(0), {"a": (), "b": (5,), "c": (4, 3), "d": (3, 3, 2, 1)}
    ours = optimizers.adamw(lambda _: 1.0, weight_decay=0)
    theirs = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1.0))
    params = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    states = ours.init(params), theirs.init(params)
    for spread in (10, 0.01, 1):
        gradients = {name: np.float32(random.normal(0, spread, x)) for name, x in shapes.items()}
        assert optimizers.global_norm(gradients) == pytest.approx(optax.tree.norm(gradients))
        pairs = zip((ours, theirs), states, strict=True)
        updates, states = zip(*(x.update(gradients, y, params) for x, y in pairs), strict=True)
        jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), *updates)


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


def test_further_heads_weigh_as_the_fourth():
    assert losses.weigh_heads(jnp.ones(6)) == pytest.approx(1 + 0.8 + 0.6 + 3 * 0.4)


def test_the_boundary_weighted_loss_equals_its_definition():
    random = np.random.default_rng(0)
    logits, masks = random.normal(size=(1, 2, 40, 50)), np.zeros((2, 40, 50))
    masks[0, 5:30, 10:45] = masks[1, 20:, :9] = 1
    weights = 1 + 5 * np.abs(ndimage.uniform_filter(masks, (1, 31, 31), mode="constant") - masks)
    saliency = special.expit(logits[0])
    errors = -np.log(np.where(masks, saliency, 1 - saliency))
    both, either = ((x * weights).sum((1, 2)) for x in (saliency * masks, saliency + masks))
    expected = {
        "bce": ((errors * weights).sum((1, 2)) / weights.sum((1, 2))).mean(),
        "iou": (1 - (both + 1) / (either - both + 1)).mean(),
    }
    loss, terms = losses.OBJECTIVES["weighted_bce_iou"](
        jnp.float32(logits), Batch(None, jnp.float32(masks), {})
    )
    assert terms == pytest.approx(expected, rel=1e-5)
    assert loss == pytest.approx(sum(expected.values()), rel=1e-5)


@pytest.mark.parametrize(
    ("decay", "expected"),
    [
        ("linear", [3 / 4, 1 / 2, 1 / 4]),
        ("cosine", [0.853553, 1 / 2, 0.146447]),
        ("poly", [0.771890, 0.535887, 0.287175]),
        ("constant", [1, 1, 1]),
    ],
)
def test_schedules(decay, expected):
    schedule = optimizers.warmup_and_decay(steps=5, warmup=0.4, decay=decay)
    np.testing.assert_allclose(schedule(jnp.arange(5)), [1 / 2, 1, *expected], atol=1e-6)


def test_averaging_on_a_worked_example():
    average = jnp.array(100.0)
    for count, (latest, expected) in enumerate([(3, 3), (6, 5), (12, 9)], 1):
        average = update_average(average, jnp.float32(latest), 0.5, jnp.array(count))
        assert average == pytest.approx(expected)


def augmented(step, example, count=64):
    return np.asarray(
        jax.vmap(step, (0, None))(jax.random.split(jax.random.key(0), count), example)
    )


@pytest.mark.parametrize("name", ["paper", "modern"])
def test_half_of_the_examples_are_mirrored(name):
    ramp = np.broadcast_to(np.float32(np.arange(40))[:, None], (40, 40, 5))
    outputs = augmented(augmentation.AUGMENTATIONS[name], ramp)
    assert 20 < (outputs[:, 0, 0, 4] > outputs[:, 0, -1, 4]).sum() < 44


def test_colours_change_and_masks_and_targets_do_not():
    flat = np.full((8, 8, 5), (150, 100, 50, 255, 77), np.float32)
    outputs = augmented(augmentation.AUGMENTATIONS["modern"], flat)[:, 4, 4]
    np.testing.assert_allclose(outputs[:, 3:], [(255, 77)] * 64, rtol=1e-5)
    gains, saturations = (
        outputs[:, :3].mean(1) / 100,
        np.ptp(outputs[:, :3], axis=1) / outputs[:, :3].mean(1),
    )
    assert 0.64 < gains.min() < 0.8 < 1.2 < gains.max() < 1.41
    assert saturations.min() < 0.6 < 1.4 < saturations.max()


def test_rotation_turns_about_the_centre_within_its_range():
    dot = np.zeros((41, 61, 4), np.float32)
    dot[19:22, 44:47] = 255
    outputs = augmented(partial(augmentation.rotate, degrees=30), dot)
    places = np.array([ndimage.center_of_mass(output[..., 3]) for output in outputs]) - (20, 30)
    angles = np.degrees(np.arctan2(*places.T))
    np.testing.assert_allclose(np.hypot(*places.T), 15, atol=0.1)
    assert -30.5 < angles.min() < -20 < 20 < angles.max() < 30.5


def take_step(devices, passes=1, dtype="float32", **options):
    network = GCPANet(ResNet((1, 1), False, 4), 4, context_flow=None, head_attention=None)
    pixels = np.random.default_rng(0).integers(
        0, 256, (passes, devices, 8 // passes // devices, 36, 36, 4), np.uint8
    )
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))
    variables = random_variables(shapes)
    recipe = Recipe(
        network, losses.OBJECTIVES["bce_iou"], augmentation.AUGMENTATIONS["paper"], optax.sgd(0.1)
    )
    options = StepOptions(
        partial(normalize, mean=(128,) * 3, std=(64,) * 3, dtype=dtype), **options
    )
    step = make_train_step(recipe, options, jax.devices()[:devices])
    state = TrainState(np.int32(0), variables, recipe.optimizer.init(variables["params"]))
    examples = Examples(pixels.swapaxes(0, 1))
    program = step.lower(state, examples).as_text()
    state, measurements = jax.device_get(step(state, examples))
    changes = jax.tree.map(np.subtract, state.variables, variables)
    assert measurements["gradient_norm"] == pytest.approx(
        float(optax.tree.norm(changes["params"])) / 0.1, rel=1e-3
    )
    return (changes, measurements), program.count("stablehlo.convolution")


def assert_same_step(first, second):
    assert max(np.abs(x).max() for x in jax.tree.leaves(first[0]["params"])) > 3e-3
    jax.tree.map(partial(np.testing.assert_allclose, atol=5e-5, rtol=1e-5), first, second)


@pytest.mark.slow
def test_four_passes_of_two_equal_one_of_eight():
    assert_same_step(*(take_step(1, passes, freeze_batch_norm=True)[0] for passes in (1, 4)))


@pytest.mark.slow
def test_recomputing_convolves_again_and_changes_no_result():
    (stored, fewer), (recomputed, more) = take_step(1), take_step(1, recompute=True)
    assert more > 1.2 * fewer
    assert_same_step(stored, recomputed)


@pytest.mark.slow
def test_recomputing_saves_memory_on_a_cpu():
    network = GCPANet(ResNet((6, 1), False, 32), 4, context_flow=None, head_attention=None)
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))
    recipe = Recipe(network, losses.OBJECTIVES["bce"], lambda _, x: x, optax.sgd(0.1))
    state = TrainState(np.int32(0), shapes, recipe.optimizer.init(shapes["params"]))
    examples = Examples(np.zeros((1, 1, 2, 64, 64, 4), np.uint8))

    def memory(recompute):
        step = make_train_step(recipe, StepOptions(lambda x: x, recompute=recompute))
        return (
            step.lower(state, examples).compile(LITTLE_MEMORY).memory_analysis().temp_size_in_bytes
        )

    assert memory(True) < 0.95 * memory(False)


def compare_device_counts():
    assert_same_step(take_step(1, 2)[0], take_step(4, 2)[0])


@pytest.mark.slow
def test_a_step_on_four_devices_equals_the_step_on_one():
    code = "from tests.test_recipes import compare_device_counts as c; c()"
    finish(start_python("-c", code, devices=4))


def test_a_bfloat16_step_keeps_float32_weights_and_frozen_statistics():
    (changes, loss), _ = take_step(1, dtype="bfloat16", freeze_batch_norm=True)
    assert {x.dtype for x in jax.tree.leaves((changes, loss))} == {np.dtype("float32")}
    assert not any(x.any() for x in jax.tree.leaves(changes["batch_stats"]))
    assert changes["params"]["backbone"]["conv1"]["filters"].any()
