"""`evaluate`: from what a user names to results."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from sod_jax.data.dataset import DataOptions, Dataset
from sod_jax.data.opening import open_dataset
from sod_jax.errors import SodError
from sod_jax.evaluation.keeping import MapKeeper
from sod_jax.evaluation.results import Result
from sod_jax.evaluation.scoring import score
from sod_jax.evaluation.sources import MapSource, PredictedMaps, SavedMaps, find_saved_maps
from sod_jax.metrics.catalogue import select_metrics
from sod_jax.models.loading import Location, files_of, load
from sod_jax.models.predictor import Predictor
from sod_jax.outputs.guard import Guard
from sod_jax.text import split_label


@dataclass(frozen=True)
class Comparison:
    """Datasets and methods, opened and paired but not yet scored."""

    datasets: list[Dataset]
    sources: list[MapSource]
    model_files: Sequence[Path] = ()

    def files(self) -> Iterator[Path]:
        """Everything that is read, none of which an output may replace."""
        yield from self.model_files
        for dataset in self.datasets:
            yield from dataset.files()
        for source in self.sources:
            for index in source.paths.values() if isinstance(source, SavedMaps) else ():
                yield from index.values()

    def score(
        self, metrics: Sequence[str], *, keep: MapKeeper | None = None, with_cost: bool = False
    ) -> list[Result]:
        """A result for each dataset, and each method that has maps for it."""
        results = []
        for dataset in self.datasets:
            results += score(dataset, self.covering(dataset), metrics, keep=keep)
        if not with_cost:
            return results
        from sod_jax.models.cost import measure_cost

        models = [x for x in self.sources if isinstance(x, PredictedMaps)]
        costs = {x.name: measure_cost(x.model, x.batch_size) for x in models}
        return [replace(result, cost=costs.get(result.model, {})) for result in results]

    def covering(self, dataset: Dataset) -> list[MapSource]:
        return [source for source in self.sources if source.covers(dataset)]


def evaluate(
    models: Location | Predictor | Sequence[Location | Predictor] = (),
    data: Location | Sequence[Location] = (),
    *,
    maps: Location | Sequence[Location] = (),
    metrics: str | Iterable[str] | None = None,
    save_maps: Location | None = None,
    overwrite: bool = False,
    foreground: str | None = None,
    image_key: str = "image",
    mask_key: str = "mask",
    batch_size: int | None = None,
    quality: str | None = None,
    size: int | None = None,
    flip: bool = False,
    precision: str = "auto",
    empty_check: bool = True,
    refiner: Location | None = None,
    variant: Location | Sequence[Location] = (),
) -> list[Result]:
    """Score each model, and each folder of `maps`, on each dataset.

    Every input is opened and paired before anything is scored. With neither models nor maps,
    the bundled model is scored.

    Args:
        models: what `load` takes, "NAME=MODEL" for a short name, or what `load` returns.
        data: the datasets.
        maps: folders of saved maps, or "NAME=FOLDER".
        metrics: "all", or their names. By default, all that cost nothing extra.
        save_maps: a folder to write the models' maps to, as METHOD/DATASET/NAME.png.
        overwrite: also replace files there that are not earlier maps under the same name.
        foreground: which of the masks' labels count.
        image_key: the photo's feature in a TFDS dataset.
        mask_key: the mask's feature in a TFDS dataset.
        batch_size: images to a device.
        quality: as for `load`. Like all below, it applies to models that are not yet loaded.
        size: as for `load`.
        flip: as for `load`.
        precision: as for `load`.
        empty_check: as for `load`.
        refiner: as for `load`.
        variant: as for `load`.
    """
    names, options = select_metrics(metrics), DataOptions(foreground, image_key, mask_key)
    loading: dict[str, Any] = {
        "size": size,
        "flip": flip,
        "precision": precision,
        "variant": variant,
    }
    loading |= {"quality": quality, "empty_check": empty_check, "refiner": refiner}
    comparison = open_comparison(models, data, maps, options, batch_size=batch_size, **loading)
    keep = None
    if save_maps:
        guard = Guard(comparison.files(), overwrite=overwrite)
        keep = MapKeeper(Path(save_maps), comparison.datasets, comparison.sources, guard)
    return comparison.score(names, keep=keep)


def open_comparison(
    models: Any,
    data: Any,
    maps: Any,
    options: DataOptions,
    *,
    batch_size: int | None = None,
    **loading: Any,
) -> Comparison:
    """Open what `evaluate` takes. `loading` goes to `load`."""
    wanted = _as_list(models) or ([] if _as_list(maps) else ["default"])
    datasets = open_test_sets(_as_list(data), options, need_photos=bool(wanted))
    saved = [
        source
        for name, folder in map(_labelled, _as_list(maps))
        for source in find_saved_maps(Path(folder).expanduser(), name, datasets)
    ]
    labelled = list(map(_labelled, wanted))
    predicted = [
        PredictedMaps(
            model if isinstance(model, Predictor) else load(model, **loading), name, batch_size
        )
        for name, model in labelled
    ]
    sources: list[MapSource] = [*predicted, *saved]
    taken = Counter(source.name for source in sources)
    for number, source in enumerate(sources, 1):
        source.name += f" ({number})" if taken[source.name] > 1 else ""
    for dataset in datasets:
        if not any(source.covers(dataset) for source in sources):
            raise SodError(f"no method has a folder of maps named {dataset.name}")
    named = (model for _, model in labelled if not isinstance(model, Predictor))
    files = files_of(*named, loading.get("refiner"))
    return Comparison(datasets, sources, [*files, *map(Path, _as_list(loading.get("variant", ())))])


def open_test_sets(
    data: Sequence[Location], options: DataOptions, *, need_photos: bool
) -> list[Dataset]:
    """Sets of one name, such as two `gt` folders, take on the parents that tell them apart."""
    if not data:
        raise SodError("name a dataset to score on")
    opened = {}
    for name, place in map(_labelled, data):
        dataset = open_dataset(place, options, need_photos=need_photos)
        dataset = replace(dataset, name=name or dataset.name)
        members = tuple(pair.name for pair in dataset.pairs)
        opened[dataset.place or dataset.origin, dataset.name, members] = dataset
    datasets, depth = list(opened.values()), 1
    while clashing := {k for k, n in Counter(x.name for x in datasets).items() if n > 1}:
        depth += 1
        datasets = [
            replace(x, name=_last_parts(x.origin, depth)) if x.name in clashing else x
            for x in datasets
        ]
    return datasets


def _last_parts(origin: str, depth: int) -> str:
    """At last the whole of it, since two may differ only in their drive."""
    parts = Path(origin).parts[1:]
    return "/".join(parts[-depth:]) if depth <= len(parts) else origin


def _as_list(value: Any) -> list[Any]:
    single = isinstance(value, str | PathLike | Predictor)
    return [value] if single else list(dict.fromkeys(value or ()))


def _labelled(value: Any) -> tuple[str | None, Any]:
    return split_label(value) if isinstance(value, str) else (None, value)
