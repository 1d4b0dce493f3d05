"""Opening a video file, so that it can name no other file or address, and only if it is whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from sod_jax.errors import SodError, first_line, require
from sod_jax.imaging.reading import MAX_PIXELS, Record
from sod_jax.video.clips import container_of, open_bytes

_SEGMENT = bytes.fromhex("18538067")


@contextmanager
def explain_failure(doing: str) -> Iterator[None]:
    """FFmpeg's errors as one line, which starts "cannot `doing`"."""
    av = require("av", extra="video")
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise SodError(f"cannot {doing}: {error.strerror or first_line(error)}") from error


@contextmanager
def open_container(source: Path | Record) -> Iterator[Any]:
    """A PyAV container of MP4, MOV, WebM or MKV."""
    av = require("av", extra="video")
    with explain_failure(f"read {source}"):
        file = open_bytes(source)
    with file:
        name = container_of(file.read(12))
        if name is None:
            raise SodError(f"{source} is not an MP4, MOV, WebM or MKV video, or it is damaged")
        size = file.seek(0, os.SEEK_END)
        declared = (
            _declared_mp4_size(file, size) if name == "mov" else _declared_matroska_size(file, size)
        )
        if declared > size:
            raise SodError(f"{source} is cut short: it holds less than its header declares")
        file.seek(0)
        # With the format fixed no playlist is followed, and with no protocol no reference is.
        with explain_failure(f"read {source}"):
            container = av.open(
                file,
                format=name,
                container_options={"protocol_whitelist": "none"},
                options={"max_pixels": str(MAX_PIXELS)},
            )
        with container:
            yield container


def _declared_mp4_size(file: IO[bytes], size: int) -> int:
    """Where the last box of pictures or of their index ends. Phones append other data after it."""
    end = declared = 0
    while end + 8 <= size:
        file.seek(end)
        header = file.read(16)
        length = int.from_bytes(header[:4])
        length = int.from_bytes(header[8:]) if length == 1 else length
        if length < 8:  # it runs to the end of the file
            break
        end += length
        if header[4:8] in (b"mdat", b"moov", b"moof"):
            declared = end + (header[4:8] == b"moof")  # a fragment's pictures must follow it
    return declared


def _declared_matroska_size(file: IO[bytes], size: int) -> int:
    """Where the segment ends. A live recording leaves that open, so its parts are walked."""
    end = 0
    while end < size:
        file.seek(end)
        header = file.read(12).ljust(12, b"\x01")
        name_width = _width_of(header[0])
        width = _width_of(header[name_width]) if name_width <= 4 else 9
        if width > 8:  # no element starts so, and the decoder will judge what is there
            return 0
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(header[name_width : name_width + width]) & unknown
        end += name_width + width + (0 if length == unknown else length)
        if header.startswith(_SEGMENT) and length != unknown:
            break
    return end


def _width_of(first_byte: int) -> int:
    """Of one of Matroska's numbers, in bytes."""
    return 9 - first_byte.bit_length()
