"""Scaled dot-product attention on (N, tokens, heads, channels)."""

from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from gcpa_jax.ops import devices

Implementation = Literal["cudnn", "xla"]


def attend(query: Array, key: Array, value: Array) -> Array:
    """softmax(Q Kᵀ / √channels) V, as one cuDNN kernel where cuDNN has one."""
    if _suits_cudnn(query):
        return attend_fused("cudnn", query, key, value)
    query, key, value = (x.transpose(0, 2, 1, 3) for x in (query, key, value))
    scores = ((query * query.shape[-1] ** -0.5) @ key.swapaxes(2, 3)).astype(jnp.float32)
    weights = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
    # Dividing the small output saves a pass over the tokens x tokens weights.
    output = (weights.astype(value.dtype) @ value) / weights.sum(-1, keepdims=True)
    return output.astype(value.dtype).transpose(0, 2, 1, 3)


def _suits_cudnn(query: Array) -> bool:
    channels = query.shape[-1]
    if query.dtype != jnp.bfloat16 or channels % 8 or channels > 128:
        return False
    return (devices.cuda_capability() or 0) >= 8


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def attend_fused(implementation: Implementation, query: Array, key: Array, value: Array) -> Array:
    """JAX's attention. cuDNN's gradient needs an even length, so only training pads."""
    return jax.nn.dot_product_attention(query, key, value, implementation=implementation)


def _attend_padded(implementation: Implementation, query: Array, key: Array, value: Array) -> Array:
    padded = [
        jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0))) for x in (query, key, value)
    ]
    return jax.nn.dot_product_attention(
        *padded,
        query_seq_lengths=jnp.full(len(query), padded[0].shape[1], jnp.int32),
        key_value_seq_lengths=jnp.full(len(query), key.shape[1], jnp.int32),
        implementation=implementation,
    )[:, : query.shape[1]]


def _forward(implementation: Implementation, *inputs: Array) -> tuple[Array, Any]:
    return jax.vjp(partial(_attend_padded, implementation), *inputs)


attend_fused.defvjp(_forward, lambda _, backward, cotangent: backward(cotangent))
