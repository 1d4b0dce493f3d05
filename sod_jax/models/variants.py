"""A user's own parts of a recipe, and telling whether weights belong to a given network."""

import importlib.util
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from sod_jax.errors import SodError, first_line
from sod_jax.matting.refiner import Refiner
from sod_jax.models.config import ModelConfig
from sod_jax.models.inference import Inference
from sod_jax.models.neighbours import importing_from
from sod_jax.models.network import build_network, network_predictor, variable_shapes
from sod_jax.models.weights import Weights
from sod_jax.outputs.stamps import digest
from sod_jax.programs import digest_program

PARTS = ("network", "loss", "objective", "augment", "optimizer")
_MISSPELLINGS = {"optimiser": "optimizer", "augmentation": "augment"}
_TOLERANCE = 5e-3  # of the largest logit; machines and JAX releases differ by under a tenth of it


@dataclass(frozen=True)
class Variant:
    """What replaces a config's own parts. docs/variants.md gives each one's contract."""

    network: nn.Module | Callable[[ModelConfig], nn.Module] | None = None
    loss: Callable[..., Any] | None = None
    objective: Callable[..., Any] | None = None
    augment: Callable[..., Any] | None = None
    optimizer: Any = None
    file: Path | None = None
    neighbours: tuple[Path, ...] = ()  # the files that it imports from beside it
    near_misses: tuple[str, ...] = ()  # the file's names that look like those of parts

    def __post_init__(self) -> None:
        if self.loss and self.objective:
            raise SodError("a variant has a loss or an objective, not both")

    @property
    def parts(self) -> list[str]:
        """The names of the parts that it replaces."""
        return [name for name in PARTS if getattr(self, name) is not None]

    def refuse_misspellings(self) -> None:
        """Refuse a name that was probably meant as a part, and that training would pass over."""
        for wrong in self.near_misses:
            if (right := _MISSPELLINGS[wrong]) not in self.parts:
                raise SodError(
                    f"variant {self.file} defines `{wrong}`; name it `{right}` to have it used, "
                    "or anything else to train without it"
                )

    def build(self, model: ModelConfig) -> nn.Module:
        """Its network, or else the config's."""
        if self.network is None:
            return Refiner() if model.task == "edges" else build_network(model)
        if nn.Module in getattr(self.network, "__mro__", ()):
            name = self.network.__name__
            raise SodError(f"a variant's network must be an instance, as {name}() is, not a class")
        network = self.network if isinstance(self.network, nn.Module) else self.network(model)
        if not isinstance(network, nn.Module):
            raise SodError(
                f"a variant's network must be a Flax module, not {type(network).__name__}"
            )
        return network.clone()  # a new object is traced anew, with the globals as they now are


def gather_variant(file: str | PathLike[str] | None, **parts: Any) -> Variant:
    """Run a variant file that the user named, if any. `parts` that are set replace its own."""
    given = {name: part for name, part in parts.items() if part is not None}
    return replace(_run_file(Path(file).expanduser()) if file else Variant(), **given)


def _run_file(path: Path) -> Variant:
    name = f"sod_variant_{digest(str(path.resolve()))}"
    specification = importlib.util.spec_from_file_location(name, path)
    if not (path.is_file() and specification and specification.loader):
        raise SodError(f"variant {path} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    try:
        with importing_from(path.resolve().parent) as neighbours:
            # From the source, since cached bytecode misses an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        lines = [
            x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == str(path)
        ]
        where = f"variant {path}" + (f", line {lines[-1]}" if lines else "")
        raise SodError(f"{where}: {type(error).__name__}: {first_line(error)}") from error
    found: dict[str, Any] = {part: getattr(module, part, None) for part in PARTS}
    parts = {name: part for name, part in found.items() if not isinstance(part, ModuleType)}
    near_misses = [
        x for x in _MISSPELLINGS if not isinstance(getattr(module, x, None), ModuleType | None)
    ]
    variant = Variant(
        **parts, file=path, neighbours=tuple(neighbours), near_misses=tuple(near_misses)
    )
    if not variant.parts:
        variant.refuse_misspellings()
        raise SodError(f"variant {path} defines none of: {', '.join(PARTS)}")
    return variant


def variant_label(network: nn.Module) -> str:
    """A name for a user's network that mentions their own parts: GCPANet(refinement=MyBlock)."""
    parts = []
    for field in fields(network):
        value = getattr(network, field.name)
        value = value.func if isinstance(value, partial) else value
        owner = type(value) if isinstance(value, nn.Module) else value
        if isinstance(owner, type | FunctionType) and not owner.__module__.startswith("gcpa_jax"):
            parts.append(f"{field.name}={owner.__name__}")
    return f"{type(network).__name__}({', '.join(parts)})"


def signature_of(network: nn.Module, weights: Weights) -> list[float]:
    """64 of the logits that the weights give in this network, on a fixed picture.

    Shapes and names miss a changed setting or line. What a network computes does not, and it
    stays the same when its code is only rearranged, or JAX is upgraded.
    """
    side = weights.model.size
    rows, columns = np.indices((side, side))[..., None] / side
    disc = np.hypot(rows - 0.45, columns - 0.55) < 0.27
    waves = np.sin(rows * (7, 19, 31) + columns * (23, 5, 13))
    picture = (np.where(disc, (200, 70, 60), (70, 120, 150)) + 40 * waves).astype(np.uint8)
    predictor = network_predictor("", network, weights, Inference(precision="float32"))
    logits = np.asarray(predictor.forward(picture[None]))[0]
    places = (2 * np.arange(8) + 1) * side // 16
    return logits[np.ix_(places, places)].ravel().tolist()


def signed(network: nn.Module, weights: Weights) -> Weights:
    """A variant's weights with their `signature_of`. Others need none."""
    return (
        replace(weights, signature=signature_of(network, weights)) if weights.variant else weights
    )


def computes_the_same(network: nn.Module, weights: Weights, signature: list[float]) -> bool:
    """Whether the weights give `signature` in this network."""
    difference = np.abs(np.subtract(signature_of(network, weights), signature)).max()
    return bool(difference <= _TOLERANCE * max(1, np.abs(signature).max()))


def watch_code(network: nn.Module, weights: Weights, name: str) -> Callable[[], None]:
    """A function that fails once the network computes something else, as a global can make it."""
    model = weights.model
    images = jax.ShapeDtypeStruct((1, model.size, model.size, model.channels), np.float32)
    describe = partial(digest_program, network.apply, variable_shapes(network, model), images)
    at_first = describe()

    def check() -> None:
        if describe() != at_first:
            raise SodError(
                f"the network of {name} has changed since it was loaded; "
                "set the globals that it reads as they were"
            )

    return check
