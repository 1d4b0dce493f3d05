"""A folder, or one of its splits, as a dataset."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from sod_jax.data import lists
from sod_jax.data.dataset import DataOptions, Dataset, Pair
from sod_jax.data.layouts import Files, find_files
from sod_jax.data.splits import Split, split_by_folders, split_named
from sod_jax.errors import SodError, some_of
from sod_jax.imaging.finding import find_images

logger = logging.getLogger(__name__)

Purpose = Split | Literal["all"]

_LAYOUTS = "a dataset holds images/ and masks/, or JPEGs beside PNG masks, with matching names"
_SUITABLE: dict[Split, tuple[Split, ...]] = {
    "train": ("train",),
    "val": ("val", "test"),
    "test": ("test", "val"),
}


@dataclass(frozen=True)
class Folder:
    """All of a dataset folder's files, and how it divides them."""

    path: Path
    options: DataOptions
    files: Files
    splits: dict[Split, set[str]]
    lists: list[Path]

    def dataset(self, names: set[str], part: str, need_photos: bool | None) -> Dataset:
        """Pair up some of the files. `part` names them, if they are not all."""
        # A split's own folder is no part of its pairs' names.
        tops = {name.partition("/")[0] + "/" for name in names}
        prefix = top if len(tops) == 1 and split_named(top := min(tops)) else ""
        files = self.files.renamed({name: name.removeprefix(prefix) for name in names})
        _require_pairs(files, self.path, bool(files.photos) if need_photos is None else need_photos)
        pairs = [
            Pair(name, files.photos.get(name), mask, tuple(x[name] for x in files.targets.values()))
            for name, mask in sorted(files.masks.items())
        ]
        is_whole = len(names) == len(self.files.names)
        place = self.path.resolve() if is_whole else self.path.resolve() / part
        name = "/".join(place.parts[-1 if is_whole else -2 :])
        other_files = [*self.lists, *self.files.paths()]
        return Dataset(name, str(place), pairs, self.options, other_files, place)


def open_folder(
    path: Path, options: DataOptions, *, purpose: Purpose, need_photos: bool | None
) -> Dataset:
    """The part of a folder that suits `purpose`. `path` may also be a list, or FOLDER:SPLIT."""
    if path.is_file() and path.suffix.lower() in lists.SUFFIXES:
        return _open_list(path, options, need_photos)
    place, _, word = str(path).rpartition(":")
    if not path.exists() and place and (asked := split_named(word)):
        folder = scan(Path(place), options)
        if asked not in folder.splits:
            raise SodError(f"{place} has no {asked} split")
        return folder.dataset(folder.splits[asked], asked, need_photos)

    folder = scan(path, options)
    if not folder.splits:
        _name_unread_lists(path)
    if purpose == "all" or not folder.splits:
        # Competitions publish their test photos without masks.
        test = folder.splits.get("test", set())
        names = folder.files.names - (set() if test & folder.files.masks.keys() else test)
        if folder.splits:  # PASCAL VOC has many photos that no list names and no mask marks
            names &= set(folder.files.masks).union(*folder.splits.values())
        return folder.dataset(names, "labelled", need_photos)
    if left_out := sorted(folder.files.names.difference(*folder.splits.values())):
        logger.warning(
            "%d pair(s) of %s are in no split: %s", len(left_out), path, some_of(left_out, 3)
        )
    if split := next((x for x in _SUITABLE[purpose] if x in folder.splits), None):
        if split != purpose:
            logger.warning("%s has no %s split, so its %s split is used", path, purpose, split)
        return folder.dataset(folder.splits[split], split, need_photos)
    only = next(iter(folder.splits))
    raise SodError(
        f"{path} has a {only} split but no {purpose} split; to use those pairs all the same, "
        f"name them as {path}:{only}"
    )


def scan(path: Path, options: DataOptions, *, named_list: Path | None = None) -> Folder:
    """Find a folder's files and splits. A list has the last word over a folder's name.

    With a `named_list`, only the lists that it must agree with count.
    """
    if not path.is_dir():
        raise SodError(f"dataset {path} is not a folder")
    files, depth = find_files(path, options.targets), len(path.parts)
    if not files.masks:
        raise SodError(f"found no masks in {path}; {_LAYOUTS}")
    texts = lists.find_lists(path, {file.parts[depth] for file in files.paths()})
    counted = lists.of_the_same_fold(texts, named_list, path) if named_list else texts
    listed = lists.read_splits(counted, _spellings(files)) if counted else {}
    in_a_list = set[str]().union(*listed.values())
    members = {split: names - in_a_list for split, names in split_by_folders(files.names).items()}
    members = {split: names for split, names in (members | listed).items() if names}
    if members and (rest := files.names.difference(*members.values())):
        members.setdefault("train", rest)
    return Folder(path, options, files, members, texts)


def _name_unread_lists(path: Path) -> None:
    """DAVIS keeps several sets of splits, by year or by size, so none can be chosen for it."""
    if unread := [x for x in sorted(path.glob("ImageSets/*/*.txt")) if split_named(x.stem)]:
        logger.warning(
            "all of %s is used; for one split, name its list as the dataset: %s",
            *(path, some_of(unread, 3)),
        )


def _open_list(path: Path, options: DataOptions, need_photos: bool | None) -> Dataset:
    """A list lies in its dataset's folder, or one or two folders down."""
    above = [path.parent, *path.absolute().parents[1:3]]
    root = next((x for x in above if any(find_images(x))), path.parent)
    folder = scan(root, options, named_list=path)
    names = lists.read_list(path, _spellings(folder.files))
    dataset = replace(folder, lists=[*folder.lists, path]).dataset(names, path.stem, need_photos)
    return replace(dataset, origin=str(path.parent.resolve() / path.name))


def _spellings(files: Files) -> lists.Known:
    """A list may name a pair by its mask, or leave out a folder that is not needed to find it."""
    shorter = [(name.partition("/")[2], name) for name in files.names if "/" in name]
    shorter += [(mask.stem, name) for name, mask in files.masks.items()]
    meanings: dict[str, set[str]] = {}
    for spelling, name in shorter:
        meanings.setdefault(spelling, set()).add(name)
    unambiguous = {spelling: min(names) for spelling, names in meanings.items() if len(names) == 1}
    return unambiguous | {name: name for name in files.names}


def _require_pairs(files: Files, folder: Path, need_photos: bool) -> None:
    if not files.masks or (need_photos and not files.photos):
        wanted = "pairs of photos and masks" if need_photos else "masks"
        raise SodError(f"found no {wanted} in {folder}; {_LAYOUTS}")
    if files.photos and not files.photos.keys() & files.masks.keys():
        photo, mask = (min(x.values()).relative_to(folder) for x in (files.photos, files.masks))
        raise SodError(
            f"nothing pairs up in {folder}: photos have names like {photo}, and masks like {mask}; "
            "their names must match, apart from one suffix and the extension"
        )
    lacking = {
        "photo(s) lack a mask": [x for name, x in files.photos.items() if name not in files.masks],
        "mask(s) lack a photo": [
            x for name, x in files.masks.items() if need_photos and name not in files.photos
        ],
    }
    for kind, index in files.targets.items():
        lacking[f"mask(s) lack a file in {kind}"] = [
            x for k, x in files.masks.items() if k not in index
        ]
    problems = [
        f"{len(paths)} {what}: {some_of([path.relative_to(folder) for path in paths])}"
        for what, paths in lacking.items()
        if paths
    ]
    if problems:
        raise SodError(f"unpaired files in {folder}: {'; '.join(problems)}")
