"""The shortest output names that differ, even on a disk that ignores case."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath, PurePosixPath

from sod_jax.imaging.finding import normal_form

Names = dict[Path, Path]  # by input


def name_outputs(relatives: Names, suffixes: Mapping[Path, str]) -> Names:
    """From each input's path below the argument that named it, and its output's extension."""
    relatives = _add_folders_if_needed(relatives)
    return _number_repeats(_add_extensions_if_needed(relatives, suffixes), suffixes)


def _add_folders_if_needed(photos: Names) -> Names:
    """With a/x.jpg and b/x.jpg as inputs, all names start below the inputs' common parent."""
    folders = {photo: str(absolute(photo).parent) for photo in photos}
    folders_of_a_stem: dict[str, set[str]] = {}
    for photo, relative in photos.items():
        folders_of_a_stem.setdefault(_key(relative.with_suffix("")), set()).add(folders[photo])
    if all(len(found) == 1 for found in folders_of_a_stem.values()):
        return photos
    return dict(zip(photos, map(Path, below_common_parent(map(absolute, photos))), strict=True))


def below_common_parent(files: Iterable[PurePath]) -> list[str]:
    """What is left of absolute paths. Drives have no parent, so each then stands as a folder."""
    paths = [PurePosixPath("/", *re.findall(r"[^\\/:?]+", x.drive), *x.parts[1:]) for x in files]
    root = posixpath.commonpath([x.parent for x in paths])
    return [str(x.relative_to(root)) for x in paths]


def _add_extensions_if_needed(relatives: Names, suffixes: Mapping[Path, str]) -> Names:
    """x.jpg beside x.png gives x.jpg.png. That may meet a third name, so this repeats."""
    names = {photo: relative.with_suffix(suffixes[photo]) for photo, relative in relatives.items()}
    while True:
        uses = Counter(map(_key, names.values()))
        longer = {
            photo: Path(f"{relatives[photo]}{suffixes[photo]}")
            for photo, name in names.items()
            if uses[_key(name)] > 1
        }
        if longer.items() <= names.items():
            return names
        names |= longer


def _number_repeats(names: Names, suffixes: Mapping[Path, str]) -> Names:
    """X.jpg and x.jpg differ by case alone, so the second gives x.jpg.2.png."""
    seen: Counter[str] = Counter()
    numbered = {}
    for photo, name in names.items():
        seen[_key(name)] += 1
        number = seen[_key(name)]
        numbered[photo] = name.with_suffix(f".{number}{suffixes[photo]}") if number > 1 else name
    return numbered


def absolute(path: Path) -> Path:
    """Without resolving links, which must keep their own names."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _key(path: Path) -> str:
    return normal_form(str(path)).casefold()
