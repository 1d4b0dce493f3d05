"""Scoring several methods on one dataset, in one pass over its masks."""

import hashlib
import logging
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from sod_jax.data.audit import MaskAudit, Remarks, remark_on
from sod_jax.data.dataset import Dataset, Pair
from sod_jax.errors import SodError, some_of
from sod_jax.evaluation.padding import BATCH, count_padded, score_padded
from sod_jax.evaluation.results import Result
from sod_jax.evaluation.sources import MapSource, levels_of
from sod_jax.evaluation.totals import Resampler, Totals
from sod_jax.imaging.reading import read_geometry
from sod_jax.imaging.resizing import is_sideways, resize_map, same_shape, turn_if_stored
from sod_jax.metrics import dataset_scores
from sod_jax.metrics.catalogue import HEADLINE, METRICS
from sod_jax.parallel import WORKERS, batched, parallel_map, progress

logger = logging.getLogger(__name__)

Keep = Callable[[MapSource, Dataset, Pair, np.ndarray], None]

_PIXELS_IN_FLIGHT = 100_000_000  # of predicted maps that wait for their mask
_PIXELS_AT_ONCE = 16_000_000  # of one mask's maps that are counted together


@dataclass(frozen=True)
class _CountedMap:
    shape: tuple[int, ...]  # as it came
    is_sideways: bool
    counts: np.ndarray
    host_scores: dict[str, float]


@dataclass(frozen=True)
class _CountedPair:
    name: str
    shape: tuple[int, ...]
    checksum: int
    remarks: Remarks
    maps: list[_CountedMap]  # one for each source


@dataclass
class _Shapes:
    """How one method's maps fit their masks."""

    resized: int = 0
    sideways: list[str] = field(default_factory=list)
    seen: set[tuple[int, ...]] = field(default_factory=set)  # up to two

    def add(self, pair: _CountedPair, counted: _CountedMap) -> None:
        self.resized += counted.shape != pair.shape
        self.sideways += [pair.name] * counted.is_sideways
        if len(self.seen) < 2:
            self.seen.add(counted.shape)

    def conclude(self, subject: str, images: int, masks_vary: bool) -> None:
        count, names = len(self.sideways), some_of(self.sideways, 5)
        at_a_networks_size = len(self.seen) == 1 and masks_vary
        if count and not at_a_networks_size and count >= max(images / 10, min(3, images / 2)):
            raise SodError(
                f"{subject}: {count} of {images} maps look turned or transposed, with their mask's "
                f"width as their height ({names}); save them the way up that the masks are"
            )
        if self.resized:
            turned = f"; {count} look turned: {names}" if count and not at_a_networks_size else ""
            logger.warning(
                "%s: %d map(s) were resized to their mask's size%s", subject, self.resized, turned
            )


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
    totals, shapes = [Totals() for _ in sources], [_Shapes() for _ in sources]
    audit, resampler = MaskAudit(dataset.options.foreground), Resampler(len(dataset))
    digest, areas, masks_vary, first_shape = hashlib.sha256(), [], False, None
    tasks = zip(dataset.pairs, *(source.each(dataset) for source in sources), strict=True)
    # One more thread than cores, since each spends some time waiting for the device.
    counted = parallel_map(
        partial(_count, dataset, sources, metrics, keep),
        tasks,
        workers=WORKERS + 1,
        ahead=16,
        weigh=lambda task: sum(x.size for x in task[1:] if isinstance(x, np.ndarray)),
        limit=_PIXELS_IN_FLIGHT,
    )
    batches = batched(progress(counted, len(dataset), dataset.name), BATCH)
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
            for method_shapes, counted_map in zip(shapes, pair.maps, strict=True):
                method_shapes.add(pair, counted_map)
    if audit_masks:
        audit.conclude(dataset.name)
        for source, method_shapes in zip(sources, shapes, strict=True):
            method_shapes.conclude(f"{source.name} on {dataset.name}", len(dataset), masks_vary)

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
        for source, total, x in zip(sources, totals, shapes, strict=True)
    ]


def _count(
    dataset: Dataset,
    sources: Sequence[MapSource],
    metrics: Sequence[str],
    keep: Keep | None,
    task: Any,
) -> _CountedPair:
    pair, *entries = task
    mask = dataset.read_mask(pair)
    inside, size = mask.foreground, mask.values.shape[::-1]
    on_host = {name: function for name in metrics if (function := METRICS[name].function)}
    geometry = cache(partial(read_geometry, pair.photo))

    def read(source: MapSource, entry: np.ndarray | Path) -> np.ndarray:
        levels = levels_of(entry)
        if keep:
            keep(source, dataset, pair, levels)
        if pair.photo and levels.shape != inside.shape:
            return turn_if_stored(levels, *geometry())
        return levels

    maps = []
    for group in batched(map(read, sources, entries), max(_PIXELS_AT_ONCE // inside.size, 1)):
        fitted = [resize_map(levels, size) for levels in group]
        for levels, resized, counts in zip(
            group, fitted, count_padded(fitted, inside), strict=True
        ):
            scores = {name: function(resized, mask.values) for name, function in on_host.items()}
            maps.append(_CountedMap(levels.shape, is_sideways(levels, size), counts, scores))
    checksum = zlib.crc32(np.ascontiguousarray(mask.values).data)
    return _CountedPair(pair.name, inside.shape, checksum, remark_on(mask), maps)


def _score_batch(
    batch: list[_CountedPair],
) -> tuple[list[_CountedPair], list[dict[str, np.ndarray]]]:
    scores = []
    for maps in zip(*(pair.maps for pair in batch), strict=True):
        on_host = {
            name: np.array([x.host_scores[name] for x in maps], np.float32)
            for name in maps[0].host_scores
        }
        scores.append(score_padded(np.stack([x.counts for x in maps])) | on_host)
    return batch, scores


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
