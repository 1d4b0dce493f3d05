"""How to predict, as one value that results record."""

from dataclasses import dataclass

from sod_jax.errors import SodError
from sod_jax.runtime import PRECISIONS

SMALLEST_SIZE, LARGEST_SIZE = 32, 4096


@dataclass(frozen=True)
class Inference:
    """The choices that are not the model's. A loaded model holds them with nothing left open.

    Attributes:
        size: the side that photos are resized to; None for the model's own.
        flip: also run on the mirrored photo, and average.
        precision: "float32", "bfloat16", or "auto" for bfloat16 on accelerators that have it.
    """

    size: int | None = None
    flip: bool = False
    precision: str = "auto"

    def __post_init__(self) -> None:
        if self.size is not None and self.size not in range(SMALLEST_SIZE, LARGEST_SIZE + 1):
            raise SodError(f"size must be from {SMALLEST_SIZE} to {LARGEST_SIZE}, not {self.size}")
        if self.precision not in PRECISIONS:
            raise SodError(
                f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}"
            )
