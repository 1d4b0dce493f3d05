"""Files or models in, results out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sod_jax import metrics as measures
from sod_jax.data.dataset import Dataset, Pair
from sod_jax.data.images import resize_map
from sod_jax.data.masks import Mask, MaskAudit, match_upright
from sod_jax.data.opening import open_dataset
from sod_jax.errors import SodError
from sod_jax.evaluation.methods import Maps, PredictedMaps, SavedMaps
from sod_jax.evaluation.names import HEADLINE, select_metrics
from sod_jax.evaluation.padding import BATCH, count_padded, score_padded
from sod_jax.evaluation.results import Result
from sod_jax.evaluation.totals import Totals
from sod_jax.models.loading import load
from sod_jax.models.predictor import Predictor
from sod_jax.parallel import batched, parallel_map, progress

Location = str | PathLike[str]


def evaluate(
    models: Location | Predictor | Sequence[Location | Predictor] = (),
    data: Location | Sequence[Location] = (),
    *,
    maps: Location | Sequence[Location] = (),
    metrics: str | Iterable[str] | None = None,
    foreground: str | None = None,
    image_key: str = "image",
    mask_key: str = "mask",
    batch_size: int | None = None,
    precision: str = "auto",
) -> list[Result]:
    """Score each model, and each folder of `maps`, on each dataset.

    Every input is opened and paired before anything is scored. With neither models nor maps,
    the bundled model is scored.
    """
    names = select_metrics(metrics)
    folders = [str(folder) for folder in _as_list(maps)]
    wanted = _as_list(models) or ([] if folders else ["default"])
    options: dict[str, Any] = {
        "foreground": foreground,
        "image_key": image_key,
        "mask_key": mask_key,
    }
    datasets = [open_dataset(x, need_photos=bool(wanted), **options) for x in _as_list(data)]
    if not datasets:
        raise SodError("name a dataset to score on")
    datasets = _name_apart(datasets)
    uses = Counter(pair.name for dataset in datasets for pair in dataset.pairs)
    saved = [
        [SavedMaps(x, d, shared=any(uses[p.name] > 1 for p in d.pairs)) for x in folders]
        for d in datasets
    ]
    predictors = [x if isinstance(x, Predictor) else load(x, precision=precision) for x in wanted]
    for predictor in predictors:
        predictor.batch_size = batch_size or predictor.batch_size

    results = []
    for dataset, saved_maps in zip(datasets, saved, strict=True):
        methods: list[Maps] = [*(PredictedMaps(x, dataset) for x in predictors), *saved_maps]
        taken = Counter(method.name for method in methods)
        for index, method in enumerate(methods):
            if taken[method.name] > 1:
                method.name += f" ({index + 1})"
            results.append(score(method, names, audit_masks=index == 0))
    return results


def _as_list(value: Any) -> list[Any]:
    single = isinstance(value, str | PathLike | Predictor)
    return [value] if single else list(dict.fromkeys(value))


def _name_apart(datasets: list[Dataset]) -> list[Dataset]:
    """Sets of one name, such as two `gt` folders, take on the parents that tell them apart."""
    datasets = list({dataset.origin: dataset for dataset in datasets}.values())
    depth = 1
    while clashing := {k for k, n in Counter(x.name for x in datasets).items() if n > 1}:
        depth += 1
        datasets = [
            replace(x, name="/".join(Path(x.origin).parts[1:][-depth:]))
            if x.name in clashing
            else x
            for x in datasets
        ]
    return datasets


class _Counted(NamedTuple):
    name: str
    mask: Mask
    counts: np.ndarray
    weighted_f: float


def score(maps: Maps, names: Sequence[str] = HEADLINE, *, audit_masks: bool = False) -> Result:
    """Score one method's maps at each mask's own size."""
    dataset, weighted = maps.dataset, "weighted_f" in names
    totals, audit, empty = Totals(len(dataset)), MaskAudit(), 0
    counted = maps.each(dataset.pairs, partial(_count, dataset, weighted))
    batches = batched(progress(counted, len(dataset), f"{maps.name} on {dataset.name}"), BATCH)
    # On its own thread, so that decoding goes on while the first batch compiles.
    for batch, scores in parallel_map(_score, batches, workers=1, ahead=8):
        if weighted:
            scores["weighted_f"] = np.array([image.weighted_f for image in batch])
        totals.add(scores)
        for image in batch:
            empty += not image.counts[:, 1].any()
            audit.add(image.name, image.mask)
    if audit_masks:
        audit.conclude(dataset.name)

    means = totals.means()
    final, resampled = measures.dataset_scores(means), totals.resampled_scores()
    return Result(
        model=maps.name,
        dataset=dataset.name,
        images=len(dataset),
        empty_masks=empty,
        scores={name: None if np.isnan(final[name]) else float(final[name]) for name in names},
        curves={name: curve for name, curve in means.items() if name.endswith("_curve")},
        per_image=totals.per_image(),
        resampled={name: resampled[name] for name in names if name in HEADLINE},
        maps=maps,
    )


def _count(dataset: Dataset, weighted: bool, pair: Pair, levels: np.ndarray) -> _Counted:
    mask = dataset.read_mask(pair)
    inside, (height, width) = mask.foreground, mask.values.shape
    if pair.photo and levels.shape != inside.shape:
        levels = match_upright(levels, pair.photo)
    levels = resize_map(levels, (width, height))
    counts = count_padded(levels, inside)
    weighted_f = measures.weighted_f(levels, inside) if weighted else np.nan
    return _Counted(pair.name, mask.summary(), counts, weighted_f)


def _score(batch: list[_Counted]) -> tuple[list[_Counted], dict[str, np.ndarray]]:
    return batch, score_padded(np.stack([image.counts for image in batch]))
