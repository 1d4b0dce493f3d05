"""YAML as people type it, turned into the nested values of a config."""

from datetime import date
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from sod_jax.errors import SodError, first_line
from sod_jax.settings import PATHS

_TEXT_KEYS = {"name", "extends", *PATHS} - {"validation"}
_MAY_BE_NOTHING = ("init", "pretrained", "teacher", "unlabelled")
_SECTIONS = ("model", "optimizer", "validation")


def parse_settings(text: str, origin: str, key: str | None = None) -> Any:
    """The values in `text`, which with a `key` is that one setting's value."""
    try:
        typed, spelt = (YAML(typ=kind, pure=True).load(text) for kind in ("safe", "base"))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise SodError(f"{origin}, line {line}: {error.problem}") from error
    except (YAMLError, ValueError) as error:
        raise SodError(f"{origin}: {first_line(error)}") from error
    return _as_meant(typed, spelt, key or "")


def nested(key: str, value: Any) -> dict[str, Any]:
    """`a.b` and 1 give {"a": {"b": 1}}."""
    first, dot, rest = key.partition(".")
    return {first: nested(rest, value) if dot else value}


def _as_meant(typed: Any, spelt: Any, key: str) -> Any:
    """To YAML, the folder 2024_01 is the number 202401, and the name 1.10 is 1.1."""
    key = key.rpartition(".")[2]
    if isinstance(typed, dict):
        return {x: _as_meant(value, spelt.get(x, value), str(x)) for x, value in typed.items()}
    if isinstance(typed, list):
        return [_as_meant(*item, key) for item in zip(typed, spelt, strict=False)]
    if key in _MAY_BE_NOTHING and typed in ("none", "None"):
        return None
    if key in _SECTIONS and typed is None:  # all its lines are commented out
        return {}
    is_misread = isinstance(typed, int | float | date) and not isinstance(typed, bool)
    return spelt if is_misread and key in _TEXT_KEYS else typed
