"""The base of every group of settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

# Keys of a config, as `--set` names them.
CHANGING_NO_WEIGHT = ("name", "log_every", "checkpoint_every", "recompute", "validation.every")
# The keys that may hold paths, in the form that `model_dump` excludes.
PATHS: dict[str, Any] = {
    **dict.fromkeys(("data", "init", "pretrained", "teacher", "unlabelled"), True),
    "validation": {"data"},
}


class Section(BaseModel):
    """Frozen, typed settings, among which an unknown key is an error."""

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


def describe(error: ValidationError) -> str:
    """Every problem on one line, each with its key."""
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown key {key}")
        else:
            problems.append(f"{key} cannot be {problem['input']!r} ({cause})" if key else cause)
    return "; ".join(problems)
