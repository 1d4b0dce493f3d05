"""The types of file that predictions are written as, and what each can hold."""

from pathlib import PurePath
from typing import NamedTuple

from sod_jax.errors import SodError


class FileType(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    has_alpha: bool = True
    is_video: bool = False
    longest_side: int = 2**31


PNG = FileType("png", (".png", ".apng"))
FILE_TYPES = {
    entry.name: entry
    for entry in (
        PNG,
        FileType("webp", (".webp",), longest_side=16383),
        FileType("jpeg", (".jpg", ".jpeg"), has_alpha=False, longest_side=65500),
        FileType("gif", (".gif",), longest_side=65535),
        FileType("mp4", (".mp4", ".m4v"), has_alpha=False, is_video=True),
        FileType("mov", (".mov",), is_video=True),
        FileType("webm", (".webm",), is_video=True),
        FileType("mkv", (".mkv",), is_video=True),
    )
}
_NOT_WRITTEN = (".tif", ".tiff", ".bmp", ".avif", ".heic", ".heif", ".jxl", ".avi", ".mpg", ".wmv")


def type_of(path: PurePath) -> FileType | None:
    """The type that a path's extension names, if any."""
    return next((x for x in FILE_TYPES.values() if path.suffix.lower() in x.suffixes), None)


def require_writable(path: PurePath) -> None:
    """Refuse a name that is plainly meant for a file of another type, and not for a folder."""
    if path.suffix.lower() in _NOT_WRITTEN:
        raise SodError(
            f"cannot write {path.suffix} files; the types are {', '.join(FILE_TYPES)}. "
            f"For a folder of that name, write {path}/"
        )


def require_alpha(file_type: FileType) -> None:
    """Refuse a type that would lose a cut-out's transparency."""
    if not file_type.has_alpha:
        others = "webm, mov or png" if file_type.is_video else "png or webp"
        raise SodError(
            f"{file_type.name} cannot hold transparency; give a background, or write {others}"
        )
