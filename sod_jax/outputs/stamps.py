"""The mark by which an output is known again: a checksum of its content, and where it came from.

It lies inside the file, so that a folder of maps holds nothing else and may be moved. Only a
report, whose CSV files have no room for one, keeps its checksums in a file beside them.
"""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from sod_jax.bands import bands_of
from sod_jax.outputs.file_types import PNG, type_of
from sod_jax.outputs.writing import atomic, write_bytes
from sod_jax.version import SOFTWARE, __version__

MANIFEST = ".sod-report.json"
_SEAL = re.compile(
    rb"sod-jax seal (?P<subject>[0-9a-f]{16}) (?P<checksum>[0-9a-f]{8})( (?P<recipe>[0-9a-f]{16}))?"
)
_PICTURE_REACH, _VIDEO_REACH = 2048, 65536  # their seals lie within this many bytes of an end
_CHUNK = 1 << 20
_PNG_HEADER = 33  # bytes


@dataclass(frozen=True)
class Stamp:
    """Digests of what an output is of, such as a photo and a format, and of how it was made.

    A newer output replaces an older one of the same subject. Neither digest gives away a path.
    """

    subject: str = ""
    recipe: str = ""


def digest(*parts: Any) -> str:
    """Sixteen hexadecimal digits that stand for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def digest_file(path: Path) -> str:
    """Sixteen hexadecimal digits that stand for a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def subject_by_path(photo: Path, output_format: str) -> str:
    """The subject of a PNG from version 0.1, which knew a photo by its path, and no format."""
    mode = {"cutout": "cutout", "overlay": "RGB"}.get(output_format, "L")
    return f"{zlib.crc32(bytes(photo.resolve())):08x} {mode}"


RESULTS = Stamp(digest("results"))
PICTURE = Stamp()  # a contact sheet or another drawing, which any later one replaces


def write_png(path: Path, image: Image.Image, stamp: Stamp = PICTURE) -> None:
    """`save_png`, atomically."""
    with atomic(path) as temporary:
        save_png(temporary, image, stamp)


def save_png(file: Path | IO[bytes], image: Image.Image, stamp: Stamp) -> None:
    """A stamped PNG, with the colour profile and the DPI that the image has."""
    text = PngInfo()
    text.add_text("Software", _pixel_checksum(image))
    if stamp.subject:
        text.add_text("Origin", f"{stamp.subject} {stamp.recipe}")
    # Run lengths alone are as fast as the lightest level, and a third smaller on photos and maps.
    image.save(file, "PNG", pnginfo=text, compress_type=zlib.Z_RLE, dpi=image.info.get("dpi"))


def blank_seal(stamp: Stamp) -> str:
    """Text to put anywhere in a file's content, which `sealed` or `seal_file` then completes."""
    return _seal(stamp, 0)


def _seal(stamp: Stamp, checksum: int) -> str:
    return f"sod-jax seal {stamp.subject} {checksum:08x} {stamp.recipe}".rstrip()


def sealed(content: bytes) -> bytes:
    """Content that holds a `blank_seal`, with its checksum filled in."""
    seal = _SEAL.search(content)
    assert seal, "the content has no seal"
    start, end = seal.span("checksum")
    return b"%s%08x%s" % (content[:start], zlib.crc32(content), content[end:])


def sealed_png(content: bytes, stamp: Stamp) -> bytes:
    """An animated PNG with a seal. Its chunk has its own checksum, so it covers the rest."""
    seal = _seal(stamp, zlib.crc32(content))
    return content[:_PNG_HEADER] + _text_chunk(seal.encode()) + content[_PNG_HEADER:]


def _text_chunk(seal: bytes) -> bytes:
    chunk = b"tEXtOrigin\0" + seal
    return (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)


def write_sealed(path: Path, content: bytes) -> None:
    """Write `sealed` content."""
    write_bytes(path, sealed(content))


def seal_file(path: Path) -> None:
    """Fill in the `blank_seal` of a file of any size."""
    with path.open("r+b") as file:
        found = _find_seal(file, _VIDEO_REACH)
        assert found, "the file has no seal"
        checksum = _checksum_around(file, found[0])
        file.seek(found[0])
        file.write(b"%08x" % checksum)


def encode_json(content: Mapping[str, Any]) -> bytes:
    """JSON that says which program and version made it."""
    signed = {"software": SOFTWARE, "version": __version__, **content}
    return (json.dumps(signed, indent=2, allow_nan=False) + "\n").encode()


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write `encode_json`, sealed as `RESULTS`."""
    write_sealed(path, encode_json({"seal": blank_seal(RESULTS), **content}))


def holds_scores(path: Path) -> bool:
    """Whether a `results.json` is an evaluation's. A run's record has the same name."""
    return path.is_file() and b'"protocol":' in path.read_bytes()


def write_with_manifest(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write files of any kind, which then count as `RESULTS`."""
    # Old checksums stay, so that a write that is cut short leaves every file known.
    known = _read_manifest(folder)
    known |= {name: [*known.get(name, ())[-3:], zlib.crc32(x)] for name, x in files.items()}
    write_bytes(folder / MANIFEST, json.dumps(known).encode())
    for name, content in files.items():
        write_bytes(folder / name, content)


def read_stamp(path: Path) -> Stamp | None:
    """A file's stamp; or None if sod did not write it, or it has been changed since."""
    try:
        listed = _read_manifest(path.parent).get(path.name)
        if listed and zlib.crc32(path.read_bytes()) in listed:
            return RESULTS
        is_png = path.suffix.lower() in PNG.suffixes
        return (is_png and _read_png_stamp(path)) or _read_seal(path)
    except Exception:  # whatever cannot be read as ours is not ours
        return None


def claims_a_stamp(path: Path) -> bool:
    """Whether a file began as an output, even if it was edited since. Little of it is read."""
    try:
        with path.open("rb") as file:
            if _find_seal(file, _reach_in(path) or _PICTURE_REACH):
                return True
        if path.suffix.lower() not in PNG.suffixes:
            return False
        with Image.open(path, formats=["PNG"]) as image:
            is_signed = str(image.info.get("Software", "")).startswith(SOFTWARE)
        return is_signed or path.name in _read_manifest(path.parent)
    except Exception:  # the reader will say what is wrong with it
        return False


def without_outputs(images: Iterable[Path]) -> list[Path]:
    """The images that are no outputs of sod, or all of them if there is nothing else."""
    images = list(images)
    return [path for path in images if not claims_a_stamp(path)] or images


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    return json.loads(path.read_bytes()) if path.exists() else {}


def _read_png_stamp(path: Path) -> Stamp | None:
    with Image.open(path, formats=["PNG"]) as image:
        claim = str(image.info.get("Software", ""))
        if not claim.startswith(SOFTWARE) or claim != _pixel_checksum(image):
            return None
        if "Source" in image.info:
            return Stamp(f"{image.info['Source']} {'cutout' if 'A' in image.mode else image.mode}")
        return Stamp(*image.info.get("Origin", "").split())


def _read_seal(path: Path) -> Stamp | None:
    with path.open("rb") as file:
        found = _find_seal(file, _reach_in(path) or path.stat().st_size)
        if not found:
            return None
        place, seal = found
        if type_of(path) == PNG:
            checksum = zlib.crc32(path.read_bytes().replace(_text_chunk(seal[0]), b"", 1))
        else:
            checksum = _checksum_around(file, place)
    stamp = Stamp(seal["subject"].decode(), (seal["recipe"] or b"").decode())
    return stamp if checksum == int(seal["checksum"], 16) else None


def _reach_in(path: Path) -> int | None:
    file_type = type_of(path)
    return file_type and (_VIDEO_REACH if file_type.is_video else _PICTURE_REACH)


def _find_seal(file: IO[bytes], reach: int) -> tuple[int, re.Match[bytes]] | None:
    """Where the checksum of a seal near either end of a file lies, and the seal."""
    for start in (0, max(file.seek(0, os.SEEK_END) - reach, 0)):
        file.seek(start)
        if seal := _SEAL.search(file.read(reach)):
            return start + seal.start("checksum"), seal
    return None


def _checksum_around(file: IO[bytes], place: int) -> int:
    """The CRC-32 of a file, with zeros for the eight digits at `place`."""
    checksum = file.seek(0)
    while file.tell() < place:
        checksum = zlib.crc32(file.read(min(_CHUNK, place - file.tell())), checksum)
    checksum = zlib.crc32(b"00000000", checksum)
    file.seek(place + 8)
    while chunk := file.read(_CHUNK):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _pixel_checksum(image: Image.Image) -> str:
    checksum = 0
    for rows in bands_of(image.height, image.width):
        strip = image.crop((0, rows.start, image.width, rows.stop))
        checksum = zlib.crc32(strip.tobytes(), checksum)
    return f"{SOFTWARE} {checksum:08x}"
