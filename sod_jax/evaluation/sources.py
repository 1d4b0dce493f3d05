"""Where a method's 8-bit maps come from: a model, or a folder."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from glob import escape as glob_escape
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from sod_jax.data.dataset import Dataset, Pair
from sod_jax.data.layouts import is_part_of_a_set, subfolders_of
from sod_jax.data.pairing import Index, match_names
from sod_jax.data.splits import split_named
from sod_jax.errors import SodError, some_of
from sod_jax.evaluation.counting import Entry
from sod_jax.evaluation.map_files import entries_of, require_maps
from sod_jax.imaging.finding import by_name, find_images
from sod_jax.models.predictor import Predictor
from sod_jax.models.streaming import Finding, stream
from sod_jax.outputs.stamps import MANIFEST
from sod_jax.text import file_name

logger = logging.getLogger(__name__)

_ALIASES = {"dutstest": "dutste", "omron": "dutomron", "msra1000": "asd", "asd1000": "asd"}


class MapSource(Protocol):
    """One method's maps."""

    name: str

    def describe(self) -> dict[str, Any]:
        """The fields of a `Result` that say how the maps came about."""

    def covers(self, dataset: Dataset) -> bool:
        """Whether it has maps for this set."""

    def each(self, dataset: Dataset) -> Iterator[Entry]:
        """For each pair, its map or its map's file."""


class PredictedMaps:
    """The very maps that `sod predict` would save."""

    def __init__(
        self, model: Predictor, name: str | None = None, batch_size: int | None = None
    ) -> None:
        self.model, self.name, self.batch_size = model, name or model.name, batch_size

    def describe(self) -> dict[str, Any]:
        return {"provenance": self.model.provenance, "inference": self.model.describe()}

    def covers(self, dataset: Dataset) -> bool:
        return True

    def each(self, dataset: Dataset) -> Iterator[Entry]:
        def take(pair: Pair, _: Any, found: Finding) -> tuple[str, bool, np.ndarray]:
            return pair.name, found.is_empty, found.levels

        cleared = []
        for name, is_cleared, levels in stream(
            self.model,
            dataset.pairs,
            Pair.require_photo,
            take,
            batch_size=self.batch_size,
            conclude=self.model.conclude_map,
        ):
            cleared += [name] * is_cleared
            yield levels
        if cleared:
            logger.warning(
                "%s on %s: %d photo(s) seemed to have no subject, and got an empty map: %s",
                *(self.name, dataset.name, len(cleared), some_of(cleared, 5)),
            )


@dataclass
class SavedMaps:
    """Files of maps, by the origin of their dataset and the name of their pair."""

    name: str
    paths: dict[str, Index] = field(default_factory=dict)

    def describe(self) -> dict[str, Any]:
        return {}

    def covers(self, dataset: Dataset) -> bool:
        return dataset.origin in self.paths

    def each(self, dataset: Dataset) -> Iterator[Entry]:
        return entries_of([self.paths[dataset.origin][pair.name] for pair in dataset.pairs])


def find_saved_maps(folder: Path, name: str | None, datasets: Sequence[Dataset]) -> list[SavedMaps]:
    """The methods in a folder: MAPS/, MAPS/DATASET/, or one for each MAPS/METHOD/DATASET/."""
    if not folder.is_dir():
        raise SodError(f"--maps {folder} is not a folder")

    def has_datasets(place: Path) -> bool:
        return any(_dataset_folder(place, dataset, datasets) for dataset in datasets)

    own = [_by_dataset(folder, name or str(folder), datasets)] if has_datasets(folder) else []
    methods = [place for place in subfolders_of(folder) if subfolders_of(place)]
    if not any(map(has_datasets, methods)):
        return own or [_in_one_folder(folder, name or str(folder), datasets)]
    if not own and (flat := [x.name for x in subfolders_of(folder) if x not in methods]):
        logger.warning(
            "passing over %s in %s, with no folder for a dataset; to score one, give it as --maps",
            *(some_of(flat), folder),
        )
    prefix = f"{name}/" if name else ""
    return own + [_by_dataset(place, prefix + place.name, datasets) for place in methods]


def plain_name(name: str) -> str:
    """A dataset's name without the case and the punctuation that its copies differ in."""
    simple = re.sub(r"[\W_]", "", name.lower())
    return _ALIASES.get(simple, simple)


def _by_dataset(folder: Path, name: str, datasets: Sequence[Dataset]) -> SavedMaps:
    found = {
        x.origin: _index(place, x)
        for x in datasets
        if (place := _dataset_folder(folder, x, datasets))
    }
    for dataset in datasets:
        # Maps may also lie in the folder itself, beside a subfolder for another set.
        if dataset.origin not in found and any(
            folder.glob(f"{glob_escape(dataset.pairs[0].name)}.*")
        ):
            found[dataset.origin] = _index(folder, dataset)
    return SavedMaps(name, found)


def _in_one_folder(folder: Path, name: str, datasets: Sequence[Dataset]) -> SavedMaps:
    names = [pair.name for dataset in datasets for pair in dataset.pairs]
    if len(set(names)) < len(names):
        raise SodError(
            f"several datasets have files of the same name, so {folder} needs a subfolder "
            f"for each, such as {folder / datasets[0].name}"
        )
    return SavedMaps(name, {dataset.origin: _index(folder, dataset) for dataset in datasets})


def _dataset_folder(folder: Path, dataset: Dataset, datasets: Sequence[Dataset]) -> Path | None:
    """The subfolder that is named after a set, unless it holds the set's own masks."""
    holds_masks = {x.resolve() for x in Path(str(dataset.pairs[0].mask)).absolute().parents}
    if (exact := folder / dataset.name).is_dir() and exact.resolve() not in holds_masks:
        return exact
    subfolders = [x for x in subfolders_of(folder) if x.resolve() not in holds_masks]
    parent, _, split = dataset.name.rpartition("/")
    # Its folders' names count too, for a set with a short name, or one given as ECSSD/masks.
    on_disk = dataset.place.parts[:-3:-1] if dataset.place else ()
    on_disk = on_disk if on_disk and is_part_of_a_set(on_disk[0]) else on_disk[:1]
    others = [x.name for x in datasets if x.name != dataset.name]
    for name in filter(None, (dataset.name, parent, *on_disk[-1:])):
        if found := _folder_called(name, subfolders, others):
            return found
    return next((x for x in subfolders if parent and split_named(split) and x.name == split), None)


def _folder_called(name: str, folders: Sequence[Path], other_sets: Sequence[str]) -> Path | None:
    """Case and punctuation are overlooked only where they tell nothing apart."""
    namesakes = [x for x in other_sets if x != name and plain_name(x) == plain_name(name)]
    by_spelling = {x.name: x for x in folders if x.name not in namesakes}
    if found := by_spelling.get(name) or by_spelling.get(file_name(name)):
        return found
    alike = [] if namesakes else [x for x in folders if plain_name(x.name) == plain_name(name)]
    if len(alike) > 1:
        raise SodError(f"each of {some_of(alike)} may hold the maps of {name}; call one {name}")
    return next(iter(alike), None)


def _index(folder: Path, dataset: Dataset) -> Index:
    wanted = dict.fromkeys(pair.name for pair in dataset.pairs)
    found = list(find_images(folder, also=[".npy"]))
    reports = {
        x for x in {path.parent for path in found} if x != folder and (x / MANIFEST).exists()
    }
    files = by_name(
        folder, (path for path in found if path.parent not in reports) if reports else found
    )
    paths = match_names(wanted, files)
    if missing := [name for name in wanted if name not in paths]:
        example = min(files.values(), default=None)
        nothing_pairs = len(missing) == len(dataset)
        hint = (
            f"; its files have names like {example.relative_to(folder)}"
            if example and nothing_pairs
            else ""
        )
        raise SodError(
            f"{folder} lacks maps for {len(missing)} of the {len(dataset)} masks "
            f"of {dataset.name}: {some_of(missing, 20)}{hint}"
        )
    require_maps(folder, paths, dataset)
    return paths
