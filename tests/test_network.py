from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, special

from gcpa_jax import ConvBN, DINOv2, GCPANet, ResNet, ops
from gcpa_jax.folding import fold
from sod_jax.config import SHIPPED, load_config
from sod_jax.models.network import build_network, variable_shapes
from tests.helpers import random_variables

TINY_RESNET = ResNet(blocks=(1, 1, 1, 1), width=4)
TINY_DINO = DINOv2(channels=16, heads=2, depth=4, grid=3)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


class MixedBlock(nn.Module):
    """A user's block, with Flax's own layers beside ours."""

    width: int

    @nn.compact
    def __call__(self, x):
        x = nn.Conv(self.width, (3, 3))(ConvBN(self.width)(x))
        return nn.BatchNorm(not self.is_mutable_collection("batch_stats"))(x)


@pytest.mark.parametrize(
    "network",
    [GCPANet(TINY_RESNET, 8, refinement=MixedBlock), GCPANet(TINY_DINO, 8)],
    ids=["resnet", "dinov2"],
)
def test_folding_changes_no_output_at_an_odd_size(network):
    images = noise(2, 45, 70, 3)
    variables = random_variables(jax.eval_shape(network.init, jax.random.key(0), images))
    expected = jax.jit(network.apply)(variables, images)
    assert expected.shape == (4, 2, 45, 70)
    finest = jax.jit(partial(network.apply, auxiliary=False))
    for platform in ("cpu", "gpu"):
        folded = finest(fold(variables, platform=platform), images)
        np.testing.assert_allclose(folded, expected[:1], atol=1e-4 * np.abs(expected).max())

    narrow = finest(fold(variables, platform="gpu", dtype=jnp.bfloat16), jnp.bfloat16(images))
    assert narrow.dtype == np.float32
    assert 0 < np.abs(narrow - expected[:1]).mean() < 0.05 * np.abs(expected[0]).mean()


def test_batch_norm_tracks_statistics_as_pytorch_does():
    layer, x = ConvBN(3, 1, relu=False), noise(2, 3, 3, 3) + 2
    variables = layer.init(jax.random.key(0), x)
    variables["params"]["filters"] = np.eye(3, dtype=np.float32)[None, None]
    y, updates = layer.apply(variables, x, mutable=["batch_stats"])
    flat = x.reshape(-1, 3)
    np.testing.assert_allclose(y, (x - flat.mean(0)) / np.sqrt(flat.var(0) + 1e-5), atol=1e-4)
    np.testing.assert_allclose(updates["batch_stats"]["mean"], 0.1 * flat.mean(0), atol=1e-6)
    np.testing.assert_allclose(updates["batch_stats"]["var"], 0.9 + 0.1 * flat.var(0, ddof=1), 1e-5)


@settings(max_examples=8)
@given(st.integers(1, 13), st.integers(1, 13))
def test_winograd_is_a_convolution(height, width):
    x, filters = noise(2, height, width, 3), noise(3, 3, 3, 2, seed=1)
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    expected = [signal.correlate(padded, filters[None, ..., o], "valid") for o in range(2)]
    np.testing.assert_allclose(ops.winograd(x, filters), np.concatenate(expected, -1), atol=1e-4)


@pytest.mark.parametrize(("shape", "features"), [((2, 15, 19, 32), 5), ((1, 31, 34, 128), 130)])
def test_the_train_steps_convolution_has_the_plain_gradients(shape, features):
    inputs = noise(*shape), noise(3, 3, shape[-1], features, seed=1) / 3

    def gradients(convolve):
        gradient = jax.grad(lambda *x: jnp.sin(convolve(*x) / 10).sum(), (0, 1))
        return jax.vmap(gradient, None, axis_name=ops.REPLICAS, axis_size=1)

    fast, plain = gradients(ops.convolve_for_training), gradients(ops.convolve)
    assert "scan" in str(jax.make_jaxpr(fast)(*inputs))
    jax.tree.map(partial(np.testing.assert_allclose, atol=5e-4), fast(*inputs), plain(*inputs))


@settings(max_examples=12)
@given(*[st.integers(1, 5)] * 4)
def test_whole_factor_upsampling_is_bilinear(height, width, down, across):
    x = noise(1, height, width, 2)
    expected = jax.image.resize(x, (1, height * down, width * across, 2), "bilinear")
    actual = jax.jit(ops.upsample, static_argnums=1)(x, expected.shape[1:3])
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("attend", [ops.attend, partial(ops.attend_padded, implementation="xla")])
def test_attention_and_its_gradient_on_an_odd_length(attend):
    inputs = [noise(2, 7, 3, 8, seed=seed) for seed in range(3)]

    def with_gradients(function):
        output, backward = jax.vjp(function, *inputs)
        return output, backward(inputs[0])

    results = map(with_gradients, (attend, jax.nn.dot_product_attention))
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), *results)


def test_gelu_is_the_exact_one():
    x = np.linspace(-8, 8, 200, dtype=np.float32)
    np.testing.assert_allclose(ops.gelu(x), x * special.ndtr(x), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "millions"), [("paper", 67), ("fast", 30), ("default", 24), ("large", 90)]
)
def test_shipped_configs_have_their_stated_size(name, millions):
    model = load_config(name).model
    shapes = variable_shapes(build_network(model), model)
    assert round(sum(x.size for x in jax.tree.leaves(shapes["params"])) / 1e6) == millions


def test_each_ablation_is_a_different_network():
    sizes = {}
    for name in ["paper", *(path.stem for path in SHIPPED.glob("ablation-*"))]:
        model = load_config(name, ["model.backbone=tiny", "model.width=8"]).model
        params = variable_shapes(build_network(model), model)["params"]
        sizes[name.removeprefix("ablation-")] = sum(x.size for x in jax.tree.leaves(params))
    ladder = [sizes[x] for x in ("baseline", "fia", "fia-sr", "fia-sr-ha", "shared-gcf", "paper")]
    assert ladder == sorted(set(ladder))
    assert sizes["paper"] - sizes["low-1x1"] == 8 * (8 + 16 + 32) * 8
