"""Which photo goes to which file, settled before anything is written."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sod_jax.errors import SodError, some_of
from sod_jax.imaging.finding import find_images, is_clutter, normal_form
from sod_jax.outputs.guard import Guard, Verdict
from sod_jax.outputs.stamps import Stamp, claims_a_stamp

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Job:
    photo: Path
    output: Path


def plan(inputs: Sequence[Path], out: Path) -> list[Job]:
    """One job to a photo. No output is an input, or another photo's output."""
    if out.exists() and not out.is_dir():
        raise SodError(f"--out {out} is a file, not a folder")
    photos = _gather(inputs, out)
    if not photos:
        raise SodError(f"found no photos in {some_of(inputs)}")
    if any(Path(_absolute(given)) in Path(_absolute(out)).parents for given in inputs):
        # There an output is known by its name, even if an editor has saved it without its stamp.
        outputs = {_absolute(out / name) for name in _name_outputs(photos).values()}
        outputs -= set(map(_absolute, inputs))
        photos = {photo: name for photo, name in photos.items() if _absolute(photo) not in outputs}
    jobs = [Job(photo, out / name) for photo, name in _name_outputs(photos).items()]
    guard = Guard(photos, overwrite=True)
    if clashes := [x.output for x in jobs if guard.judge(x.output, Stamp()) is Verdict.INPUT]:
        raise SodError(f"outputs would replace the inputs {some_of(clashes)}; choose another --out")
    return jobs


def _gather(inputs: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each photo, with its path below the input that named it."""
    photos: dict[str, tuple[Path, Path]] = {}
    for given in inputs:
        if given.is_dir():
            for path in _photos_in(given, out):
                photos.setdefault(_absolute(path), (path, path.relative_to(given)))
        elif len(inputs) == 1 or not is_clutter(given.name):  # a shell's * matches Thumbs.db
            photos.setdefault(_absolute(given), (given, Path(given.name)))
    return dict(photos.values())


def _photos_in(folder: Path, out: Path) -> list[Path]:
    """Earlier outputs are no photos, unless the input is a folder of nothing else."""
    images = list(find_images(folder))
    photos = [path for path in images if not claims_a_stamp(path)]
    if not photos and not out.resolve().is_relative_to(folder.resolve()):
        return images
    if len(photos) < len(images):
        logger.info("passing over %d earlier output(s) in %s", len(images) - len(photos), folder)
    return photos


def _name_outputs(photos: dict[Path, Path]) -> dict[Path, Path]:
    """The shortest names that differ, even on a disk that ignores case."""
    relatives = _add_folders_if_needed(photos)
    return _number_repeats(_add_extensions_if_needed(relatives))


def _add_folders_if_needed(photos: dict[Path, Path]) -> dict[Path, Path]:
    """With a/x.jpg and b/x.jpg as inputs, all names start below the inputs' common parent."""
    folders = {photo: str(Path(_absolute(photo)).parent) for photo in photos}
    folders_of_a_stem: dict[str, set[str]] = {}
    for photo, relative in photos.items():
        folders_of_a_stem.setdefault(_key(relative.with_suffix("")), set()).add(folders[photo])
    if all(len(found) == 1 for found in folders_of_a_stem.values()):
        return photos
    root = os.path.commonpath(list(folders.values()))
    return {photo: Path(_absolute(photo)).relative_to(root) for photo in photos}


def _add_extensions_if_needed(relatives: dict[Path, Path]) -> dict[Path, Path]:
    """x.jpg beside x.png gives x.jpg.png. That may meet a third name, so this repeats."""
    names = {photo: relative.with_suffix(".png") for photo, relative in relatives.items()}
    while True:
        uses = Counter(map(_key, names.values()))
        longer = {
            x: Path(f"{relatives[x]}.png") for x, name in names.items() if uses[_key(name)] > 1
        }
        if longer.items() <= names.items():
            return names
        names |= longer


def _number_repeats(names: dict[Path, Path]) -> dict[Path, Path]:
    """X.jpg and x.jpg differ by case alone, so the second gives x.jpg.2.png."""
    seen: Counter[str] = Counter()
    numbered = {}
    for photo, name in names.items():
        seen[_key(name)] += 1
        numbered[photo] = name.with_suffix(f".{n}.png") if (n := seen[_key(name)]) > 1 else name
    return numbered


def _absolute(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100, since links must keep their own names


def _key(path: Path) -> str:
    return normal_form(str(path)).casefold()
