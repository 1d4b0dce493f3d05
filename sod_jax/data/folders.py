"""Datasets in the folder layouts that people download."""

import logging
import re
from pathlib import Path, PurePosixPath
from typing import Literal

from sod_jax.data.dataset import Dataset, Pair
from sod_jax.data.listing import JPEG_SUFFIXES, by_name, find_images, is_clutter, normal_form
from sod_jax.errors import SodError, listing
from sod_jax.files import read_text

logger = logging.getLogger(__name__)

Purpose = Literal["train", "test", "all"]
Index = dict[str, Path]

_LAYOUTS = "a dataset holds images/ and masks/, or JPEGs beside PNG masks, with matching names"
_PHOTO_FOLDER = re.compile(r"(.*[-_ ])?(images?|imgs?|photos?)", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"(.*[-_ ])?(masks?|gts?|ground[-_ ]?truth)", re.IGNORECASE)


def open_folder(path: Path, *, purpose: Purpose, need_photos: bool | None) -> Dataset:
    """Pair a folder's photos and masks. `path` may also be a list of names inside the folder."""
    names = path if path.is_file() and path.suffix.lower() in (".txt", ".lst") else None
    folder = path.parent if names else path
    if not folder.is_dir():
        raise SodError(f"dataset {path} is not a folder")
    photos, masks = _find(folder)
    need_photos = bool(photos) if need_photos is None else need_photos
    if not masks or (need_photos and not photos):
        wanted = "pairs of photos and masks" if need_photos else "masks"
        raise SodError(f"found no {wanted} in {folder}; {_LAYOUTS}")
    title, asked = folder.resolve().name, names is not None
    if names := names or _default_list(folder, purpose):
        listed = _read_list(names, photos | masks)
        if len(listed) < len(masks):
            title += f"/{names.stem}"
            if not asked and names.stem.lower() != purpose:
                logger.warning("%s has no %s.txt, so %s is used", folder, purpose, names.name)
        photos, masks = ({k: v for k, v in x.items() if k in listed} for x in (photos, masks))

    lone_photos = [photos[name] for name in photos if name not in masks]
    lone_masks = [masks[name] for name in masks if need_photos and name not in photos]
    problems = [
        f"{len(paths)} {what}: {listing([p.relative_to(folder) for p in paths])}"
        for what, paths in (
            ("photo(s) lack a mask", lone_photos),
            ("mask(s) lack a photo", lone_masks),
        )
        if paths
    ]
    if problems:
        hint = [] if photos.keys() & masks.keys() else [f"nothing pairs up; {_LAYOUTS}"]
        raise SodError(f"unpaired files in {folder}: {'; '.join([*hint, *problems])}")
    pairs = [Pair(name, photos.get(name), masks[name]) for name in sorted(masks)]
    return Dataset(title, str((names or folder).resolve()), pairs)


def _find(folder: Path) -> tuple[Index, Index]:
    photo_folder, mask_folder = (_subfolder(folder, kind) for kind in (_PHOTO_FOLDER, _MASK_FOLDER))
    if mask_folder:
        photos = by_name(photo_folder, find_images(photo_folder)) if photo_folder else {}
        return photos, by_name(mask_folder, find_images(mask_folder))
    folder = photo_folder or folder
    files = list(find_images(folder))
    jpegs = [path for path in files if path.suffix.lower() in JPEG_SUFFIXES]
    others = [path for path in files if path.suffix.lower() not in JPEG_SUFFIXES]
    if jpegs and others:
        return by_name(folder, jpegs), by_name(folder, others)
    return (by_name(folder, files), {}) if photo_folder else ({}, by_name(folder, files))


def _subfolder(folder: Path, kind: re.Pattern[str]) -> Path | None:
    found = sorted(
        path
        for path in folder.iterdir()
        if kind.fullmatch(path.name) and path.is_dir() and not is_clutter(path.name)
    )
    if len(found) > 1:
        raise SodError(f"{folder} has {listing([p.name for p in found])}; a dataset has only one")
    return found[0] if found else None


def _default_list(folder: Path, purpose: Purpose) -> Path | None:
    lists = {p.name.lower(): p for p in folder.iterdir() if p.suffix.lower() == ".txt"}
    wanted = {"train": ("train", "test"), "test": ("test", "train"), "all": ()}[purpose]
    return next((lists[f"{name}.txt"] for name in wanted if f"{name}.txt" in lists), None)


def _read_list(path: Path, known: Index) -> set[str]:
    listed, unknown = set(), []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = normal_form(line).strip().replace("\\", "/")
        name = _match(line, known)
        if name:
            listed.add(name)
        elif line and not line.startswith("#"):
            unknown.append(f"{line!r} (line {number})")
    if unknown:
        raise SodError(f"{path} names files that are not there: {listing(unknown)}")
    if not listed:
        raise SodError(f"{path} lists no files")
    return listed


def _match(line: str, known: Index) -> str | None:
    """A line holds a name, perhaps with folders before it, an extension, and more columns."""
    for entry in (line, re.split(r"[\s,;]", line)[0]):
        parts = PurePosixPath(entry.strip('"')).parts
        for start in range(len(parts)):
            relative = "/".join(parts[start:])
            for name in (relative, relative.rpartition(".")[0]):
                if name in known:
                    return name
    return None
