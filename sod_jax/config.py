"""Training configs: YAML, read into frozen, typed classes."""

import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from sod_jax.errors import SodError, first_line
from sod_jax.files import read_text

SHIPPED = Path(__file__).parent / "configs"

Share = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _booleans_are_not_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise ValueError("this is not a true-or-false setting")
        return value


class ModelConfig(Section):
    """The architecture and its preprocessing. Every checkpoint and weights file holds one."""

    backbone: Literal["resnet50", "resnet18", "tiny", "dinov2-small", "dinov2-base"] = "resnet50"
    width: PositiveInt = 256
    size: Annotated[int, Field(ge=32, le=4096)] = 320
    mean: tuple[float, float, float] = (123.675, 116.28, 103.53)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (58.395, 57.12, 57.375)
    aggregation: Literal["fia", "concat"] = "fia"
    refinement: bool = True
    head_attention: bool = True
    context: Literal["per_stage", "shared", "none"] = "per_stage"
    low_kernel: Literal[1, 3] = 3


class OptimizerConfig(Section):
    name: Literal["sgd", "adamw"] = "sgd"
    rate: PositiveFloat = 0.05
    backbone_rate: NonNegativeFloat = 0.005
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    warmup: Share = 0.5
    momentum: Share = 0.9
    weight_decay: NonNegativeFloat = 5e-4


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
    data: str | None = None
    foreground: str | None = None
    image_key: str = "image"
    mask_key: str = "mask"
    batch_size: PositiveInt = 32
    epochs: PositiveFloat = 30.0
    steps: PositiveInt | None = None
    optimizer: OptimizerConfig = OptimizerConfig()
    loss: Literal["bce", "bce_iou"] = "bce"
    augmentation: Literal["paper", "modern", "none"] = "paper"
    freeze_batch_norm: bool = False
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    validation: ValidationConfig = ValidationConfig()
    log_every: PositiveInt = 20
    checkpoint_every: PositiveInt = 500

    @field_validator("foreground", mode="before")
    @classmethod
    def _join_labels(cls, value: Any) -> Any:
        return ",".join(map(str, value)) if isinstance(value, list) else value


def load_config(source: str | PathLike[str], overrides: Iterable[str] = ()) -> Config:
    """Read a YAML file or a shipped config, then apply overrides such as "model.width=64"."""
    path = _locate(source, Path())
    values = _read(path, ())
    for override in overrides:
        key, _, text = override.partition("=")
        if not text.strip():  # as an unset shell variable leaves it
            raise SodError(f"--set takes KEY=VALUE, not {override!r}")
        # To YAML, a colour such as #ff0000 would be a comment.
        value: Any = text if text.startswith("#") else _parse(text, f"--set {key}")
        for part in reversed(key.strip().split(".")):
            value = {part: value}
        values = _merge(values, value)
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


def describe(error: ValidationError) -> str:
    """Every problem on one line, each with its key."""
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown key {key}")
        else:
            problems.append(f"{key} cannot be {problem['input']!r} ({problem['msg']})")
    return "; ".join(problems)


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
    values = _parse(read_text(path), f"config {path}")
    if not isinstance(values, dict):
        raise SodError(f"config {path} must hold 'key: value' lines")
    if "epochs" in values and values.get("steps") is not None:
        raise SodError(f"config {path} sets both epochs and steps; keep one")
    base = {}
    if "extends" in values:
        base = _read(_locate(str(values.pop("extends")), path.parent), (*children, path.resolve()))
    return _merge(base, {"name": path.stem, **values})


def _parse(text: str, origin: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise SodError(f"{origin}, line {line}: {error.problem}") from error
    except (YAMLError, ValueError) as error:
        raise SodError(f"{origin}: {first_line(error)}") from error


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    if "epochs" in changes:
        merged.pop("steps", None)  # the later way of stating the length wins
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge(merged[key], value) if both else value
    return merged
