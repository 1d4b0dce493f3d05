"""What a run says about itself: in its folder, in its weights, and to the user."""

import logging
from pathlib import Path

import jax

from sod_jax.config import Config, dump_config
from sod_jax.models.second_look import is_harmed
from sod_jax.models.variants import Variant, variant_label
from sod_jax.models.weights import Weights
from sod_jax.outputs.stamps import digest, digest_file, holds_scores, write_json
from sod_jax.outputs.writing import write_bytes
from sod_jax.settings import PATHS
from sod_jax.training.cluster import is_leader
from sod_jax.training.feeding import TrainingData
from sod_jax.training.folder import FINAL_RESULTS, VARIANT_COPY
from sod_jax.training.logs import format_scores
from sod_jax.training.starting import StartingPoint
from sod_jax.version import __version__

logger = logging.getLogger(__name__)


def resolve_config(config: Config, start: StartingPoint, variant: Variant) -> Config:
    """The config with the model that it came to, and with what a variant replaces in it."""
    replaced = [
        f"network {variant_label(start.network)}" if part == "network" else part
        for part in variant.parts
    ]
    note = f"{variant.file.name if variant.file else 'from Python'}: {', '.join(replaced)}"
    return config.model_copy(update={"model": start.model, "variant": note if replaced else None})


def weights_template(
    config: Config, start: StartingPoint, variant: Variant, data: TrainingData, initial_weights: str
) -> Weights:
    """The run's weights without their variables. They travel, so they hold names and no paths."""
    sources = {**start.origin, "teacher": config.teacher, "unlabelled": config.unlabelled}
    recipe = config.model_dump(mode="json", exclude={**PATHS, "model": True})
    if own_loss := variant.loss or variant.objective:
        recipe["loss"] = getattr(own_loss, "__name__", "custom")
    provenance = {
        "trained_by": f"sod-jax {__version__}",
        "config": config.name,
        "data": data.dataset.name,
        **({"earlier_data": start.earlier_data} if start.earlier_data else {}),
        "training_pairs": len(data.examples),
        "validation_pairs": len(data.validation or ()),
        "validation_data": data.validation and data.validation.name,
        "weights": "latest",
        "steps": data.steps(config),
        **{key: _without_folders(x) for key, x in sources.items() if x or key in start.origin},
        **({"variant_file": variant.file.name} if variant.file else {}),
        "recipe": recipe,
        "inputs_digest": digest(
            data.digests,
            initial_weights,
            variant.file and digest_file(variant.file),
            *map(digest_file, variant.neighbours),
        ),
    }
    label = None if variant.network is None else variant_label(start.network)
    return Weights(start.model, {}, label, provenance)


def announce(
    run: Path, config: Config, start: StartingPoint, variant: Variant, data: TrainingData, done: int
) -> None:
    """Write the config and the copy of the variant, and say what is about to happen."""
    write_bytes(run / "config.yaml", dump_config(config).encode())
    copy = run / VARIANT_COPY
    if variant.file and not (copy.exists() and copy.samefile(variant.file)):
        write_bytes(copy, variant.file.read_bytes())
    logger.info(
        "%s %s: %d steps on %d pairs, validating on %d, on %d %s device(s), from %s",
        f"resuming from step {done} of" if done else "starting",
        *(run, data.steps(config), len(data.examples), len(data.validation or ())),
        *(jax.device_count(), jax.default_backend()),
        next(iter(start.origin.values())) or "random weights",
    )
    if config.variant:
        logger.info("the variant's parts, %s", config.variant)
    for note in [] if done else start.notes:
        logger.warning("%s", note)


def conclude(run: Path, weights: Weights, status: str) -> None:
    """Write `results.json`, and say how the run ended."""
    if is_leader():
        path = run / FINAL_RESULTS
        if holds_scores(path):
            logger.warning("%s is kept, since it holds the scores of an evaluation", path)
        else:
            write_json(path, {**weights.provenance, "weights": "final"})
        scores = weights.provenance.get("validation")
        logger.info(
            "%s %s%s", run, status, f"; validation: {format_scores(scores)}" if scores else ""
        )
        if is_harmed(weights.provenance):
            logger.info("its cut-outs will take no second look, since that validated worse")


def _without_folders(source: str | None) -> str | None:
    return Path(source).name if source and Path(source).expanduser().exists() else source
