"""How to predict, as one value that results record, and the qualities that name its presets."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from sod_jax.errors import SodError
from sod_jax.runtime import PRECISIONS

SMALLEST_SIZE, LARGEST_SIZE = 32, 4096


class Quality(NamedTuple):
    scale: float = 1  # of a network's own size
    flip: bool = False
    is_fine: bool = False


QUALITIES = {
    "fast": Quality(7 / 12),
    "plain": Quality(),
    "fine": Quality(is_fine=True),
    "best": Quality(7 / 6, flip=True, is_fine=True),
}


def require_quality(quality: str | None) -> None:
    if quality is not None and quality not in QUALITIES:
        raise SodError(f"quality must be one of {', '.join(QUALITIES)}, not {quality!r}")


@dataclass(frozen=True)
class Inference:
    """The choices that are not the model's. A loaded model holds them with nothing left open.

    Attributes:
        size: the side that photos are resized to; None for the model's own.
        flip: also run on the mirrored photo, and average.
        precision: "float32", "bfloat16", or "auto" for bfloat16 on accelerators that have it.
        second_look: run a network again, on the subject alone.
        edges: turn the map into an alpha matte with the edge refiner.
        clear_empty: give an empty map for a scene that the model knows to be empty.
        clear_backdrop: take a plain backdrop out before the edges are refined.
    """

    size: int | None = None
    flip: bool = False
    precision: str = "auto"
    second_look: bool = False
    edges: bool = False
    clear_empty: bool = False
    clear_backdrop: bool = False

    def __post_init__(self) -> None:
        if self.size is not None and self.size not in range(SMALLEST_SIZE, LARGEST_SIZE + 1):
            raise SodError(f"size must be from {SMALLEST_SIZE} to {LARGEST_SIZE}, not {self.size}")
        if self.precision not in PRECISIONS:
            raise SodError(
                f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}"
            )

    def at(self, quality: str, own_size: int) -> "Inference":
        """These choices, with those of a quality added. A size that is set stays."""
        scale, flip, is_fine = QUALITIES[quality]
        scaled = min(max(round(scale * own_size / 16) * 16, SMALLEST_SIZE), LARGEST_SIZE)
        return replace(
            self,
            size=self.size or (own_size if scale == 1 else scaled),
            flip=self.flip or flip,
            second_look=is_fine,
            edges=is_fine,
            clear_empty=is_fine,
        )
