"""What can only be judged on a whole set of masks. `check`, `train` and `evaluate` share it."""

import logging
from dataclasses import dataclass, field

import numpy as np

from sod_jax.errors import SodError, some_of
from sod_jax.imaging import shades
from sod_jax.imaging.masks import ASK_FOR_LABELS, ASSUMED_UPRIGHT, FRINGE, RESCALED, ZERO_ONE, Mask
from sod_jax.levels import THRESHOLD

logger = logging.getLogger(__name__)

# Each remark completes "3 masks ...".
BLANK = "are blank"
FAINT = "have nothing above half, so they count as empty"
OF_ONES = "mark their object with 1"
FULL = "are foreground from edge to edge"
INVERTED = "look inverted, with foreground all around the border"
SHADED = "are shaded like a photo"
DROPPED = "lose a flat region, at or below 128, to the threshold"
OUTLINED = "look like class numbers beside an outline to ignore"
_WORTH_A_WARNING = (FAINT, INVERTED, DROPPED, FRINGE, RESCALED, ASSUMED_UPRIGHT)
_CLASS_NUMBERS = 20  # graded benchmarks have no level this low, and PASCAL VOC no class above it


@dataclass(frozen=True)
class Remarks:
    """All that an audit needs of one mask, without its pixels."""

    texts: tuple[str, ...]
    dropped_level: int | None = None


def remark_on(mask: Mask) -> Remarks:
    """What is notable about one mask."""
    values, histogram = mask.values, shades.histogram_of(mask.values)
    used, kept = np.flatnonzero(histogram), histogram[THRESHOLD + 1 :].sum()
    if kept == 0:
        return Remarks((*mask.notes, FAINT if used[-1] else BLANK))
    if kept == values.size:
        return Remarks((*mask.notes, FULL))

    texts = [*mask.notes, *[OF_ONES] * (mask.kind == ZERO_ONE)]
    border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    on_border = (border > THRESHOLD).mean()
    if on_border > max(0.75, kept / values.size):
        texts.append(INVERTED)
    if len(used) == 2:
        return Remarks(tuple(texts))
    if shades.is_shaded(histogram):
        texts.append(SHADED)
    # The lowest level is the background, whatever its value.
    level = next(shades.flat_levels(values, histogram, int(used[0]) + 1, THRESHOLD), None)
    if level is None:
        return Remarks(tuple(texts))
    is_thin = shades.interior(mask.foreground, 3).sum() < 0.3 * kept < histogram[level]
    if mask.lossy and level <= used[0] + shades.NOISE and not is_thin:
        return Remarks(tuple(texts))
    has_soft_edges = len(used) > 32
    # Either sign is enough, unless soft edges suggest a mask that is graded on purpose.
    signs = int(level <= _CLASS_NUMBERS) + int(is_thin)
    return Remarks((*texts, DROPPED, *[OUTLINED] * int(signs > has_soft_edges)), level)


@dataclass
class MaskAudit:
    """Collects remarks on the masks of a set that is read with the setting `foreground`."""

    foreground: str | None = None
    count: int = 0
    names: dict[str, list[str]] = field(default_factory=dict)  # by remark
    class_numbers: list[int] = field(default_factory=list)

    def add(self, name: str, remarks: Remarks) -> None:
        self.count += 1
        for text in remarks.texts:
            self.names.setdefault(text, []).append(name)
        if OUTLINED in remarks.texts and remarks.dropped_level is not None:
            self.class_numbers = sorted({*self.class_numbers, remarks.dropped_level})

    def problem(self, dataset: str) -> str | None:
        """Why the set cannot be used as it is read, if it cannot."""
        painted = self.count - len(self.names.get(BLANK, ()))

        def most(*texts: str) -> str | None:
            found = [name for text in texts for name in self.names.get(text, ())]
            return (
                f"most masks of {dataset} ({some_of(found, 3)})"
                if 2 * len(found) > painted
                else None
            )

        if self.count and not painted:
            what = "any of the labels set as foreground" if self.foreground else "any foreground"
            return f"no mask of {dataset} has {what}"
        subject = most(FAINT)
        if not subject and FAINT in self.names and len(self.names.get(OF_ONES, ())) > painted / 4:
            subject = f"some masks of {dataset} ({some_of(self.names[FAINT], 3)})"
        if subject:
            cause = f"{subject} have nothing above half, so they look like class numbers"
            return f"{cause}; {ASK_FOR_LABELS}"
        if self.foreground == "any" and (subject := most(FULL, INVERTED)):
            return (
                f"with --foreground any, {subject} are foreground all around the border, so their "
                "background is not 0 or black; give --foreground the object's own number or colour"
            )
        if subject := most(FRINGE):
            return (
                f"{subject} {FRINGE}; --foreground applies to every set of a command, so "
                "leave it out for this one, or save the others' masks in black and white"
            )
        if self.foreground:  # the user has settled what follows
            return None
        subject = most(OUTLINED, FAINT)
        if not subject and 1 in self.class_numbers and OF_ONES in self.names:
            subject = f"some masks of {dataset} ({some_of(self.names[OUTLINED], 3)})"
        if subject:
            numbers = ",".join(map(str, self.class_numbers))
            return (
                f"{subject} {OUTLINED}; pass --foreground {numbers} to take the classes, "
                "or --foreground bright to take what is above 128"
            )
        if subject := most(FULL, INVERTED):
            return (
                f"{subject} {INVERTED}; pass --foreground dark if the object is the dark part, "
                "or --foreground bright if it is the bright part"
            )
        if subject := most(SHADED):
            return (
                f"{subject} {SHADED}, as cut-outs on black are; pass --foreground any to take all "
                "that is not black, or --foreground bright if they are soft masks"
            )
        return None

    def notes(self) -> dict[str, list[str]]:
        """The masks that are usable but deserve a look, by remark."""
        settled = (INVERTED,) if self.foreground else ()
        return {x: self.names[x] for x in _WORTH_A_WARNING if x in self.names and x not in settled}

    def conclude(self, dataset: str) -> None:
        """Refuse an unusable set, and name the masks that deserve a look."""
        if problem := self.problem(dataset):
            raise SodError(problem)
        for text, names in self.notes().items():
            logger.warning("%s: %d mask(s) %s: %s", dataset, len(names), text, some_of(names))
