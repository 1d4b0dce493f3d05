"""Finding the images in a folder."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from sod_jax.errors import SodError, some_of
from sod_jax.imaging.reading import open_image

JPEG_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif"}
SUFFIXES = JPEG_SUFFIXES | {".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
SUFFIXES |= {".heic", ".heif", ".ppm", ".pgm", ".pbm"}
UNREAD_SUFFIXES = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef"}
UNREAD_SUFFIXES |= {".jxl", ".jp2", ".psd", ".exr"}
UNREAD_SUFFIXES |= {".avi", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".flv"}
CONTACT_SHEET = "contact-sheet.png"  # `sod check .` leaves it among the files


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that operating systems and archivers leave behind."""
    return name.startswith(".") or name.lower() in (
        "thumbs.db",
        "__macosx",
        "@eadir",
        CONTACT_SHEET,
    )


def entries_of(folder: Path) -> list[tuple[str, bool]]:
    """The names in a folder, less clutter, each with whether it is a folder itself."""
    with os.scandir(folder) as scan:
        # A link may loop, and only this spelling of the question then answers no.
        return sorted(
            (entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())  # noqa: PTH112
            for entry in scan
            if not is_clutter(entry.name)
        )


def find_images(
    folder: Path, *, also: Collection[str] = (), _parents: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Every image below `folder`, known by its extension or else by its header.

    Files with one of the extensions `also` count too.
    """
    if folder.resolve() in _parents:  # a link to a folder above
        return
    for name, is_folder in entries_of(folder):
        path = folder / name
        if is_folder:
            yield from find_images(path, also=also, _parents=_parents | {folder.resolve()})
        elif (
            (suffix := path.suffix.lower()) in SUFFIXES
            or suffix in also
            or (suffix != ".npy" and has_image_header(path))
        ):
            yield path


def has_image_header(path: Path) -> bool:
    """Whether a file begins as an image that can be read."""
    if not os.path.isfile(path):  # noqa: PTH113
        return False
    try:
        with open_image(path):
            return True
    except SodError:
        return False


def normal_form(name: str) -> str:
    """One spelling for accented letters, which macOS and other systems store differently."""
    return unicodedata.normalize("NFC", name)


def by_name(folder: Path, paths: Iterable[Path]) -> dict[str, Path]:
    """Index files by their path below `folder`, without the extension."""
    index: dict[str, Path] = {}
    depth, clashes = len(folder.parts), []
    for path in paths:
        name = normal_form("/".join((*path.parts[depth:-1], path.stem)))
        if index.setdefault(name, path) != path:
            clashes.append(f"{index[name].relative_to(folder)} and {path.name}")
    if clashes:
        raise SodError(f"files in {folder} share a name; keep one of each: {some_of(clashes)}")
    return index
