"""Training configs: YAML, read into frozen, typed classes."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from sod_jax.config_text import nested, parse_settings
from sod_jax.data.dataset import DataOptions
from sod_jax.errors import SodError
from sod_jax.models.config import ModelConfig
from sod_jax.models.inference import LARGEST_SIZE, SMALLEST_SIZE
from sod_jax.settings import Section, describe
from sod_jax.text import read_text

SHIPPED = Path(__file__).parent / "configs"

# On the line of the key, or in a list below it.
_UNQUOTED_COLOUR = re.compile(
    r"^\s*foreground\s*:(.*\s|(\s*-.*\n)*\s*-\s+)?#([0-9a-f]{3}){1,2}\s*(,|#|\]|$)",
    re.IGNORECASE | re.MULTILINE,
)

Share = Annotated[float, Field(ge=0, lt=1)]


class OptimizerConfig(Section):
    name: Literal["sgd", "adamw"] = "sgd"
    rate: PositiveFloat = 0.05
    backbone_rate: NonNegativeFloat = 0.005
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    schedule: Literal["linear", "cosine", "poly", "constant"] = "linear"
    warmup: Share = 0.5
    momentum: Share = 0.9
    weight_decay: NonNegativeFloat = 5e-4
    ema: Share = 0.0


class ValidationConfig(Section):
    fraction: Share = 0.05
    data: str | None = None
    every: PositiveInt = 500


class Config(Section):
    """A training run. docs/training.md describes each setting."""

    name: Annotated[str, Field(pattern=r"^[^/\\]*[^/\\.][^/\\]*$")] = "run"
    model: ModelConfig = ModelConfig()
    pretrained: str | None = "auto"
    init: str | None = None
    variant: str | None = None
    data: str | tuple[str, ...] | None = None
    foreground: str | None = None
    image_key: str = "image"
    mask_key: str = "mask"
    targets: tuple[str, ...] = ()
    teacher: str | None = None
    teacher_weight: Annotated[float, Field(ge=0, le=1)] = 0.5
    unlabelled: str | None = None
    patches: PositiveInt = 6
    batch_size: PositiveInt = 32
    accumulate: PositiveInt = 1
    epochs: PositiveFloat = 30.0
    steps: PositiveInt | None = None
    optimizer: OptimizerConfig = OptimizerConfig()
    loss: Literal["bce", "bce_iou", "weighted_bce_iou", "matting"] = "bce"
    augmentation: Literal["paper", "modern", "patch", "none"] = "paper"
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0
    scales: Annotated[tuple[PositiveFloat, ...], Field(min_length=1, max_length=8)] = (1.0,)
    freeze_batch_norm: bool = False
    freeze_encoder: bool = False
    recompute: bool = False
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    validation: ValidationConfig = ValidationConfig()
    log_every: PositiveInt = 20
    checkpoint_every: PositiveInt = 500

    @field_validator("foreground", mode="before")
    @classmethod
    def _join_labels(cls, value: Any) -> Any:
        return ",".join(map(str, value)) if isinstance(value, list) else value

    @field_validator("targets", "scales", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else re.split(r"\s*,\s*", str(value))

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.unlabelled and (not self.teacher or self.targets):
            raise ValueError("unlabelled photos need a teacher, and cannot have targets")
        if self.freeze_encoder and (self.rotation or len(self.scales) > 1):
            raise ValueError(
                "freeze_encoder computes features once, so it has no rotation and one scale"
            )
        if max(self.model.std) < 1:
            raise ValueError("model.mean and model.std are of RGB in 0..255; multiply them by 255")
        if (self.model.task == "edges") != (self.loss == "matting"):
            raise ValueError("the task edges and the loss matting go together")
        if self.model.task == "edges":
            self._suits_a_refiner()
        return self

    def _suits_a_refiner(self) -> None:
        unsuited = {
            "pretrained": self.pretrained,
            "targets": self.targets,
            "unlabelled": self.unlabelled,
            "freeze_encoder": self.freeze_encoder,
            "validation.data": self.validation.data,
            "scales": self.scales != (1.0,),
            f"the augmentation {self.augmentation}": self.augmentation not in ("patch", "none"),
            "a size that is no multiple of 16": self.model.size % 16,
        }
        if names := [name for name, is_set in unsuited.items() if is_set]:
            raise ValueError(f"the task edges does not go with {', '.join(names)}")

    @property
    def data_options(self) -> DataOptions:
        """How its datasets are read."""
        return DataOptions(self.foreground, self.image_key, self.mask_key, self.targets)

    @property
    def step_size(self) -> int:
        """The examples of one update."""
        return self.batch_size * self.accumulate

    def training_sides(self, size: int) -> list[int]:
        """The side of each of `scales`, for a model of this size."""

        def side(scale: float) -> int:
            if scale >= SMALLEST_SIZE:
                return round(scale)
            return size if scale == 1 else max(round(scale * size / 16) * 16, SMALLEST_SIZE)

        sides = sorted({side(scale) for scale in self.scales})
        if sides[-1] > LARGEST_SIZE:
            raise SodError(f"scales reach {sides[-1]} pixels; the limit is {LARGEST_SIZE}")
        return sides


def load_config(source: str | PathLike[str], overrides: Iterable[str] = ()) -> Config:
    """Read a config.

    Args:
        source: a YAML file, or the name of a shipped config.
        overrides: a change to it or several, such as "model.width=64".
    """
    path = _locate(source, Path())
    values = _read(path, ())
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, _, text = override.partition("=")
        if not text.strip():  # as an unset shell variable leaves it
            raise SodError(f"--set takes KEY=VALUE, not {override!r}")
        # To YAML, a colour such as #ff0000 would be a comment.
        is_colour = "#" in text and text.strip()[0] not in "'\"[{"
        value = text if is_colour else parse_settings(text, f"--set {key}", key.strip())
        values = _merge(values, nested(key.strip(), value))
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise SodError(f"config {source}: {describe(error)}") from error


def dump_config(config: Config) -> str:
    """YAML that `load_config` reads back as the same config."""
    lines = []
    for key, value in config.model_dump(mode="json").items():
        if key != "epochs" or config.steps is None:
            lines.append(f"{key}: {json.dumps(value, ensure_ascii=False)}\n")
    return "".join(lines)


def _locate(source: str | PathLike[str], beside: Path) -> Path:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    if isinstance(source, str) and source in shipped:
        return shipped[source]
    path = beside / Path(source).expanduser()
    if not path.is_file():
        raise SodError(f"config {source} is neither a file nor one of: {', '.join(shipped)}")
    return path


def _read(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise SodError(f"config {path} extends itself")
    text = read_text(path)
    if _UNQUOTED_COLOUR.search(text):
        raise SodError(
            f"config {path}: # starts a comment, so quote colours: foreground: '#ff0000'"
        )
    lines = parse_settings(text, f"config {path}")
    if not isinstance(lines, dict):
        raise SodError(f"config {path} must hold 'key: value' lines")
    if "epochs" in lines and lines.get("steps") is not None:
        raise SodError(f"config {path} sets both epochs and steps; keep one")
    values = reduce(_merge, (nested(str(key), x) for key, x in lines.items()), dict[str, Any]())
    base = {}
    if "extends" in values:
        base = _read(_locate(str(values.pop("extends")), path.parent), (*children, path.resolve()))
    return _merge(base, {"name": path.stem, **values})


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    if "epochs" in changes:
        merged.pop("steps", None)  # the later way of stating the length wins
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge(merged[key], value) if both else value
    return merged
