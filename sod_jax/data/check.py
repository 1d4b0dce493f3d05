"""`sod check`: what a dataset holds, and what looks wrong with it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from sod_jax.data.audit import BLANK, FAINT, INVERTED, MaskAudit, Remarks, remark_on
from sod_jax.data.dataset import Dataset, Pair
from sod_jax.data.duplicates import FINGERPRINT_SIDE, find_copies
from sod_jax.errors import SodError, some_of
from sod_jax.imaging.reading import Size, read_photo
from sod_jax.imaging.resizing import resize_photo
from sod_jax.parallel import parallel_map, progress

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
    remarks: Remarks
    kind: str
    area: float


def check(
    dataset: Dataset, other: Dataset | None = None, *, splits: Mapping[str, set[Path]] | None = None
) -> Findings:
    """Read every pair. With `other`, also find the photos that the two sets share.

    `splits` has each split's mask files, since training judges each split by itself.
    """
    findings = Findings()
    good, audit = _inspect_all(dataset, findings)
    findings.lines.append(f"{dataset.name}: {len(dataset)} pairs, {len(good)} readable")
    if not good:
        return findings
    if splits and not audit.problem(dataset.name):
        findings.problems += _problems_of_splits(dataset, good, splits)

    widths, heights = zip(*(entry.size for entry in good), strict=True)
    kinds = Counter(entry.kind for entry in good)
    flagged = {
        "empty masks": [e.pair for e in good if {BLANK, FAINT} & {*e.remarks.texts}],
        "inverted-looking masks": [e.pair for e in good if INVERTED in e.remarks.texts],
    }
    groups = {label: [pair.name for pair in pairs] for label, pairs in flagged.items()}
    groups |= {f"masks that {x}": names for x, names in audit.notes().items() if x != INVERTED}
    groups["duplicate photos"] = _copies(good)
    if other:
        groups[f"photos shared with {other.name}"] = _copies(good, _inspect_all(other, findings)[0])
    findings.lines += [
        f"sizes: {min(widths)}-{max(widths)} wide, {min(heights)}-{max(heights)} high",
        "mask kinds: " + ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()),
        f"foreground: {np.mean([entry.area for entry in good]):.1%} of a mask on average",
        *(f"{k}: {len(v)}" + (f" ({some_of(v)})" if v else "") for k, v in groups.items()),
    ]
    suspects = [(pair, label[:-1]) for label, pairs in flagged.items() for pair in pairs[:4]]
    spread = [(entry.pair, "") for entry in good[:: -(-len(good) // _SHEET_PAIRS)]]
    findings.shown = [*suspects, *(x for x in spread if x[0] not in dict(suspects))][:_SHEET_PAIRS]
    return findings


def _inspect_all(dataset: Dataset, findings: Findings) -> tuple[list[_Inspection], MaskAudit]:
    good, audit = [], MaskAudit(dataset.options.foreground)
    results = parallel_map(partial(_inspect, dataset), dataset.pairs)
    for result in progress(results, len(dataset), dataset.name):
        if isinstance(result, SodError):
            findings.problems.append(str(result))
        else:
            good.append(result)
            audit.add(result.pair.name, result.remarks)
    if problem := audit.problem(dataset.name):
        findings.problems.append(problem)
    return good, audit


def _problems_of_splits(
    dataset: Dataset, entries: Sequence[_Inspection], splits: Mapping[str, set[Path]]
) -> Iterator[str]:
    for split, masks in splits.items():
        audit = MaskAudit(dataset.options.foreground)
        for entry in (x for x in entries if x.pair.mask in masks):
            audit.add(entry.pair.name, entry.remarks)
        if problem := audit.problem(f"the {split} split"):
            yield problem


def _inspect(dataset: Dataset, pair: Pair) -> _Inspection | SodError:
    try:
        mask = dataset.read_mask(pair)
        fingerprint = resize_photo(read_photo(pair.photo), FINGERPRINT_SIDE) if pair.photo else None
    except SodError as error:
        return error
    soft = ((mask.values > 0) & (mask.values < 255)).any()
    kind, size = mask.kind + (" with soft edges" if soft else ""), mask.values.shape[::-1]
    return _Inspection(pair, size, fingerprint, remark_on(mask), kind, mask.foreground.mean())


def _copies(
    entries: Sequence[_Inspection], others: Sequence[_Inspection] | None = None
) -> list[str]:
    """Lines such as "3 = 2", for photos that copy one of `others`, or else one of their own set."""
    ours, theirs = (
        [e for e in x if e.fingerprint is not None] for x in (entries, others or entries)
    )
    if not ours or not theirs or others == []:
        return []
    first, second = (np.array([entry.fingerprint for entry in x]) for x in (ours, theirs))
    copies = find_copies(first, None if others is None else second)
    return [f"{ours[i].pair.name} = {theirs[j].pair.name}" for i, j in copies]
