"""Training, validation and test splits: their usual names, and lists of their members."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Literal

from sod_jax.errors import SodError, some_of
from sod_jax.imaging.finding import normal_form
from sod_jax.text import read_text

Split = Literal["train", "val", "test"]

LIST_SUFFIXES = (".txt", ".lst", ".list")
_WORDS: dict[Split, str] = {
    "train": "train|training|trn|tr",
    "val": "val|valid|validation|validate|dev|vd",
    "test": "test|testing|eval|evaluation|te|ts",
}
_LIST_WORD = re.compile("(list|set|split|name|id|file|image|img|pair|data|dataset)s?")
_LIST_FOLDER = re.compile(r"(image_?sets?|splits?|lists?|segmentation|main)", re.IGNORECASE)


def split_named(name: str) -> Split | None:
    """The split that a folder's or a list's name announces: `val`, `train2017`, `DUTS-TE`."""
    words = _words(name)
    found = [
        split
        for split, pattern in _WORDS.items()
        if any(re.fullmatch(f"({pattern})(set|list|data|dataset)?", word) for word in words)
    ]
    return found[0] if len(found) == 1 else None


def by_split(paths: Iterable[Path]) -> dict[Split, list[Path]]:
    """The folders among `paths` that name a split. Several may share one, as test1 and test2 do."""
    found: dict[Split, list[Path]] = {}
    for path in sorted(paths):
        if split := split_named(path.name):
            found.setdefault(split, []).append(path)
    return found


def split_lists(lists: Iterable[Path]) -> dict[Split, Path]:
    """The lists that are named after a split and nothing else, unlike `test_notes.txt`."""
    found: dict[Split, Path] = {}
    for path in sorted(lists, key=lambda path: (len(path.parts), len(path.name))):
        others = [word for word in _words(path.stem) if not split_named(word)]
        if (split := split_named(path.stem)) and all(map(_LIST_WORD.fullmatch, others)):
            found.setdefault(split, path)
    return found


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def find_lists(folder: Path) -> list[Path]:
    """The lists in a dataset's folder, or else in its `splits` or `ImageSets/Segmentation`."""
    entries = sorted(folder.iterdir())
    lists = [path for path in entries if path.suffix.lower() in LIST_SUFFIXES and path.is_file()]
    below = [path for path in entries if _LIST_FOLDER.fullmatch(path.name) and path.is_dir()]
    if split_lists(lists) or not below:
        return lists
    return lists + find_lists(below[-1])  # Segmentation comes after Main, which lists other photos


def folder_of(names: Path) -> Path:
    """The dataset that a list belongs to."""
    folder = names.parent
    while _LIST_FOLDER.fullmatch(folder.name):
        folder = folder.parent
    return folder


def read_lists(lists: Mapping[Split, Path], known: Collection[str]) -> dict[Split, set[str]]:
    """Each list's names. No pair that trains may be in another list."""
    members = {split: read_list(path, known) for split, path in lists.items()}
    for split in members.keys() - {"train"}:
        if shared := sorted(members[split] & members.get("train", set())):
            raise SodError(
                f"{lists['train']} and {lists[split].name} overlap in {len(shared)} pair(s) "
                f"({some_of(shared)}); remove them from one of the lists"
            )
    return members


def read_list(path: Path, known: Collection[str]) -> set[str]:
    """The `known` names that a list holds: one a line, or all on one line."""
    text = normal_form(read_text(path)).replace("\\", "/")
    lines = {
        number: line.strip()
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip() and (_match(line.strip(), known) or not line.strip().startswith("#"))
    }
    listed, unknown = set(), []
    for number, line in lines.items():
        entries = [line] if _match(line, known) else re.findall(r"[^\s,;\[\]]+", line) or [line]
        names = [_match(entry, known) for entry in entries]
        is_row_of_names = len(set(names) - {None}) > 1
        if is_row_of_names and len(lines) > 1:
            raise SodError(f"line {number} of {path} names several pairs; put one on each line")
        # Otherwise, further columns hold a mask's path or a label.
        for entry, name in list(zip(entries, names, strict=True))[: None if is_row_of_names else 1]:
            if name is None:
                unknown.append(f"{entry!r} (line {number})")
            else:
                listed.add(name)
    if unknown:
        raise SodError(f"{path} names files that are not there: {some_of(unknown)}")
    if not listed:
        raise SodError(f"{path} lists no files")
    return listed


def _match(entry: str, known: Collection[str]) -> str | None:
    """An entry is a name, perhaps with folders before it and an extension after it."""
    parts = PurePosixPath(entry.strip("\"'")).parts
    for start in range(len(parts)):
        relative = "/".join(parts[start:])
        if start and re.search(r"[\s,;]", "/".join(parts[:start])) and "." in parts[start - 1]:
            break  # that was the end of one column, and this is the next
        for name in (relative, re.sub(r"\.\w+$", "", relative)):
            if name in known:
                return name
    return None
