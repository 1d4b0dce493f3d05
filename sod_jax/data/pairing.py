"""Matching files by name, when one side has a suffix such as `_mask` or `_sal_fuse`."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from sod_jax.errors import SodError, some_of

Index = dict[str, Path]  # files by their relative path, without the extension


def match_names(wanted: Collection[str], files: Mapping[str, Path]) -> Index:
    """`files`, renamed so that as many as possible have a `wanted` name.

    With the names `1`, `2` and the files `1_gt`, `2_gt`, the files lose their suffix.
    """
    if all(name in files for name in wanted):
        return dict(files)
    options = [
        {name.removesuffix(theirs) + ours: path for name, path in files.items()}
        for ours in _shared_suffixes(wanted)
        for theirs in _shared_suffixes(files)
    ]
    best = max(options, key=lambda option: sum(name in option for name in wanted))
    if not any(name in best for name in wanted):
        _refuse_several_suffixes(wanted, files)
    return best


def suffixed_files(stem: str, files: Mapping[str, Path]) -> list[str]:
    """The names of the files that go on from `stem`, as `1_pred.png` does from `1`."""
    start = re.compile(re.escape(stem) + "[-_. ]")
    return [path.name for name, path in files.items() if start.match(name)]


def _shared_suffixes(names: Collection[str]) -> list[str]:
    """The endings that all names share, shortest first. None cuts into a word or a number."""
    shared = os.path.commonprefix([name[::-1] for name in names])[::-1]  # noqa: RUF071
    starts = re.finditer(r"[-_. ]|(?<![^\W\d])[^\W\d]", shared)  # a separator, or a first letter
    suffixes = [shared[start.start() :] for start in starts if "/" not in shared[start.start() :]]
    return ["", *(x for x in reversed(suffixes) if x not in names and _starts_a_word(x, names))]


def _starts_a_word(suffix: str, names: Collection[str]) -> bool:
    """`1mask` ends in a word of its own, but `cat` and `bat` do not end in `at`."""
    return not suffix[0].isalpha() or not any(x[-len(suffix) - 1].isalpha() for x in names)


def _refuse_several_suffixes(wanted: Collection[str], files: Mapping[str, Path]) -> None:
    first = min(wanted, default="")
    rivals = suffixed_files(first, files)
    if first and len(rivals) > 1:
        raise SodError(
            f"several files could belong to {first} ({some_of(rivals, 3)}); keep one kind"
        )
