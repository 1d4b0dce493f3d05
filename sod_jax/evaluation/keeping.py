"""`--save-maps`: the models' maps as METHOD/DATASET/NAME.png, which `--maps` reads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from sod_jax.data.dataset import Dataset, Pair
from sod_jax.errors import SodError
from sod_jax.evaluation.sources import MapSource, PredictedMaps
from sod_jax.outputs.guard import Guard
from sod_jax.outputs.stamps import Stamp, digest, write_png
from sod_jax.parallel import parallel_map
from sod_jax.text import file_name, file_names


def dataset_folders(datasets: Sequence[Dataset]) -> dict[str, str]:
    """Each set's folder, by its name. One that needed a number would be read back as another's."""
    folders = file_names(dataset.name for dataset in datasets)
    if clashing := [name for name, folder in folders.items() if folder != file_name(name)]:
        raise SodError(
            f"the maps of {clashing[0]} would share a folder with another dataset's; "
            "tell them apart by giving the sets as NAME=DATA"
        )
    return folders


class MapKeeper:
    """Is called with each map that is scored. All its paths are judged when it is made."""

    def __init__(
        self, root: Path, datasets: Sequence[Dataset], sources: Sequence[MapSource], guard: Guard
    ) -> None:
        models = [source for source in sources if isinstance(source, PredictedMaps)]
        if not models:
            raise SodError("--save-maps saves the maps of models, and no --model is given")
        self._root, self._methods = root.expanduser(), file_names(x.name for x in models)
        self._datasets = dataset_folders(datasets)
        outputs = (self._output(x, d, pair) for x in models for d in datasets for pair in d.pairs)
        for _ in parallel_map(lambda output: guard.require(*output), outputs):
            pass

    def __call__(self, source: MapSource, dataset: Dataset, pair: Pair, levels: np.ndarray) -> None:
        if source.name in self._methods:
            path, stamp = self._output(source, dataset, pair)
            write_png(path, Image.fromarray(levels), stamp)

    def _output(self, source: MapSource, dataset: Dataset, pair: Pair) -> tuple[Path, Stamp]:
        parts = [part for part in pair.name.split("/") if part not in ("", "..")]
        folder = self._root / self._methods[source.name] / self._datasets[dataset.name]
        return folder / f"{'/'.join(parts)}.png", Stamp(
            digest(source.name, dataset.name, pair.name)
        )
