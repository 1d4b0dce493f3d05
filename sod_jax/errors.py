"""Errors that a user can put right, each a single line."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class SodError(Exception):
    """Bad input or a failed operation. The message names the cause."""

    exit_code = 1


class TooLargeError(SodError):
    """Input past a stated limit."""


def some_of(names: Sequence[object], limit: int = 10) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(str(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def first_line(error: BaseException) -> str:
    """The gist of a library's error."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def require(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise SodError(
            f"this needs the {extra} extra ({first_line(error)}); "
            f'in a clone of sod-jax, run: pip install ".[{extra}]"'
        ) from error


@contextmanager
def explain_out_of_memory(advice: str) -> Iterator[None]:
    """Replace XLA's pages about a failed allocation with what to do about it."""
    try:
        yield
    except MemoryError as error:
        raise SodError(f"out of memory: {advice}") from error
    except (RuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
            raise SodError(f"out of device memory: {advice}") from error
        raise
