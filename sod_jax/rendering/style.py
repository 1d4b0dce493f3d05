"""What an output looks like, as one value."""

from dataclasses import dataclass
from typing import Any

from sod_jax.errors import SodError

FORMATS = ("map", "mask", "cutout", "overlay")


@dataclass(frozen=True)
class Style:
    """The choices that come after the map.

    Attributes:
        format: one of `FORMATS`.
        background: from `backgrounds.open_background`, to put behind a cut-out.
        crop: keep only the subject's box.
        threshold: make alpha clear below this share, and solid from it on.
        clear_backdrop: also clear enclosed areas that match a plain backdrop.
    """

    format: str = "map"
    background: Any = None
    crop: bool = False
    threshold: float | None = None
    clear_backdrop: bool = False

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise SodError(f"format must be one of {', '.join(FORMATS)}, not {self.format!r}")
        if self.background is not None and self.format != "cutout":
            raise SodError(f"a background goes behind a cutout, not a {self.format}")
        if self.threshold is not None and not 0 < self.threshold <= 1:
            raise SodError(f"threshold must be above 0 and at most 1, not {self.threshold:g}")
        if self.threshold is not None and self.format == "map":
            raise SodError("a map has no threshold; use the format mask")

    @classmethod
    def implied(cls, format: str | None = None, **choices: Any) -> "Style":
        """With no format given, the one that the other choices are meant for."""
        is_cutout = choices.get("background") is not None or choices.get("crop")
        if is_cutout or choices.get("clear_backdrop"):
            return cls(format or "cutout", **choices)
        return cls(format or ("map" if choices.get("threshold") is None else "mask"), **choices)

    @property
    def is_transparent(self) -> bool:
        return self.format == "cutout" and self.background is None

    @property
    def is_exact(self) -> bool:
        """Whether its pixels are measurements, which a file should not round."""
        return self.format in ("map", "mask")

    def describe(self) -> dict[str, Any]:
        """JSON values that differ whenever the pictures would."""
        return vars(self) | {"background": self.background and self.background.digest}
