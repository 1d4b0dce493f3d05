"""The project's accelerator programs, lowered for an H100 that need not be there.

Importing this module changes how JAX sees its devices, so it gets a process of its own.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"  # the CUDA plugin then registers without looking for a driver
# Choosing among kernels by timing them needs a card.
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import hpca_jax
import sod_jax
from gcpa_jax.folding import fold
from gcpa_jax.ops import REPLICAS, devices
from gcpa_jax.step import Examples, TrainState, make_train_step
from sod_jax.matting.colours import foreground
from sod_jax.matting.motion import find_motion
from sod_jax.matting.refiner import refine_tiles
from sod_jax.metrics import image_scores, tally
from sod_jax.models.network import Logits, LogitsAndClues
from sod_jax.models.variants import Variant
from sod_jax.runtime import compute_dtype
from sod_jax.training.recipes import build_recipe, step_options
from sod_jax.training.starting import StartingPoint, find_start

_H100 = (Path(__file__).parent / "h100.txtpb").read_text()
_CARDS = topologies.get_topology_desc(
    platform="cuda", target_config=_H100, topology="1x1x1"
).devices
jax.default_backend = lambda: "gpu"
devices.cuda_capability = lambda: 9.0


def _on_card(tree: Any, *axes: str) -> Any:
    sharding = NamedSharding(Mesh(np.array(_CARDS), (REPLICAS,)), PartitionSpec(*axes))
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree)


def _pixels(*shape: int) -> Any:
    return jax.ShapeDtypeStruct(shape, np.uint8)


def _start(name: str, *overrides: str) -> tuple[Any, StartingPoint]:
    config = sod_jax.load_config(name, ["pretrained=null", *overrides])
    return config, find_start(config, Variant())


def _inference(name: str, kind: type[Logits] = Logits) -> Any:
    _, start = _start(name)
    variables = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), start.shapes)
    folded = fold(variables, platform="gpu", dtype=compute_dtype())
    forward = jax.jit(kind(start.network, start.model, compute_dtype()))
    return forward.lower(*_on_card((folded, _pixels(32, start.model.size, start.model.size, 3))))


def _training(name: str, *overrides: str) -> Any:
    config, start = _start(name, *overrides)
    recipe, side = build_recipe(config, start, Variant(), 1000), start.model.size
    options = step_options(config, start.model)
    step: Any = make_train_step(recipe, options, _CARDS)
    moments = jax.eval_shape(recipe.optimizer.init, start.shapes["params"])
    state = TrainState(
        np.int32(0), start.shapes, moments, start.shapes if config.optimizer.ema else None
    )
    examples = Examples(
        _pixels(1, config.accumulate, config.batch_size, side, side, 4 + len(options.targets))
    )
    return step.lower(_on_card(state), _on_card(examples, REPLICAS))


def _refiner() -> Any:
    _, start = _start("refiner")
    folded = fold(jax.tree.map(lambda x: np.ones(x.shape, x.dtype), start.shapes), platform="gpu")
    refine = jax.jit(partial(refine_tiles, start.network))
    return refine.lower(*_on_card((folded, _pixels(64, 128, 128, 4))))


def _on_pixels(function: Any, *shapes: tuple[int, ...]) -> Any:
    return function.lower(*_on_card([_pixels(*shape) for shape in shapes]))


def _hpca() -> Any:
    return hpca_jax.saliency.lower(_on_card(_pixels(128, 96, 96, 3)), hpca_jax.PAPER)


def _scorer() -> Any:
    maps, shapes = _pixels(64, 304, 400), np.zeros((64, 2), np.int32)
    score = jax.jit(jax.vmap(lambda *arrays: image_scores(tally(*arrays))))
    return score.lower(*_on_card((maps, np.zeros(maps.shape, bool), shapes)))


PROGRAMS: dict[str, Callable[[], Any]] = {
    "default-inference": partial(_inference, "default", LogitsAndClues),
    "paper-inference": partial(_inference, "paper"),
    "paper-step": partial(_training, "paper"),
    "default-step": partial(_training, "default"),
    "default-step-recomputed": partial(_training, "default", "recompute=true"),
    "default-step-all-settings": partial(
        _training,
        "default",
        "accumulate=2",
        "optimizer.ema=0.999",
        "rotation=10",
        "loss=weighted_bce_iou",
    ),
    "mobile-step": partial(_training, "mobile"),
    **{
        f"{name}-step": partial(_training, "fast", f"model.backbone={name}")
        for name in ("convnext-tiny", "swin-tiny", "pvtv2-b2")
    },
    "refiner": _refiner,
    "refiner-step": partial(_training, "refiner"),
    "foreground-colours": partial(_on_pixels, foreground, (64, 128, 128, 4)),
    "motion": partial(_on_pixels, find_motion, (128, 128, 3), (128, 128, 3)),
    "hpca": _hpca,
    "scorer": _scorer,
}
