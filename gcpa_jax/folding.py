"""Rewrite trained variables for inference. The same network definition runs both forms."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from gcpa_jax.ops.batch_norm import EPSILON
from gcpa_jax.ops.winograd import to_spectrum


def fold(
    variables: Mapping[str, Any],
    *,
    platform: str | None = None,
    dtype: DTypeLike = np.float32,
    place: Callable[[Any], Any] = lambda layer: layer,
) -> dict[str, Any]:
    """Merge each `ConvBN`'s statistics into its filters and bias, and cast both to `dtype`.

    For the `platform` "cpu" or "gpu", filters are also laid out for its fastest convolution.
    Flax's own layers keep their variables, so a network may mix them in. `place` is given each
    convolution as soon as it is folded.
    """

    def visit(params: Mapping[str, Any], statistics: Mapping[str, Any]) -> tuple[Any, Any]:
        convolution = {}
        if not isinstance(params.get("filters", {}), Mapping):
            convolution = place(_fold_convolution(params, statistics, platform, dtype))
            # A subclass may have further variables.
            params = {k: v for k, v in params.items() if k not in ("filters", "bias", "scale")}
            statistics = {k: v for k, v in statistics.items() if k not in ("mean", "var")}
        folded, unfolded = {**params, **convolution}, dict(statistics)
        for name, child in params.items():
            if isinstance(child, Mapping):
                folded[name], unfolded[name] = visit(child, statistics.get(name, {}))
            elif name == "kernel" or (name == "bias" and "kernel" in params):
                folded[name] = np.asarray(child, dtype)
        return folded, unfolded

    params, statistics = visit(variables["params"], variables.get("batch_stats", {}))
    return {**variables, "params": params, "batch_stats": statistics}


def fold_onto_device(variables: Mapping[str, Any], dtype: DTypeLike = np.float32) -> Any:
    """`fold` for the default device, and onto it. The host never holds a copy of all filters."""
    folded = fold(variables, platform=jax.default_backend(), dtype=dtype, place=jax.device_put)
    return jax.device_put(folded)


def _fold_convolution(
    params: Mapping[str, Any], statistics: Mapping[str, Any], platform: str | None, dtype: DTypeLike
) -> dict[str, Any]:
    filters, bias = np.asarray(params["filters"]), np.asarray(params["bias"])
    if "scale" in params:
        gain = np.asarray(params["scale"]) / np.sqrt(np.asarray(statistics["var"]) + EPSILON)
        filters, bias = filters * gain, bias - np.asarray(statistics["mean"]) * gain
    if platform == "gpu":
        filters = filters.transpose(3, 0, 1, 2)  # or cuDNN has them transposed on every call
    name = f"filters_{platform}" if platform in ("cpu", "gpu") else "filters"
    folded: dict[str, Any] = {
        name: np.ascontiguousarray(filters, dtype),
        "bias": np.asarray(bias, dtype),
    }
    if platform == "cpu" and dtype == np.float32 and _repays_a_spectrum(*filters.shape):
        # Narrow layers gain too little by rows to repay a slower first start.
        folded["spectrum"] = to_spectrum(folded[name], by_rows=min(filters.shape[2:]) >= 256)
    return folded


def _repays_a_spectrum(height: int, width: int, inputs: int, outputs: int) -> bool:
    """It is four times as large as its filters, and the widest layers see only small maps."""
    return height == width == 3 and min(inputs, outputs) >= 32 and inputs * outputs <= 768 * 256
