"""What can only be judged on all of one method's maps, once they are counted."""

import logging
from dataclasses import dataclass, field

import numpy as np

from sod_jax.errors import SodError, some_of
from sod_jax.evaluation.counting import CountedMap, CountedPair
from sod_jax.levels import LEVELS

logger = logging.getLogger(__name__)


@dataclass
class MapAudit:
    """How one method's maps fit their masks."""

    resized: int = 0
    inverted: int = 0
    sideways: list[str] = field(default_factory=list)
    seen: set[tuple[int, ...]] = field(default_factory=set)  # up to two

    def add(self, pair: CountedPair, counted: CountedMap) -> None:
        self.resized += counted.shape != pair.shape
        self.inverted += _is_darker_inside(counted.counts)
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
        if self.inverted >= max(0.75 * images, 3):
            logger.warning(
                "%s: %d of %d maps look inverted, being darker on the object than around it",
                *(subject, self.inverted, images),
            )
        if self.resized:
            turned = f"; {count} look turned: {names}" if count and not at_a_networks_size else ""
            logger.warning(
                "%s: %d map(s) were resized to their mask's size%s", subject, self.resized, turned
            )


def _is_darker_inside(counts: np.ndarray) -> bool:
    by_class = counts.sum(0)
    (outside, inside), (sum_outside, sum_inside) = by_class.sum(1), by_class @ np.arange(LEVELS)
    return int(sum_inside) * int(outside) < int(sum_outside) * int(inside)
