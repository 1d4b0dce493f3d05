"""What a MODEL argument means. Each kind imports only what it needs, for a quick start."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sod_jax.errors import SodError
from sod_jax.models.emptiness import EmptyCheck
from sod_jax.models.hub import download_model
from sod_jax.models.inference import Inference
from sod_jax.models.predictor import Predictor
from sod_jax.models.refiners import checked_refiner
from sod_jax.models.training_free import (
    HPCA_CONFIGS,
    TRAINING_FREE,
    center_predictor,
    hpca_predictor,
)

if TYPE_CHECKING:
    from flax.linen import Module

    from sod_jax.models.weights import Weights

logger = logging.getLogger(__name__)

Location = str | PathLike[str]

BUNDLED = Path(__file__).parent.parent / "weights" / "default.safetensors"
BUNDLED_CHECK = BUNDLED.with_name("empty-check.json")


class WrongVariant(SodError):
    """None of the networks that were given is the one that a model was trained with."""


def load(
    model: Location = "default",
    *,
    quality: str | None = None,
    size: int | None = None,
    flip: bool = False,
    precision: str = "auto",
    empty_check: bool = True,
    refiner: Location | None = None,
    variant: Location | Sequence[Location] | None = None,
    network: Any = None,
) -> Predictor:
    """Load a model for prediction.

    Args:
        model: "default", "hpca", "hpca-refined", "center", a run folder, RUN/best, a weights
            file, a state dict of the authors' network, or "hf://OWNER/REPO".
        quality: "fast", "plain", "fine" or "best". By default `cutout` is fine, and `predict`
            is plain.
        size: the side that a network sees photos at, in place of its own.
        flip: also run on the mirrored photo, and average.
        precision: "float32", "bfloat16", or "auto" for bfloat16 on accelerators only.
        empty_check: at the fine qualities, let the bundled model give nothing for an empty scene.
        refiner: a run folder or a weights file of your own edge refiner. With one, the quality
            is fine by default.
        variant: the file that a variant was trained with. Of several, the one that fits is used,
            and a model that needs none runs none.
        network: in place of a file, the Flax module, or the function that makes it.
    """
    predictor = _load(model, Inference(size, flip, precision), variant, network)
    predictor.empty_check = empty_check
    if refiner is not None:
        predictor.own_refiner = checked_refiner(load_weights(refiner), refiner)
        quality = quality or "fine"
        if not predictor.at(quality).inference.edges:
            logger.warning("the quality %s uses no refiner; fine and best do", quality)
    return predictor.at(quality)


def _load(model: Location, inference: Inference, variant: Any, network: Any) -> Predictor:
    name = str(model)
    if model in TRAINING_FREE:
        if inference.size:
            logger.warning("%s works at its own size; the size option is for networks", model)
        if name == "center":
            return center_predictor()
        return hpca_predictor(name, HPCA_CONFIGS[name], flip=inference.flip)
    from sod_jax.models.network import network_predictor

    module, weights = load_network(model, variant, network)
    check = weights.empty_check if network is None else None
    predictor = network_predictor(name, module, weights, inference, check)
    if network is not None:  # a variant's file has globals of its own, which nothing changes
        from sod_jax.models.variants import watch_code

        predictor.stages = predictor.stages._replace(check_code=watch_code(module, weights, name))
    return predictor


def load_network(
    model: Location, variant: Location | Sequence[Location] | None = None, network: Any = None
) -> tuple["Module", "Weights"]:
    """A network, and weights that are checked to belong to it."""
    return check_network(model, load_weights(model), variant, network)


def check_network(
    model: Location, weights: "Weights", variant: Any, network: Any
) -> tuple["Module", "Weights"]:
    """`load_network`, for weights that are already read."""
    from sod_jax.models.network import build_network, variable_shapes
    from sod_jax.models.variants import Variant, gather_variant
    from sod_jax.models.weights import check_tensors

    if weights.model.task == "edges":
        raise SodError(f"{model} is an edge refiner, which finds no subject; give it as --refiner")
    if network is None and not weights.variant:
        stock = build_network(weights.model)
        # The tests check the bundled file, which saves every first prediction half a second.
        if model != "default":
            check_tensors(weights.variables, variable_shapes(stock, weights.model), model)
        return stock, weights

    files = [variant] if isinstance(variant, str | PathLike) else variant or ()
    given = [gather_variant(x) for x in files] if network is None else [Variant(network)]
    candidates = [x for x in given if x.network is not None]
    fitting, problems = [], []
    for candidate in candidates:
        try:
            fitting.append(_require_fit(candidate.build(weights.model), weights, model))
        except SodError as error:
            problems.append(f"with {candidate.file}, {error}" if candidate.file else str(error))
    if not fitting:
        raise WrongVariant("; ".join(problems) or needs_variant(model, weights))
    if len(fitting) > 1 and not weights.signature:
        raise SodError(f"{model} fits several of the variants; give it only its own")
    return fitting[0]


def needs_variant(model: Location, weights: "Weights") -> str:
    """What to tell a user who named a variant's weights without its code."""
    file = weights.provenance.get("variant_file", "FILE.py")
    return (
        f"{model} was trained with the variant {weights.variant}; add --variant {file}, "
        "or in Python variant= or network="
    )


def _require_fit(
    network: "Module", weights: "Weights", model: Location
) -> tuple["Module", "Weights"]:
    from sod_jax.models import variants
    from sod_jax.models.network import build_network, variable_shapes
    from sod_jax.models.weights import check_tensors, nested_as

    shapes = variable_shapes(network, weights.model)
    weights = replace(weights, variables=nested_as(weights.variables, shapes))
    check_tensors(weights.variables, shapes, model)
    signature = weights.signature
    if not weights.variant:
        signature = variants.signature_of(build_network(weights.model), weights)
    label = variants.variant_label(network)
    # Files of version 0.1 have only their label to go by.
    if not (
        variants.computes_the_same(network, weights, signature)
        if signature
        else label == weights.variant
    ):
        raise SodError(
            f"{model} was trained with {weights.variant or 'the stock network'}, and this {label} "
            "computes something else; give the code and the settings that it was trained with"
        )
    return network, weights


def load_weights(model: Location) -> "Weights":
    """The unfolded weights of any trained model."""
    weights = _read_weights(model)
    if step := unfinished_at(weights.provenance):
        logger.warning("%s is unfinished: it is at %s", model, step)
    return weights


def unfinished_at(provenance: dict[str, Any]) -> str | None:
    """Such as "step 90 of 120", for the latest weights of a run that has steps to go."""
    step, steps = (provenance.get(key) for key in ("step", "steps"))
    is_unfinished = provenance.get("weights") == "latest" and step and steps and step < steps
    return f"step {step} of {steps}" if is_unfinished else None


def trained_on(provenance: dict[str, Any]) -> str:
    """The names of all sets that the weights have trained on, joined by " + "."""
    return " + ".join(filter(None, (provenance.get("earlier_data"), provenance.get("data"))))


def _read_weights(model: Location) -> "Weights":
    from sod_jax.models.state_dicts import read_authors_weights
    from sod_jax.models.weights import is_weights_file, read_weights

    if model in TRAINING_FREE:
        raise SodError(f"{model} is training-free, so it has no weights")
    if model == "default":
        check = EmptyCheck.from_description(json.loads(BUNDLED_CHECK.read_bytes()))
        return replace(read_weights(BUNDLED), empty_check=check)
    if isinstance(model, str) and model.startswith("hf://"):
        path = download_model(model)
    else:
        path = Path(model).expanduser()
    if path.is_dir():
        from sod_jax.models.checkpoints import read_run_weights

        return read_run_weights(path)
    if path.is_file() and path.suffix.lower() == ".onnx":
        raise SodError(f"{path} is for ONNX Runtime; to use a model here, export a .safetensors")
    if path.is_file():
        return read_weights(path) if is_weights_file(path) else read_authors_weights(path)
    if path.name == "best" and path.parent.is_dir():
        raise SodError(f"{path.parent} has validated nothing, so it has no best weights")
    raise SodError(
        f"model {model} is not a file, a run folder, or one of: default, hpca, hpca-refined, center"
    )


def files_of(*models: Location | None) -> Iterator[Path]:
    """The local files that models are read from, which no output may replace."""
    for model in filter(None, models):
        path = BUNDLED if model == "default" else Path(model).expanduser()
        for part in ("checkpoints", "best") if (path / "checkpoints").is_dir() else ("",):
            yield from (path / part).rglob("*") if model not in TRAINING_FREE else ()
        yield path
