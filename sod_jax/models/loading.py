"""What a MODEL argument means. Each kind imports only what it needs, for a quick start."""

import logging
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from sod_jax.errors import SodError
from sod_jax.models.hub import download_model
from sod_jax.models.predictor import Predictor
from sod_jax.models.training_free import HPCA_CONFIGS, center_predictor, hpca_predictor

if TYPE_CHECKING:
    from flax.linen import Module

    from sod_jax.models.weights import Weights

logger = logging.getLogger(__name__)

BUNDLED = Path(__file__).parent.parent / "weights" / "default.safetensors"


def load(
    model: str | PathLike[str] = "default",
    *,
    network: "Module | None" = None,
    precision: str = "auto",
) -> Predictor:
    """Load a model for prediction.

    Args:
        model: "default", "hpca", "hpca-refined", "center", a run folder, RUN/best, a weights
            file, a state dict of the authors' network, or "hf://OWNER/REPO".
        network: the Flax module that a variant was trained with.
        precision: "float32", "bfloat16", or "auto" for bfloat16 on accelerators only.
    """
    if model == "center":
        return center_predictor()
    if isinstance(model, str) and model in HPCA_CONFIGS:
        return hpca_predictor(model, HPCA_CONFIGS[model])
    from sod_jax.models.network import network_predictor

    return network_predictor(str(model), *load_network(model, network), precision)


def load_network(
    model: str | PathLike[str], network: "Module | None" = None
) -> tuple["Module", "Weights"]:
    """A network, and weights that are checked to fit it."""
    from sod_jax.models.network import build_network, variable_shapes, variant_label
    from sod_jax.models.weights import check_tensors

    weights = load_weights(model)
    # The tests check the bundled file, which saves every first prediction half a second.
    known_to_fit = model == "default" and network is None
    if network is None:
        if weights.variant:
            raise SodError(
                f"{model} was trained with the variant {weights.variant}; "
                "pass that object in Python, as in sod_jax.load(model, network=...)"
            )
        network = build_network(weights.model)
    elif weights.variant not in (None, variant_label(network)):
        logger.warning(
            "%s was trained with %s, not %s", model, weights.variant, variant_label(network)
        )
    if not known_to_fit:
        check_tensors(weights.variables, variable_shapes(network, weights.model), model)
    return network, weights


def load_weights(model: str | PathLike[str]) -> "Weights":
    """The unfolded weights of any trained model."""
    from sod_jax.models.state_dicts import read_authors_weights
    from sod_jax.models.weights import is_weights_file, read_weights

    if model == "center" or model in HPCA_CONFIGS:
        raise SodError(f"{model} is training-free, so it has no weights")
    if model == "default":
        path = BUNDLED
    elif isinstance(model, str) and model.startswith("hf://"):
        path = download_model(model)
    else:
        path = Path(model).expanduser()
    if path.is_dir():
        from sod_jax.models.checkpoints import read_run_weights

        return read_run_weights(path)
    if path.is_file():
        return read_weights(path) if is_weights_file(path) else read_authors_weights(path)
    if path.name == "best" and path.parent.is_dir():
        raise SodError(f"{path.parent} has validated nothing, so it has no best weights")
    raise SodError(
        f"model {model} is not a file, a run folder, or one of: default, hpca, hpca-refined, center"
    )
