"""Text that people wrote: files, and names."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from sod_jax.errors import SodError


def read_text(path: Path) -> str:
    """Text in whichever encoding an editor saved it."""
    from charset_normalizer import from_path

    text = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None:
        raise SodError(f"{path} is not a text file; save it as UTF-8")
    return str(text)


def split_label(argument: str) -> tuple[str | None, str]:
    """NAME=PATH as its two parts. A path that exists as it is written has no name."""
    # From the left, since both sides may hold the sign, as in `seed=1=runs/seed=1`.
    cuts = [
        (argument[:i], argument[i + 1 :]) for i, sign in enumerate(argument) if sign == "=" and i
    ]
    if not cuts or os.path.lexists(argument):
        return None, argument
    return next((cut for cut in cuts if Path(cut[1]).expanduser().exists()), cuts[0])


def file_name(name: str) -> str:
    """A user's name in a form that is safe in any file system."""
    return re.sub(r"[^\w-]+", "_", name).strip("_")[-80:] or "unnamed"


def file_names(names: Iterable[str]) -> dict[str, str]:
    """For each of users' names, a `file_name` that is unlike the others."""
    safe: dict[str, str] = {}
    for name in dict.fromkeys(names):
        stem = file_name(name)
        while stem.casefold() in (taken.casefold() for taken in safe.values()):
            stem += "-2"
        safe[name] = stem
    return safe
