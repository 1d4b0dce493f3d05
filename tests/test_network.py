from functools import partial
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal, special

from gcpa_jax import Conv, ConvBN, DINOv2, GCPANet, ResNet, ops
from gcpa_jax.folding import fold
from gcpa_jax.ops import attention
from gcpa_jax.ops.cpu_kernels import by_patches, tap_by_tap
from gcpa_jax.ops.gpu_kernels import kernel_for
from gcpa_jax.ops.winograd import filter_gradient, to_spectrum, winograd
from sod_jax.config import SHIPPED, load_config
from sod_jax.models.network import build_network, variable_shapes
from tests.fast_paths import FAST_PATHS, largest_error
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


def test_integers_are_refused_since_filters_would_round_to_zero():
    with pytest.raises(TypeError, match="takes floats"):
        ConvBN(3).init(jax.random.key(0), np.zeros((1, 4, 4, 3), np.uint8))


@settings(max_examples=8)
@given(st.integers(1, 13), st.integers(1, 13), st.integers(1, 2))
def test_the_cpu_kernels_are_convolutions(height, width, stride):
    x, filters = noise(2, height, width, 3), noise(3, 3, 3, 2, seed=1)
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    expected = [signal.correlate(padded, filters[None, ..., o], "valid") for o in range(2)]
    expected = np.concatenate(expected, -1)
    for by_rows in (False, True):
        np.testing.assert_allclose(winograd(x, to_spectrum(filters, by_rows)), expected, atol=1e-4)
    strided = expected[:, ::stride, ::stride]
    for kernel in (tap_by_tap, by_patches):
        np.testing.assert_allclose(kernel(x, filters, stride), strided, atol=1e-4)


@pytest.mark.parametrize("by_rows", [False, True])
def test_the_filter_gradient_correlates_the_input_with_the_cotangent(by_rows):
    x, cotangent = noise(2, 7, 10, 3), noise(2, 7, 10, 2, seed=1)
    windows = sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2))
    expected = np.einsum("nhwcij,nhwo->ijco", windows, cotangent)
    np.testing.assert_allclose(filter_gradient(x, cotangent, by_rows), expected, atol=1e-4)


@pytest.mark.parametrize(("shape", "features"), [((2, 15, 19, 64), 5), ((1, 31, 34, 128), 130)])
def test_the_train_steps_convolution_has_the_plain_gradients(shape, features):
    inputs = noise(*shape), noise(3, 3, shape[-1], features, seed=1) / 3

    def gradients(convolve):
        gradient = jax.grad(lambda *x: jnp.sin(convolve(*x) / 10).sum(), (0, 1))
        return jax.vmap(gradient, None, axis_name=ops.REPLICAS, axis_size=1)

    fast, plain = gradients(ops.convolve_for_training), gradients(ops.convolve)
    assert "filter_gradient" in str(jax.make_jaxpr(fast)(*inputs))
    jax.tree.map(partial(np.testing.assert_allclose, atol=5e-4), fast(*inputs), plain(*inputs))


@settings(max_examples=12)
@given(*[st.integers(1, 5)] * 4)
def test_whole_factor_upsampling_is_bilinear(height, width, down, across):
    x = noise(1, height, width, 2)
    expected = jax.image.resize(x, (1, height * down, width * across, 2), "bilinear")
    actual = jax.jit(ops.upsample, static_argnums=1)(x, expected.shape[1:3])
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("name", FAST_PATHS)
def test_a_fast_path_equals_its_plain_function(name):
    assert largest_error(name, jnp.float32) < 2e-5


@pytest.mark.parametrize("name", ["batch norm", "max pooling, with ties"])
def test_the_form_for_a_gpu_equals_the_plain_function_too(monkeypatch, name):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.enable_x64():  # where a plain 0.0 is float64
        assert largest_error(name, jnp.float32) < 2e-5


def test_bias_and_gate_gradients_are_summed_in_float32():
    network, images = GCPANet(TINY_DINO, 8), jnp.zeros((2, 32, 32, 3), jnp.bfloat16)
    shapes = jax.eval_shape(network.init, jax.random.key(0), images)
    program = jax.jit(jax.grad(lambda v: network.apply(v, images).sum())).lower(shapes).as_text()
    sums = [line for line in program.splitlines() if "applies stablehlo.add" in line]
    wide_sums = [line for line in sums if line.endswith("f32>")]
    # Attention's own sums, which cuDNN replaces, are the only narrow ones.
    assert len(wide_sums) > 50
    assert [line for line in sums if line not in wide_sums and "x2x5x" not in line] == []


@pytest.mark.parametrize(
    ("capability", "channels", "dtype", "fused"),
    [
        (9.0, 64, "bfloat16", True),
        (9.0, 64, "float32", False),
        (9.0, 12, "bfloat16", False),
        (8.0, 256, "bfloat16", False),
        (7.5, 64, "bfloat16", False),
        (None, 64, "bfloat16", False),
    ],
)
def test_attention_goes_to_cudnn_only_where_it_can(monkeypatch, capability, channels, dtype, fused):
    client = SimpleNamespace(platform_version="cuda 13000" if capability else "rocm 70000")
    card = SimpleNamespace(client=client, compute_capability=str(capability or "gfx942"))
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(attention, "attend_fused", lambda *_: None)
    assert (ops.attend(*[jnp.ones((1, 3, 1, channels), dtype)] * 3) is None) == fused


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


@pytest.mark.parametrize(
    ("size", "stride", "groups", "dilation"),
    [
        (2, 1, 1, 1),
        (4, 1, 1, 1),
        (4, 4, 1, 1),
        (2, 2, 2, 1),
        (3, 1, 2, 2),
        (5, 2, 4, 1),
        (3, 1, 4, 3),
    ],
)
def test_conv_equals_flaxs_for_any_kernel(size, stride, groups, dilation):
    x, layer = noise(1, 9, 12, 4), Conv(4, size, stride, groups=groups, dilation=dilation)
    variables = random_variables(jax.eval_shape(layer.init, jax.random.key(0), x))
    padding = size // 2 * dilation if size % 2 else "SAME"
    reference = nn.Conv(4, (size, size), stride, padding, 1, dilation, groups)
    filters, bias = variables["params"]["filters"], variables["params"]["bias"]
    expected = reference.apply({"params": {"kernel": filters, "bias": bias}}, x)
    assert expected.shape == (1, -(-9 // stride), 12 // stride, 4)
    for form in (variables, fold(variables, platform="cpu"), fold(variables, platform="gpu")):
        np.testing.assert_allclose(layer.apply(form, x), expected, atol=1e-5)


def test_normalize_sets_the_type_that_a_network_computes_in():
    result = ops.normalize(
        np.uint8([10, 20, 250]), mean=(2, 4, 50), std=(4, 8, 100), dtype="bfloat16"
    )
    assert (result.dtype, result.tolist()) == (jnp.bfloat16, [2, 2, 2])


def test_another_size_keeps_the_stored_positions():
    model = load_config("default").model
    shapes = [variable_shapes(build_network(x), x) for x in (model, model.resized(250))]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("width", [128, 256])
def test_a_folded_wide_convolution_uses_its_spectrum_and_gives_the_same(width):
    layer, x = ConvBN(width), noise(1, 22, 23, width)
    variables = random_variables(jax.eval_shape(layer.init, jax.random.key(0), x))
    folded = fold(variables, platform="cpu")
    assert "winograd" in str(jax.make_jaxpr(layer.apply)(folded, x))
    np.testing.assert_allclose(layer.apply(folded, x), layer.apply(variables, x), atol=2e-4)


@pytest.mark.parametrize(
    ("shape", "outputs", "size", "stride", "dilation", "is_reshaped"),
    [
        ((2, 8, 6, 3), 4, 7, 2, 1, True),
        ((2, 8, 6, 3), 4, 3, 2, 1, True),
        ((2, 5, 6, 8), 1, 3, 1, 1, True),
        ((2, 8, 7, 3), 4, 7, 2, 1, False),
        ((1, 8, 6, 4), 4, 7, 1, 1, False),
        ((2, 6, 6, 8), 1, 3, 2, 1, False),
        ((2, 5, 6, 8), 1, 3, 1, 2, False),
    ],
)
def test_the_gpus_choice_of_kernel_changes_no_result(
    monkeypatch, shape, outputs, size, stride, dilation, is_reshaped
):
    monkeypatch.setattr("gcpa_jax.ops.convolution.trains_on_gpu", lambda: True)
    # Small whole numbers, whose sums bfloat16 holds exactly.
    random, steps = np.random.default_rng(0), {"stride": stride, "dilation": dilation}
    x = jnp.asarray(random.integers(-1, 2, shape), jnp.bfloat16)
    filters = np.float32(random.integers(-1, 2, (size, size, shape[3], outputs)))
    folded = jnp.asarray(filters.transpose(3, 0, 1, 2), jnp.bfloat16)

    def both_ways(convolve):
        output, backward = jax.vjp(lambda *inputs: convolve(*inputs, **steps), x, filters)
        return output, backward(jnp.sign(output))

    fast, plain = (
        jax.jit(both_ways, static_argnums=0)(x) for x in (ops.convolve_for_training, ops.convolve)
    )
    jax.tree.map(np.testing.assert_array_equal, fast, plain)
    inferred = jax.jit(lambda: ops.convolve_on_gpu(x, folded, **steps))()
    np.testing.assert_array_equal(inferred, plain[0])
    assert bool(kernel_for(x, folded.shape, **steps)) == is_reshaped
