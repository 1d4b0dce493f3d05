"""Scoring several methods on one dataset, in one pass over its masks."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sod_jax.data.audit import MaskAudit
from sod_jax.data.dataset import Dataset, Pair
from sod_jax.evaluation.counting import CountedPair, count_pair
from sod_jax.evaluation.map_audit import MapAudit
from sod_jax.evaluation.results import Result
from sod_jax.evaluation.sources import MapSource, SavedMaps
from sod_jax.evaluation.totals import Resampler, Totals
from sod_jax.imaging.resizing import same_shape
from sod_jax.metrics import Tally, dataset_scores, image_scores
from sod_jax.metrics.catalogue import HEADLINE, METRICS
from sod_jax.parallel import batched, parallel_map, progress
from sod_jax.processes import process_map, repay_processes
from sod_jax.programs import storable

Keep = Callable[[MapSource, Dataset, Pair, np.ndarray], None]

_PIXELS_IN_FLIGHT = 100_000_000  # of predicted maps that wait for their mask
_BATCH = 64
_FILES_IN_A_CHUNK = 100


def score(
    dataset: Dataset,
    sources: Sequence[MapSource],
    metrics: Sequence[str] = HEADLINE,
    *,
    audit_masks: bool = True,
    keep: Keep | None = None,
) -> list[Result]:
    """Score each source's maps at each mask's own size.

    Args:
        dataset: the masks.
        sources: the methods, all of which cover it.
        metrics: the names of the scores.
        audit_masks: judge the masks as a set, and say what is notable about them and the maps.
        keep: is given each map as it came, on any thread.
    """
    totals, map_audits = [Totals() for _ in sources], [MapAudit() for _ in sources]
    audit, resampler = MaskAudit(dataset.options.foreground), Resampler(len(dataset))
    digest, areas, masks_vary, first_shape = hashlib.sha256(), [], False, None
    counted = _count_all(dataset, sources, metrics, keep)
    batches = batched(progress(counted, len(dataset), dataset.name), _BATCH)
    # On its own thread, so that decoding goes on while the first batch compiles.
    for batch, scores in parallel_map(_score_batch, batches, workers=1, ahead=8):
        times_drawn = resampler.draw(len(batch))
        for total, method_scores in zip(totals, scores, strict=True):
            total.add(method_scores, times_drawn)
        for pair in batch:
            counts, first_shape = pair.maps[0].counts, first_shape or pair.shape
            areas.append(counts[:, 1].sum() / counts.sum())
            digest.update(f"{pair.shape}{pair.checksum}".encode())
            masks_vary |= not same_shape(pair.shape, first_shape)  # type: ignore[arg-type]
            audit.add(pair.name, pair.remarks)
            for map_audit, counted_map in zip(map_audits, pair.maps, strict=True):
                map_audit.add(pair, counted_map)
    if audit_masks:
        audit.conclude(dataset.name)
        for source, map_audit in zip(sources, map_audits, strict=True):
            map_audit.conclude(f"{source.name} on {dataset.name}", len(dataset), masks_vary)

    shared: dict[str, Any] = {
        "dataset": dataset.name,
        "images": len(dataset),
        "empty_masks": areas.count(0),
        "masks_digest": digest.hexdigest()[:16],
        "names": [pair.name for pair in dataset.pairs],
        "areas": np.array(areas, np.float32),
    }
    return [
        Result(
            source.name,
            resized_maps=x.resized,
            **shared,
            **_summarise(total, metrics),
            **source.describe(),
        )
        for source, total, x in zip(sources, totals, map_audits, strict=True)
    ]


def _count_all(
    dataset: Dataset, sources: Sequence[MapSource], metrics: Sequence[str], keep: Keep | None
) -> Iterator[CountedPair]:
    on_host = {name: function for name in metrics if (function := METRICS[name].function)}
    count = partial(count_pair, replace(dataset, pairs=(), other_files=()), on_host)
    entries = zip(*(source.each(dataset) for source in sources), strict=True)
    tasks, files_of_a_pair = zip(dataset.pairs, entries, strict=True), len(sources) + 1
    are_saved = all(isinstance(source, SavedMaps) for source in sources)
    are_files = are_saved and all(isinstance(pair.mask, Path) for pair in dataset.pairs)
    if keep:
        count = partial(count, keep=lambda number, *kept: keep(sources[number], dataset, *kept))
    elif are_files and repay_processes(files_of_a_pair * len(dataset)):
        return process_map(count, tasks, chunk=max(_FILES_IN_A_CHUNK // files_of_a_pair, 1))
    return parallel_map(
        count,
        tasks,
        ahead=16,
        weigh=lambda task: sum(x.size for x in task[1] if isinstance(x, np.ndarray)),
        limit=_PIXELS_IN_FLIGHT,
    )


def _score_batch(
    batch: list[CountedPair],
) -> tuple[list[CountedPair], list[dict[str, np.ndarray]]]:
    scores = []
    for maps in zip(*(pair.maps for pair in batch), strict=True):
        on_host = {
            name: np.array([x.host_scores[name] for x in maps], np.float32)
            for name in maps[0].host_scores
        }
        scores.append(_score_counts(np.stack([x.counts for x in maps])) | on_host)
    return batch, scores


def _score_counts(counts: np.ndarray) -> dict[str, np.ndarray]:
    """A short batch is padded, so that all share one compilation."""
    padded = np.pad(counts, ((0, _BATCH - len(counts)), (0, 0), (0, 0), (0, 0)), "edge")
    scores = jax.device_get(_score_tallies(None, padded))
    return {name: values[: len(counts)] for name, values in scores.items()}


@storable
def _score_tallies(_: None, counts: jax.Array) -> dict[str, jax.Array]:
    return jax.vmap(image_scores)(Tally(counts))


def _summarise(totals: Totals, metrics: Sequence[str]) -> dict[str, Any]:
    means, resampled = totals.means(), totals.resampled_scores()
    final = dataset_scores(means)
    scores = {name: None if np.isnan(final[name]) else float(final[name]) for name in metrics}
    return {
        "scores": scores,
        "curves": {name: curve for name, curve in means.items() if name.endswith("_curve")},
        "per_image": totals.per_image(),
        "resampled": {name: resampled[name] for name in metrics if scores[name] is not None},
    }
