"""What `--out` means: a folder, one file, or standard output."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from sod_jax.errors import SodError
from sod_jax.outputs.file_types import FILE_TYPES, PNG, FileType, require_writable, type_of
from sod_jax.outputs.writing import write_bytes
from sod_jax.video.clips import Kind

STREAM = Path("-")


@dataclass(frozen=True)
class Destination:
    path: Path
    is_folder: bool
    file_type: FileType | None  # None leaves it to each input

    def type_for(self, source: Path, kind: Kind, *, transparent: bool) -> FileType:
        """In a folder, a type that was asked for goes to the inputs that it suits."""
        if kind == "video" and self.path == STREAM:
            raise SodError("a video cannot go to standard output; name a file")
        if self.file_type and not self.is_folder:
            if not _can_hold(self.file_type, kind):
                what = "a photo" if kind == "photo" else "no still photo"
                raise SodError(
                    f"{source} is {what}, so it cannot be written as {self.file_type.name}"
                )
            return self.file_type
        if self.file_type and _can_hold(self.file_type, kind):
            return self.file_type
        if kind != "video":
            return PNG
        own = type_of(source)
        container = own if own and own.is_video else FILE_TYPES["mp4"]
        return PNG if transparent and not container.has_alpha else container


def _can_hold(file_type: FileType, kind: Kind) -> bool:
    return not file_type.is_video if kind == "photo" else file_type.name != "jpeg"


def read_destination(out: str, type_name: str | None = None) -> Destination:
    """A name with a picture's or a video's extension is a file, unless it is plainly a folder."""
    if not out:
        raise SodError("--out cannot be empty")
    path, asked = Path(out).expanduser(), FILE_TYPES[type_name] if type_name else None
    if out == str(STREAM):
        if asked and asked.is_video:
            raise SodError("a video cannot go to standard output; name a file")
        if sys.stdout.isatty():
            raise SodError("--out - writes a picture's bytes; send them to a file or a program")
        return Destination(STREAM, False, asked)
    if not (out.endswith(("/", os.sep)) or path.is_dir()):
        require_writable(path)
        if named := type_of(path):
            if asked not in (None, named):
                raise SodError(f"--out {out} is {named.name}, but --file-type is {type_name}")
            return Destination(path, False, named)
    if path.exists() and not path.is_dir():
        raise SodError(f"--out {out} is a file, not a folder")
    return Destination(path, True, asked)


def deliver(output: Path, content: bytes) -> None:
    """Write a whole file, or `STREAM`."""
    if output == STREAM:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    else:
        write_bytes(output, content)
