"""Salient object detection: `sod_jax.load("default").predict("cat.jpg")`.

Names are imported on first use, so importing the package is instant and changes nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sod_jax.version import __version__ as __version__

if TYPE_CHECKING:
    from sod_jax import metrics as metrics
    from sod_jax.config import Config as Config
    from sod_jax.config import load_config as load_config
    from sod_jax.errors import SodError as SodError
    from sod_jax.evaluation.comparison import evaluate as evaluate
    from sod_jax.evaluation.results import Result as Result
    from sod_jax.models.config import ModelConfig as ModelConfig
    from sod_jax.models.exporting import export as export
    from sod_jax.models.inspection import look_inside as look_inside
    from sod_jax.models.loading import load as load
    from sod_jax.models.network import build_network as build_network
    from sod_jax.models.predictor import Predictor as Predictor
    from sod_jax.runtime import configure as configure
    from sod_jax.training.run import train as train

_HOMES = {
    "Config": "config",
    "ModelConfig": "models.config",
    "Predictor": "models.predictor",
    "Result": "evaluation.results",
    "SodError": "errors",
    "build_network": "models.network",
    "configure": "runtime",
    "evaluate": "evaluation.comparison",
    "export": "models.exporting",
    "load": "models.loading",
    "load_config": "config",
    "look_inside": "models.inspection",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("sod_jax.metrics")
    if name in _HOMES:
        return getattr(import_module(f"sod_jax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'sod_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, "__version__", "metrics"]
