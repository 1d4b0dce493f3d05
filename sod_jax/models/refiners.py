"""Loading an edge refiner."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from sod_jax.errors import SodError

if TYPE_CHECKING:
    from sod_jax.models.weights import Weights

BUNDLED_REFINER = Path(__file__).parent.parent / "weights" / "refiner.safetensors"


@dataclass(frozen=True, eq=False)
class LoadedRefiner:
    """Uint8 tiles of RGB and a coarse map (N, H, W, 4) -> their alpha (N, H, W) in 0..1."""

    weights: "Weights"

    def __call__(self, tiles: np.ndarray) -> jax.Array:
        from sod_jax.matting.refiner import Refiner, refine_tiles

        return refine_tiles(Refiner(), self._variables, tiles)

    @cached_property
    def _variables(self) -> Any:
        from gcpa_jax.folding import fold_onto_device

        return fold_onto_device(self.weights.variables)


def checked_refiner(weights: "Weights", origin: object) -> LoadedRefiner:
    """A user's own refiner."""
    from sod_jax.matting.refiner import Refiner
    from sod_jax.models.network import variable_shapes
    from sod_jax.models.weights import check_tensors

    if weights.model.task != "edges":
        raise SodError(f"{origin} is no edge refiner; the config refiner trains one")
    check_tensors(weights.variables, variable_shapes(Refiner(), weights.model), origin)
    return LoadedRefiner(weights)


@cache
def bundled_refiner() -> LoadedRefiner:
    from sod_jax.models.weights import read_weights

    return LoadedRefiner(read_weights(BUNDLED_REFINER))
