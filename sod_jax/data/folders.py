"""A folder, or one of its splits, as a dataset."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sod_jax.data import splits
from sod_jax.data.dataset import DataOptions, Dataset, Pair
from sod_jax.data.layouts import Files, find_files, join_files
from sod_jax.data.splits import Split
from sod_jax.errors import SodError, some_of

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
    files: Files  # where folders make the splits, names start with `train/` and so on
    splits: dict[Split, Files]
    lists: list[Path]

    def dataset(self, files: Files, part: str | None, need_photos: bool | None) -> Dataset:
        """Pair up some of the files. `part` names them, if they are not all."""
        _require_pairs(files, self.path, bool(files.photos) if need_photos is None else need_photos)
        pairs = [
            Pair(name, files.photos.get(name), mask, tuple(x[name] for x in files.targets.values()))
            for name, mask in sorted(files.masks.items())
        ]
        is_whole = len(files.names) == len(self.files.names)
        place = self.path.resolve() if is_whole else self.path.resolve() / str(part)
        name = "/".join(place.parts[-1 if is_whole else -2 :])
        return Dataset(name, str(place), pairs, self.options, [*self.lists, *self.files.paths()])


def open_folder(
    path: Path, options: DataOptions, *, purpose: Purpose, need_photos: bool | None
) -> Dataset:
    """The part of a folder that suits `purpose`. `path` may also be a list, or FOLDER:SPLIT."""
    if path.is_file() and path.suffix.lower() in splits.LIST_SUFFIXES:
        folder = scan(splits.folder_of(path), options, also=path)
        listed = splits.read_list(path, folder.files.names)
        return folder.dataset(folder.files.renamed({x: x for x in listed}), path.stem, need_photos)
    place, _, word = str(path).rpartition(":")
    if not path.exists() and place and (asked := splits.split_named(word)):
        folder = scan(Path(place), options)
        if asked not in folder.splits:
            raise SodError(f"{place} has no {asked} split")
        return folder.dataset(folder.splits[asked], asked, need_photos)

    folder = scan(path, options)
    if purpose == "all" or not folder.splits:
        labelled = {x: x for x in folder.files.names if not _in_unlabelled_split(x, folder)}
        return folder.dataset(folder.files.renamed(labelled), "labelled", need_photos)
    if split := next((x for x in _SUITABLE[purpose] if x in folder.splits), None):
        if split != purpose:
            logger.warning("%s has no %s split, so its %s split is used", path, purpose, split)
        return folder.dataset(folder.splits[split], split, need_photos)
    only = next(iter(folder.splits))
    raise SodError(
        f"{path} has a {only} split but no {purpose} split; to use those pairs all the same, "
        f"name them as {path}:{only}"
    )


def scan(path: Path, options: DataOptions, *, also: Path | None = None) -> Folder:
    """Find a folder's files and splits. A list that the user names, `also`, replaces its own."""
    if not path.is_dir():
        raise SodError(f"dataset {path} is not a folder")
    found, lists = find_files(path, options.targets), splits.find_lists(path)
    if None not in found:
        divided = {split: files for split, files in found.items() if split}
        return Folder(path, options, join_files(divided), divided, lists)

    files, named = found[None], splits.split_lists(lists)
    if not files.masks:
        raise SodError(f"found no masks in {path}; {_LAYOUTS}")
    if also and not any(also.samefile(x) for x in named.values()):
        return Folder(path, options, files, {}, [*lists, also])
    members = splits.read_lists(named, files.names)
    unlisted = files.names.difference(*members.values())
    if members and unlisted:
        members.setdefault("train", unlisted)
    divided = {split: files.renamed({x: x for x in names}) for split, names in members.items()}
    return Folder(path, options, files, divided, lists)


def _in_unlabelled_split(name: str, folder: Folder) -> bool:
    """Competitions publish their test photos without masks."""
    test = folder.splits.get("test")
    return test is not None and not test.masks and name.startswith("test/")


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
