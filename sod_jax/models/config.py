"""The description of a network that every checkpoint and weights file holds."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from gcpa_jax.backbones.catalogue import BACKBONES, IMAGENET_MEAN, IMAGENET_STD
from sod_jax.models.inference import LARGEST_SIZE, SMALLEST_SIZE
from sod_jax.settings import Section


class ModelConfig(Section):
    """The architecture and its preprocessing. docs/training.md describes each setting."""

    task: Literal["saliency", "edges"] = "saliency"
    backbone: str = "resnet50"
    width: PositiveInt = 256
    size: Annotated[int, Field(ge=SMALLEST_SIZE, le=LARGEST_SIZE)] = 320
    positions: PositiveInt | None = None
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = IMAGENET_STD
    aggregation: Literal["fia", "concat"] = "fia"
    refinement: bool = True
    head_attention: bool = True
    context: Literal["per_stage", "shared", "none"] = "per_stage"
    low_kernel: Literal[1, 3] = 3

    @field_validator("backbone")
    @classmethod
    def _is_in_the_catalogue(cls, name: str) -> str:
        name = name.replace("resnet-", "resnet")
        if name not in BACKBONES:
            raise ValueError(f"choose from {', '.join(BACKBONES)}")
        return name

    @property
    def channels(self) -> int:
        """Of the network's input. An edge refiner sees a coarse map beside the photo."""
        return 4 if self.task == "edges" else 3

    @property
    def position_grid(self) -> int:
        """The side of DINOv2's stored position embeddings: a token to 16 pixels, unless set."""
        return self.positions or -(-self.size // 16)

    def resized(self, size: int) -> "ModelConfig":
        """The same architecture, with another size as its own."""
        if size == self.size:
            return self
        return self.model_copy(update={"size": size, "positions": self.position_grid})
