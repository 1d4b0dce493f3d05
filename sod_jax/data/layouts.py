"""Where a folder keeps its photos and its masks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from sod_jax.data.pairing import Index, match_names
from sod_jax.data.splits import split_named
from sod_jax.errors import SodError, some_of
from sod_jax.imaging.finding import JPEG_SUFFIXES, by_name, entries_of, find_images
from sod_jax.outputs.stamps import claims_a_stamp, without_outputs

# The second kind of name counts only if no folder has the first.
_PHOTO_FOLDERS = ("images?|imgs?|photos?", "im|jpegimages|rgb|inputs?")
_MASK_FOLDERS = ("masks?|gts?|ground[-_ ]?truths?", "segmentationclass", "labels?|annotations?")
_MASK_SUFFIX = re.compile(r"(?P<photo>.+)[-_ .](mask|gt|label|seg|segmentation)", re.IGNORECASE)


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


def find_files(folder: Path, targets: tuple[str, ...]) -> Files:
    """All of a dataset's files. Where folders divide it, names start with those folders."""
    subfolders = [x for x in subfolders_of(folder) if x.name not in targets]
    photos, masks = (_named(subfolders, patterns) for patterns in (_PHOTO_FOLDERS, _MASK_FOLDERS))
    if not (photos or masks) and any(split_named(path.name) for path in subfolders):
        parts = {path.name: _datasets_in(path, targets) for path in subfolders}
        if any(part.masks for part in parts.values()):
            return _join(parts)
    by_split = {split_named(path.name): path for path in masks}
    if len(masks) > 1 and len(by_split) == len(masks) and None not in by_split:
        # As train_masks lies beside train_images, or beside train.
        beside = {split_named(x.name): x for x in photos or subfolders if x not in masks}
        return _join(
            {str(k): _index(beside.get(k), x, folder, targets) for k, x in by_split.items()}
        )
    if len(photos) > 1 and len(masks) == 1 and (split := split_named(masks[0].name)):
        photos = [
            path for path in photos if split_named(path.name) == split
        ]  # the others have none
    for found in (photos, masks):
        if len(found) > 1:
            raise SodError(
                f"{folder} has {some_of([x.name for x in found])}; a dataset has only one"
            )
    return _index(next(iter(photos), None), next(iter(masks), None), folder, targets)


def masks_among(images: Sequence[Path]) -> set[Path]:
    """Those that lie as a dataset's masks do, by their folder or beside their photo."""
    siblings: dict[Path, list[Path]] = {}
    for folder in {folder for image in images for folder in image.parents}:
        siblings.setdefault(folder.parent, []).append(folder)
    mask_folders = {
        folder
        for beside in siblings.values()
        if _named(beside, _PHOTO_FOLDERS)
        for folder in _named(beside, _MASK_FOLDERS)
    }
    stems = {(x.parent, x.stem) for x in images}
    jpegs = {(x.parent, x.stem) for x in images if x.suffix.lower() in JPEG_SUFFIXES}
    is_for_masks = cache(lambda folder: _named([folder], _MASK_FOLDERS))

    def is_beside_its_photo(x: Path) -> bool:
        stem = match["photo"] if (match := _MASK_SUFFIX.fullmatch(x.stem)) else x.stem
        if (x.parent.parent, stem) in stems and is_for_masks(x.parent):
            return True
        if match:
            return (x.parent, stem) in stems
        return x.suffix.lower() not in JPEG_SUFFIXES and (x.parent, stem) in jpegs

    return {x for x in images if not mask_folders.isdisjoint(x.parents) or is_beside_its_photo(x)}


def is_part_of_a_set(name: str) -> bool:
    """Whether a folder's name, such as `masks` or `test`, is the same in any dataset."""
    return bool(re.fullmatch("|".join((*_MASK_FOLDERS, "train|val|test")), name, re.IGNORECASE))


def subfolders_of(folder: Path) -> list[Path]:
    return [folder / name for name, is_folder in entries_of(folder) if is_folder]


def _datasets_in(folder: Path, targets: tuple[str, ...], depth: int = 2) -> Files:
    """The files of a split that has a folder of masks, or whose subfolders have."""
    subfolders = subfolders_of(folder)
    if _named(subfolders, _MASK_FOLDERS):
        return find_files(folder, targets)
    return _join({x.name: _datasets_in(x, targets, depth - 1) for x in subfolders if depth > 1})


def _join(parts: Mapping[str, Files]) -> Files:
    """Several parts as one, with each part's key before its names."""
    joined = Files({}, {}, {})
    for key, files in parts.items():
        part = files.renamed({name: f"{key}/{name}" for name in files.names})
        joined.photos.update(part.photos)
        joined.masks.update(part.masks)
        for kind, index in part.targets.items():
            joined.targets.setdefault(kind, {}).update(index)
    return joined


def _named(folders: list[Path], patterns: tuple[str, ...]) -> list[Path]:
    for pattern in patterns:
        # As in DUTS-TR-Image, or in images_train and imagesTr.
        name = re.compile(rf"(?:.*[-_ ])?(?:{pattern})(?P<rest>[-_ ]?\w+)?", re.IGNORECASE)
        matches = [(path, name.fullmatch(path.name)) for path in folders]
        found = [x for x, m in matches if m and (not m["rest"] or split_named(m["rest"]))]
        if found := [path for path in found if any(find_images(path))]:  # `labels` may hold text
            return found
    return []


def _index(
    photos: Path | None, masks: Path | None, folder: Path, targets: tuple[str, ...]
) -> Files:
    if masks:
        found = (
            by_name(photos, without_outputs(find_images(photos))) if photos else {},
            _below(masks),
        )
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
    # A subfolder of sod's outputs is no part of the set, unless its photos lie there too.
    with_jpegs = {path.parent for path in files if path.suffix.lower() in JPEG_SUFFIXES}
    files = [x for x in files if not with_jpegs or x.parent in with_jpegs or not claims_a_stamp(x)]
    for is_mask in (
        lambda path: _MASK_SUFFIX.fullmatch(path.stem),
        lambda path: path.suffix.lower() not in JPEG_SUFFIXES,
    ):
        masks = [path for path in files if is_mask(path)]
        if 0 < len(masks) < len(files):
            return by_name(folder, [x for x in files if not is_mask(x)]), by_name(folder, masks)
    return (by_name(folder, files), {}) if all_photos else ({}, by_name(folder, files))
