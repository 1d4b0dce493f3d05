"""Where a method's 8-bit maps for a dataset come from: a model, or a folder."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from sod_jax.data.dataset import Dataset, Pair
from sod_jax.data.images import read_map, read_photo
from sod_jax.data.listing import by_name, find_images
from sod_jax.errors import SodError, listing
from sod_jax.models.predictor import Predictor
from sod_jax.parallel import WORKERS, parallel_map
from sod_jax.prediction.rendering import to_levels

Output = TypeVar("Output")
Visitor = Callable[[Pair, np.ndarray], Output]


class Maps(Protocol):
    name: str
    dataset: Dataset
    provenance: dict[str, Any]

    def each(self, pairs: Sequence[Pair], visit: Visitor[Output]) -> Iterator[Output]:
        """Yield `visit(pair, map)` in order. The calls run on several threads."""
        ...


class PredictedMaps:
    """The very maps that `sod predict` would save."""

    def __init__(self, predictor: Predictor, dataset: Dataset) -> None:
        self.name, self.provenance = predictor.name, predictor.provenance
        self.dataset, self._predictor = dataset, predictor

    def each(self, pairs: Sequence[Pair], visit: Visitor[Output]) -> Iterator[Output]:
        return self._predictor.process(
            pairs,
            lambda pair: read_photo(pair.require_photo()),
            lambda pair, saliency: visit(pair, to_levels(saliency)),
        )


class SavedMaps:
    """A folder with a map for every mask, or with a subfolder of them named after the dataset."""

    def __init__(self, name: str, dataset: Dataset, *, shared: bool = False) -> None:
        self.name, self.dataset = name, dataset
        self.provenance: dict[str, Any] = {}
        folder = Path(name).expanduser()
        if not folder.is_dir():
            raise SodError(f"--maps {name} is not a folder")
        # A subfolder that holds the masks themselves would score perfectly.
        mask = Path(str(dataset.pairs[0].mask)).absolute()
        subfolders = (folder / x for x in (dataset.name, dataset.name.partition("/")[0]))
        subfolder = next((x for x in subfolders if x.is_dir()), None)
        if subfolder and not any(map(subfolder.samefile, filter(Path.exists, mask.parents))):
            folder = subfolder
        elif shared:
            raise SodError(
                f"several datasets have files of the same name, so {folder} needs a subfolder "
                f"for each, such as {folder / dataset.name}"
            )
        self._paths = by_name(folder, find_images(folder))
        if missing := [pair.name for pair in dataset.pairs if pair.name not in self._paths]:
            raise SodError(
                f"{folder} lacks maps for {len(missing)} of the {len(dataset)} masks "
                f"of {dataset.name}: {listing(missing, 20)}"
            )

    def each(self, pairs: Sequence[Pair], visit: Visitor[Output]) -> Iterator[Output]:
        def read(pair: Pair) -> Output:
            return visit(pair, read_map(self._paths[pair.name]))

        # One more thread than cores, since each spends some time waiting for the device.
        return parallel_map(read, pairs, workers=WORKERS + 1, ahead=16)
