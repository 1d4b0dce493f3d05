"""Reading text, and writing files without losing any."""

import json
import os
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from sod_jax import __version__
from sod_jax.errors import SodError

SOFTWARE = "sod-jax"


def read_text(path: Path) -> str:
    """Text in whichever encoding an editor saved it."""
    from charset_normalizer import from_path

    text = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None:
        raise SodError(f"{path} is not a text file; save it as UTF-8")
    return str(text)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".sod-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:
        raise SodError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a whole file atomically."""
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def encode_json(content: dict[str, Any]) -> bytes:
    """JSON that says which program and version made it."""
    signed = {"software": SOFTWARE, "version": __version__, **content}
    return (json.dumps(signed, indent=2, allow_nan=False) + "\n").encode()


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write `encode_json` atomically."""
    write_bytes(path, encode_json(content))


def is_own_json(path: Path) -> bool:
    """Whether `write_json` wrote this file."""
    return bool(json.loads(path.read_bytes())["software"] == SOFTWARE)


def write_png(path: Path, image: Image.Image, *, source: Path | None = None) -> None:
    """Write a PNG signed with its pixels' checksum, so that a retouched copy counts as a user's."""
    text = PngInfo()
    text.add_text("Software", _signature(image))
    if source:
        text.add_text("Source", _source_tag(source))
    with atomic(path) as temporary:
        image.save(temporary, "PNG", pnginfo=text, compress_level=1)


def is_own_png(path: Path, *, source: Path | None = None) -> bool:
    """Whether this file is just as `write_png` wrote it, and from this `source` if one is given."""
    with Image.open(path, formats=["PNG"]) as image:
        if source and image.info.get("Source") != _source_tag(source):
            return False
        claim = str(image.info.get("Software", ""))
        return claim.startswith(SOFTWARE) and claim == _signature(image)


def _source_tag(source: Path) -> str:
    """Tells photos apart without putting a user's path into a file that they may publish."""
    return f"{zlib.crc32(bytes(source.resolve())):08x}"


def _signature(image: Image.Image) -> str:
    checksum = 0
    for top in range(0, image.height, 512):  # in strips, to avoid a copy of a large photo
        strip = image.crop((0, top, image.width, min(top + 512, image.height)))
        checksum = zlib.crc32(strip.tobytes(), checksum)
    return f"{SOFTWARE} {checksum:08x}"


def is_foreign(path: Path, is_own: Callable[[Path], bool]) -> bool:
    """Whether writing to `path` would destroy something that this program did not make."""
    if not os.path.lexists(path):
        return False
    try:
        return not path.is_file() or (path.stat().st_size > 0 and not is_own(path))
    except Exception:  # whatever cannot be read as ours is not ours
        return True


def guard_output(path: Path, is_own: Callable[[Path], bool], *, overwrite: bool) -> None:
    """Refuse, before any work, an output that would replace someone else's file."""
    if path.exists() and not path.is_file():
        raise SodError(f"{path} is not a regular file; name a file to write")
    if not overwrite and is_foreign(path, is_own):
        raise SodError(f"{path} exists and sod did not write it; pass --overwrite to replace it")
