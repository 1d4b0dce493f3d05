"""Each fast path beside a plain function, for the CPU's tests and the card's."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gcpa_jax import ConvBN, ops
from gcpa_jax.blocks import interweave
from gcpa_jax.layers import Dense
from gcpa_jax.ops.attention import attend_fused
from gcpa_jax.ops.gpu_kernels import by_taps, in_blocks


def convolve(x, filters, stride=1):
    padding = [(len(filters) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, filters, (stride, stride), padding, None, None, layout, x.shape[3] // filters.shape[2]
    )


def conv_bn(x, filters, scale, bias, stride=1, relu=True):
    features = len(bias)
    variables = {
        "params": {"filters": filters, "scale": scale, "bias": bias},
        "batch_stats": {"mean": jnp.zeros(features), "var": jnp.zeros(features)},
    }
    layer = ConvBN(features, len(filters), stride, relu)
    y, updates = layer.apply(variables, x + 1, mutable=["batch_stats"])
    return y + lax.stop_gradient(sum(updates["batch_stats"].values()))


def plain_conv_bn(x, filters, scale, bias, stride=1, relu=True):
    y = convolve(x + 1, filters, stride)
    rows = y.reshape(-1, len(bias))
    y = (y - rows.mean(0)) / jnp.sqrt(rows.var(0) + 1e-5) * scale + bias
    running = 0.1 * (rows.mean(0) + rows.var(0, ddof=1))
    return (nn.relu(y) if relu else y) + lax.stop_gradient(running)


def resize(x, height, width):
    return jax.image.resize(x, (len(x), height, width, x.shape[3]), "bilinear")


def as_folded(function):
    return lambda x, filters: function(x, filters.transpose(3, 0, 1, 2).astype(x.dtype))


def on_each_third(attend):
    return lambda x: attend(*jnp.split(x, 3, -1))


# name: the fast function, the plain one, and the shapes of the input and of any weights.
FAST_PATHS = {
    "stored ReLU": (ops.stored_relu, nn.relu, [(2, 5, 7, 8)]),
    "attention": (
        on_each_third(ops.attend),
        on_each_third(jax.nn.dot_product_attention),
        [(2, 37, 3, 3 * 64)],
    ),
    "attention with a head that cuDNN lacks": (
        on_each_third(ops.attend),
        on_each_third(jax.nn.dot_product_attention),
        [(2, 7, 3, 3 * 12)],
    ),
    "padded attention": (
        on_each_third(partial(attend_fused, "xla")),
        on_each_third(jax.nn.dot_product_attention),
        [(2, 7, 3, 3 * 8)],
    ),
    "attention to fewer keys": (
        lambda x: ops.attend(x, x[:, :9], x[:, 9:18]),
        lambda x: jax.nn.dot_product_attention(x, x[:, :9], x[:, 9:18]),
        [(2, 35, 2, 64)],
    ),
    **{
        f"depthwise convolution, stride {stride}": (
            partial(ops.convolve_for_training, stride=stride),
            partial(convolve, stride=stride),
            [(2, 9, 8, 16), (5, 5, 1, 16)],
        )
        for stride in (1, 2)
    },
    **{
        f"{size}x{size} convolution in training, stride {stride}": (
            partial(ops.convolve_for_training, stride=stride),
            partial(convolve, stride=stride),
            [(4, 18, 15, 128), (size, size, 128, 136)],
        )
        for size, stride in ((3, 1), (1, 1), (1, 2))
    },
    "convolution": (ops.convolve, convolve, [(2, 9, 8, 16), (3, 3, 16, 8)]),
    "cuDNN's filter layout": (
        as_folded(ops.convolve_on_gpu),
        convolve,
        [(2, 9, 8, 16), (3, 3, 16, 8)],
    ),
    "a stem in blocks": (
        as_folded(in_blocks),
        partial(convolve, stride=2),
        [(2, 12, 10, 3), (7, 7, 3, 8)],
    ),
    "a small stem in blocks": (
        as_folded(in_blocks),
        partial(convolve, stride=2),
        [(2, 12, 10, 3), (3, 3, 3, 8)],
    ),
    "a head by taps": (as_folded(by_taps), convolve, [(2, 9, 8, 16), (3, 3, 16, 1)]),
    "batch norm": (conv_bn, plain_conv_bn, [(2, 9, 8, 16), (3, 3, 16, 8), (8,), (8,)]),
    "batch norm from the input's covariance": (
        partial(conv_bn, stride=2, relu=False),
        partial(plain_conv_bn, stride=2, relu=False),
        [(4, 35, 32, 8), (1, 1, 8, 32), (32,), (32,)],
    ),
    "dense and GELU": (
        lambda x, kernel, bias: ops.gelu(
            Dense(32).apply({"params": {"kernel": kernel, "bias": bias}}, x)
        ),
        lambda x, kernel, bias: jax.nn.gelu(x @ kernel + bias, approximate=False),
        [(2, 24, 16), (16, 32), (32,)],
    ),
    "max pooling, with ties": (
        lambda x: ops.max_pool(jnp.abs(x) + lax.stop_gradient(jnp.ceil(jnp.abs(x)) - jnp.abs(x))),
        lambda x: nn.max_pool(
            jnp.abs(x) + lax.stop_gradient(jnp.ceil(jnp.abs(x)) - jnp.abs(x)),
            (3, 3),
            (2, 2),
            ((1, 1), (1, 1)),
        ),
        [(2, 9, 8, 8)],
    ),
    "interweaving": (
        lambda x: interweave([(x, x[:, :4, :6]), (x, x[:, :1, :3])]),
        lambda x: nn.relu(
            jnp.concatenate([x * resize(x[:, :4, :6], 8, 12), x * resize(x[:, :1, :3], 8, 12)], -1)
        ),
        [(2, 8, 12, 8)],
    ),
}


def largest_error(name, dtype):
    """The largest relative error of the output, with and without gradients, and each gradient.

    The fast path runs in `dtype`, as inside the train step, and the plain one in float32.
    """
    fast, plain, shapes = FAST_PATHS[name]
    random = np.random.default_rng(0)
    spreads = [1, *(np.prod(shape[:-1]) ** -0.5 for shape in shapes[1:])]
    inputs = [
        random.normal(0, spread, shape).astype(jnp.bfloat16).astype(np.float32)
        for shape, spread in zip(shapes, spreads, strict=True)
    ]

    def results(function, dtype):
        def apply(x, *weights):
            return function(x.astype(dtype), *weights).astype(jnp.float32)

        def with_gradients(*inputs):
            with ops.true_precision(dtype):
                output, backward = jax.vjp(apply, *inputs)
                cotangent = np.random.default_rng(1).normal(size=output.shape).astype(np.float32)
                return apply(*inputs), output, *backward(cotangent)

        return jax.jit(jax.vmap(with_gradients, None, axis_name=ops.REPLICAS, axis_size=1))(*inputs)

    pairs = zip(results(fast, dtype), results(plain, jnp.float32), strict=True)
    return np.max([np.linalg.norm(ours - right) / np.linalg.norm(right) for ours, right in pairs])
