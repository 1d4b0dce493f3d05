"""`sod check`: what a dataset holds, and what looks wrong with it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from PIL import Image

from sod_jax.data.dataset import Dataset, Pair
from sod_jax.data.images import Size, read_photo, resize_photo
from sod_jax.data.masks import Mask, MaskAudit
from sod_jax.errors import SodError, listing
from sod_jax.parallel import batched, parallel_map, progress
from sod_jax.reporting.sheets import grid, thumbnail

_PRINT_SIDE = 16
_SAME_PHOTO = 2.0  # the RMS difference, in levels, that recompressing or rescaling leaves
_SHEET_PAIRS = 24


@dataclass
class Findings:
    lines: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # these stop training and evaluation
    shown: list[tuple[Pair, str]] = field(default_factory=list)  # for the contact sheet


@dataclass(frozen=True)
class _Inspection:
    pair: Pair
    size: Size
    fingerprint: np.ndarray | None
    mask: Mask
    soft: bool
    area: float
    rim: float  # the share of the border that is foreground


def check(dataset: Dataset, other: Dataset | None = None) -> Findings:
    """Read every pair. With `other`, also find the photos that the two sets share."""
    findings, audit = Findings(), MaskAudit()
    good = list(_inspect_all(dataset, findings))
    for entry in good:
        audit.add(entry.pair.name, entry.mask)
    if problem := audit.problem(dataset.name):
        findings.problems.append(problem)
    findings.lines.append(f"{dataset.name}: {len(dataset)} pairs, {len(good)} readable")
    if not good:
        return findings

    widths, heights = zip(*(entry.size for entry in good), strict=True)
    kinds = Counter(entry.mask.kind + (" with soft edges" if entry.soft else "") for entry in good)
    flagged = {
        "empty masks": [entry.pair for entry in good if entry.area == 0],
        "inverted-looking masks": [e.pair for e in good if e.rim > 0.8 and e.area < e.rim],
    }
    groups = {label: [pair.name for pair in pairs] for label, pairs in flagged.items()}
    groups |= {f"masks that {note}": names for note, names in audit.noted.items()}
    groups["duplicate photos"] = _matches(good, good)
    if other:
        others = list(_inspect_all(other, findings))
        groups[f"photos shared with {other.name}"] = _matches(good, others)
    findings.lines += [
        f"sizes: {min(widths)}-{max(widths)} wide, {min(heights)}-{max(heights)} high",
        "mask kinds: " + ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()),
        f"foreground: {np.mean([entry.area for entry in good]):.1%} of a mask on average",
        *(f"{k}: {len(v)}" + (f" ({listing(v)})" if v else "") for k, v in groups.items()),
    ]
    suspects = [(pair, label[:-1]) for label, pairs in flagged.items() for pair in pairs[:4]]
    spread = [(entry.pair, "") for entry in good[:: -(-len(good) // _SHEET_PAIRS)]]
    findings.shown = [*suspects, *(x for x in spread if x[0] not in dict(suspects))][:_SHEET_PAIRS]
    return findings


def contact_sheet(dataset: Dataset, shown: Sequence[tuple[Pair, str]]) -> Image.Image:
    """Each photo beside its mask, as the reader sees them."""
    tiles = []
    for pair, remark in shown:
        tiles += [(thumbnail(read_photo(pair.photo), 160), pair.name)] if pair.photo else []
        tiles.append((thumbnail(dataset.read_mask(pair).values, 160), remark or "mask"))
    return grid(list(batched(tiles, 8)))


def _inspect_all(dataset: Dataset, findings: Findings) -> Iterator[_Inspection]:
    results = parallel_map(partial(_inspect, dataset), dataset.pairs)
    for result in progress(results, len(dataset), dataset.name):
        if isinstance(result, SodError):
            findings.problems.append(str(result))
        else:
            yield result


def _inspect(dataset: Dataset, pair: Pair) -> _Inspection | SodError:
    try:
        mask = dataset.read_mask(pair)
        fingerprint = resize_photo(read_photo(pair.photo), _PRINT_SIDE) if pair.photo else None
    except SodError as error:
        return error
    inside = mask.foreground
    rim = np.concatenate([inside[0], inside[-1], inside[:, 0], inside[:, -1]]).mean()
    soft = bool(((mask.values > 0) & (mask.values < 255)).any())
    return _Inspection(
        pair, inside.shape[::-1], fingerprint, mask.summary(), soft, inside.mean(), rim
    )


def _matches(first: Sequence[_Inspection], second: Sequence[_Inspection]) -> list[str]:
    """Photos of `first` whose thumbnail all but equals one of `second`'s."""
    from scipy.spatial import KDTree

    itself = first is second
    first, second = ([e for e in x if e.fingerprint is not None] for x in (first, second))
    if not first or not second:
        return []
    ours, theirs = (np.array([e.fingerprint for e in x], np.float32) for x in (first, second))
    # Coarser thumbnails differ no more than fine ones, and a tree searches them quickly.
    coarse = [
        x.reshape(len(x), 2, 8, 2, 8, 3).mean((2, 4)).reshape(len(x), -1) for x in (ours, theirs)
    ]
    _, near = KDTree(coarse[1]).query(coarse[0], 8, distance_upper_bound=_SAME_PHOTO * 12**0.5)
    found = []
    for i, candidates in enumerate(near):
        for j in sorted(candidates[candidates < (i if itself else len(second))]):
            if np.square(ours[i] - theirs[j]).mean() <= _SAME_PHOTO**2:
                found.append(f"{first[i].pair.name} = {second[j].pair.name}")
                break
    return found
