"""The method's settings. A config is hashable, so it can be a static argument of `jit`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Config:
    """The defaults are the paper's method."""

    size: int = 96  # the side at which the method works
    layers: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 7, 8)  # layer k drops the k - 1 lowest bits
    patch: int = 9
    patch_grid: int = 32  # the side at which patches are taken
    cells: int = 12  # superpixels along each side
    compactness: float = 0.1
    slic_iterations: int = 4
    saturation: float = 0.8  # the quantile of the product that maps to 1
    prior_sigma: float = 0.2  # as a share of the side
    use_pattern: bool = True
    use_colour: bool = True
    use_prior: bool = True
    graph_weight: float = 0.0  # how firmly neighbours agree; 0 skips the graph
    graph_sigma: float = 0.35  # as a share of the mean colour distance between neighbours
    border_weight: float = 1.0  # how firmly the graph holds the border at 0
    combine: Literal["entropy", "mean"] = "entropy"
    snap: bool = False  # repaint the combined map along the first layer's edges
    blur: float = 2.0
    stretch: float = 0.0  # the slope of a final sigmoid; 0 skips it

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))  # `jit` must hash it
        if not 0 < self.saturation <= 1:
            raise ValueError(f"saturation is a quantile from 0 to 1, not {self.saturation}")
        if self.cells < 1 or self.size % self.cells:
            raise ValueError(f"size ({self.size}) must be a multiple of cells ({self.cells})")
        if not self.layers or not set(self.layers) <= set(range(1, 9)):
            raise ValueError(f"layers must be numbers from 1 to 8, not {self.layers}")
        if self.patch % 2 == 0:
            raise ValueError(f"patch must be odd, not {self.patch}")
        if self.combine not in ("entropy", "mean"):
            raise ValueError(f"combine must be 'entropy' or 'mean', not {self.combine!r}")


PAPER = Config()
REFINED = Config(graph_weight=10.0, combine="mean", snap=True, blur=1.0, stretch=16.0)
