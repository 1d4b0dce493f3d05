"""Where a folder keeps its photos and its masks."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sod_jax.data.pairing import Index, match_names
from sod_jax.data.splits import Split, by_split, split_named
from sod_jax.errors import SodError, some_of
from sod_jax.imaging.finding import JPEG_SUFFIXES, by_name, find_images, is_clutter

# The second kind of name counts only if no folder has the first.
_PHOTO_FOLDERS = ("images?|imgs?|photos?", "im|jpegimages|rgb|inputs?")
_MASK_FOLDERS = ("masks?|gts?|ground[-_ ]?truths?", "segmentationclass", "labels?|annotations?")
_MASK_SUFFIX = re.compile(r".+[-_ .](mask|gt|label|seg|segmentation)", re.IGNORECASE)


@dataclass(frozen=True)
class Files:
    """Photos, masks and further targets, each indexed by the name of its pair."""

    photos: Index
    masks: Index
    targets: dict[str, Index] = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        return self.photos.keys() | self.masks.keys()

    def paths(self) -> list[Path]:
        return [
            x for index in (self.photos, self.masks, *self.targets.values()) for x in index.values()
        ]

    def renamed(self, names: dict[str, str]) -> "Files":
        """Only the files whose names are keys of `names`, under its values."""

        def pick(index: Index) -> Index:
            return {names[name]: path for name, path in index.items() if name in names}

        targets = {kind: pick(index) for kind, index in self.targets.items()}
        return Files(pick(self.photos), pick(self.masks), targets)


def join_files(parts: Mapping[Any, Files]) -> Files:
    """Several parts as one. Names then start with their part's key, unless there is only one."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    joined = Files({}, {}, {})
    for key, files in parts.items():
        part = files.renamed({name: f"{key}/{name}" for name in files.names})
        joined.photos.update(part.photos)
        joined.masks.update(part.masks)
        for kind, index in part.targets.items():
            joined.targets.setdefault(kind, {}).update(index)
    return joined


def find_files(folder: Path, targets: tuple[str, ...]) -> dict[Split | None, Files]:
    """A dataset's files, by split if its folders divide it, and otherwise under None."""
    subfolders = [x for x in sorted(folder.iterdir()) if x.is_dir() and not is_clutter(x.name)]
    others = [path for path in subfolders if path.name not in targets]
    photos, masks = (_named(others, patterns) for patterns in (_PHOTO_FOLDERS, _MASK_FOLDERS))
    if not (photos or masks) and _are_splits([path.name for path in others]):
        return _by_split(others, lambda path: _whole(path, targets))
    mask_folders = by_split(masks)
    all_name_a_split = all(split_named(path.name) for path in [*photos, *masks])
    if len(photos) > 1 and all_name_a_split and len(by_split(photos)) == len(photos):
        return {
            split: _index(path, next(iter(mask_folders.get(split, ())), None), folder, targets)
            for split, [path] in by_split(photos).items()
        }
    for found in (photos, masks):
        if len(found) > 1:
            raise SodError(
                f"{folder} has {some_of([x.name for x in found])}; a dataset has only one"
            )
    files = _index(next(iter(photos), None), next(iter(masks), None), folder, targets)
    return _divide_by_inner_folders(files, next(iter(photos + masks), folder))


def _by_split(
    folders: Iterable[Path], files_of: Callable[[Path], Files]
) -> dict[Split | None, Files]:
    groups = by_split(folders).items()
    return {split: join_files({x.name: files_of(x) for x in paths}) for split, paths in groups}


def _whole(folder: Path, targets: tuple[str, ...]) -> Files:
    found = find_files(folder, targets)
    if None not in found:
        raise SodError(f"{folder} is a split that has splits of its own; name it as the dataset")
    return found[None]


def _named(folders: list[Path], patterns: tuple[str, ...]) -> list[Path]:
    for pattern in patterns:
        # As in DUTS-TR-Image, or in images_train and imagesTr.
        name = re.compile(rf"(?:.*[-_ ])?(?:{pattern})(?P<rest>[-_ ]?\w+)?", re.IGNORECASE)
        matches = [(path, name.fullmatch(path.name)) for path in folders]
        found = [x for x, m in matches if m and (not m["rest"] or split_named(m["rest"]))]
        if found := [path for path in found if any(find_images(path))]:  # `labels` may hold text
            return found
    return []


def _are_splits(names: list[str]) -> bool:
    """One folder called `train`, among `cat` and `car`, is a kind of photo."""
    splits = [split_named(name) for name in names]
    return len(set(splits) - {None}) > 1 or (bool(splits) and None not in splits)


def _divide_by_inner_folders(files: Files, parent: Path) -> dict[Split | None, Files]:
    tops = sorted({name.partition("/")[0] if "/" in name else "" for name in files.names})
    if not _are_splits(tops):
        return {None: files}

    def below(path: Path) -> Files:
        names = (name for name in files.names if name.startswith(f"{path.name}/"))
        return files.renamed({name: name.partition("/")[2] for name in names})

    return _by_split((parent / top for top in tops if top), below)


def _index(
    photos: Path | None, masks: Path | None, folder: Path, targets: tuple[str, ...]
) -> Files:
    if masks:
        found = _below(photos) if photos else {}, _below(masks)
    else:
        found = _mixed(photos or folder, all_photos=photos is not None)
    for kind in targets:
        if not (folder / kind).is_dir():
            raise SodError(f"the targets setting names {kind}, but {folder} has no such folder")
    further = {kind: match_names(found[0], _below(folder / kind)) for kind in targets}
    return Files(found[0], match_names(found[0], found[1]), further)


def _below(folder: Path) -> Index:
    return by_name(folder, find_images(folder))


def _mixed(folder: Path, *, all_photos: bool) -> tuple[Index, Index]:
    """The photos and masks of one folder: masks have a suffix, or else are no JPEGs."""
    files = list(find_images(folder))
    for is_mask in (
        lambda path: _MASK_SUFFIX.fullmatch(path.stem),
        lambda path: path.suffix.lower() not in JPEG_SUFFIXES,
    ):
        masks = [path for path in files if is_mask(path)]
        if 0 < len(masks) < len(files):
            return by_name(folder, [x for x in files if not is_mask(x)]), by_name(folder, masks)
    return (by_name(folder, files), {}) if all_photos else ({}, by_name(folder, files))
