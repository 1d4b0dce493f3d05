"""Text files that list a dataset's pairs."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from sod_jax.data.layouts import subfolders_of
from sod_jax.data.splits import Split, split_named
from sod_jax.errors import SodError, some_of
from sod_jax.imaging import finding
from sod_jax.text import read_text

SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
_HEADING = re.compile(r"\W*(image|img|photo|file|name|id|path)(s|_?(id|name|path|file))?\W*", re.I)

Known = Mapping[str, str]  # each way to write a pair, and its name


def find_lists(folder: Path, holds_images: Iterable[str]) -> list[Path]:
    """The text files of a dataset, in its folder and in those beside its photos and masks."""
    places = [folder, *(x for x in subfolders_of(folder) if x.name not in holds_images)]
    places += [x / "Segmentation" for x in places if (x / "Segmentation").is_dir()]
    return [x for place in places for x in sorted(filter(_is_a_list, place.iterdir()))]


def _is_a_list(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def of_the_same_fold(lists: list[Path], named: Path, root: Path) -> list[Path]:
    """The lists that divide the pairs together with `named`, if a split's name is all of its own.

    Those lie beside it or in the root. A training list also answers to other folders' test lists,
    unless such a folder has a training list too, and so is another fold.
    """
    split = split_named(named.stem.lower()) if named.stem.isalpha() else None
    if split is None:
        return []
    own = sorted(filter(_is_a_list, named.parent.iterdir()))
    others = [x for x in lists if not x.parent.samefile(named.parent)]
    folds = {x.parent for x in others if _trains(x)}
    in_root = [x for x in others if x.parent == root]
    if split == "train":
        tests = [x for x in others if split_named(x.stem) == "test" and x.parent not in folds]
        return [named, *(x for x in dict.fromkeys(own + in_root + tests) if not _trains(x))]
    # The root's training list holds all that a fold divides anew.
    return own + [x for x in in_root if not (_trains(x) and any(map(_trains, own)))]


def _trains(path: Path) -> bool:
    return split_named(path.stem) == "train"


def read_splits(lists: Iterable[Path], known: Known) -> dict[Split, set[str]]:
    """The members of each split that has lists. No pair that trains may be in another list."""
    found: dict[Split, list[Path]] = {}
    for path in lists:
        split = split_named(path.stem)
        # `test.txt` must be a list, whereas `test_notes.txt` may be prose.
        if split and (path.stem.lower() == split or _starts_as_a_list(path, known)):
            found.setdefault(split, []).append(path)
    if "train" in found:  # train.txt counts, and not trainval.txt or train_extra.txt beside it
        found["train"] = [min(found["train"], key=lambda path: len(path.stem))]
    members = {
        split: {name for path in paths for name in read_list(path, known)}
        for split, paths in found.items()
    }
    if "train" in members and "val" in found["train"][0].stem.lower():
        members["train"] -= members.get("val", set())
    for split in members.keys() - {"train"}:
        if shared := sorted(members[split] & members.get("train", set())):
            names = [x.name for x in found[split] if read_list(x, known).intersection(shared)]
            raise SodError(
                f"{found['train'][0]} and {some_of(names)} overlap in "
                f"{len(shared)} pair(s) ({some_of(shared)}); remove them from one of the lists, "
                "or if these are separate folds, name one fold's list as the dataset"
            )
    return members


def read_list(path: Path, known: Known) -> set[str]:
    """The pairs that a list holds: one a line, or all on one line."""
    listed, unknown, rows = set(), [], _rows(path, known)
    for number, entries in rows.items():
        names = [_match(entry, known) for entry in entries]
        is_a_table = len(rows) > 1 or len({bool(PurePosixPath(x).suffix) for x in entries}) > 1
        if is_a_table and len(set(names) - {None}) > 1:
            raise SodError(
                f"line {number} of {path} names several pairs; "
                "put one on each line, with no column of row numbers"
            )
        for entry, name in list(zip(entries, names, strict=True))[: 1 if len(rows) > 1 else None]:
            if name is None:
                unknown.append(f"{entry!r} (line {number})")
            else:
                listed.add(name)
    if unknown:
        raise SodError(f"{path} names files that are not there: {some_of(unknown)}")
    if not listed:
        raise SodError(f"{path} lists no files")
    return listed


def _starts_as_a_list(path: Path, known: Known) -> bool:
    return any(_match(entries[0], known) for entries in list(_rows(path, known).values())[:20])


def _rows(path: Path, known: Known) -> dict[int, list[str]]:
    """Each line's entries, by its number, without comments and a heading."""
    rows: dict[int, list[str]] = {}
    for number, line in enumerate(finding.normal_form(read_text(path)).splitlines(), 1):
        entries = _entries(line.strip().replace("\\", "/"), known)
        is_remark = entries[0].startswith("#") or (not rows and _HEADING.fullmatch(entries[0]))
        if entries[0] and (_match(entries[0], known) or not is_remark):
            rows[number] = entries
    return rows


def _entries(line: str, known: Known) -> list[str]:
    """A line's first column, and any others that may name a pair, as a label does not."""
    columns = [x.strip("\"'") for x in re.findall(r"[^\s,;\[\]]+", line)]
    is_one_name = line in known or _without_extension(line) in known
    if is_one_name or not columns or (not _match(columns[0], known) and _match(line, known)):
        return [line]
    return [x for x in columns if _may_name_a_pair(x, columns[0], known)]


def _may_name_a_pair(column: str, first: str, known: Known) -> bool:
    own, model = PurePosixPath(column), PurePosixPath(first)
    is_picture = own.suffix.lower() in finding.SUFFIXES and bool(_match(column, known))
    if own.parent == model.parent:
        return own.suffix == model.suffix or is_picture
    return is_picture and first == model.stem  # a bare first column may only number the rows


def _match(entry: str, known: Known) -> str | None:
    """An entry is a name, perhaps with folders before it and an extension after it."""
    parts = PurePosixPath(entry.strip("\"'")).parts
    for start in range(len(parts)):
        relative = "/".join(parts[start:])
        for spelling in (relative, _without_extension(relative)):
            if spelling in known:
                return known[spelling]
    return None


def _without_extension(name: str) -> str:
    return re.sub(r"\.\w+$", "", name)
