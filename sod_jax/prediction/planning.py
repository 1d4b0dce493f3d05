"""Which photo goes to which file, settled before anything is written."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sod_jax.data.listing import find_images, is_clutter, normal_form
from sod_jax.errors import SodError, listing
from sod_jax.files import is_foreign, is_own_png
from sod_jax.parallel import parallel_map


@dataclass(frozen=True, slots=True)
class Job:
    photo: Path
    output: Path


def plan(inputs: Sequence[Path], out: Path, *, overwrite: bool) -> list[Job]:
    """One job to a photo. No output replaces an input, another output or a foreign file."""
    if out.exists() and not out.is_dir():
        raise SodError(f"--out {out} is a file, not a folder")
    photos = _gather(inputs, out)
    if not photos:
        raise SodError(f"found no photos in {listing(inputs)}")
    jobs = [Job(photo, out / name) for photo, name in _name_outputs(photos).items()]

    existing = [job.output for job in jobs if os.path.lexists(job.output)]
    originals = {_identity(photo) for photo in photos if photo.exists()} if existing else set()
    if clashes := [path for path in existing if path.exists() and _identity(path) in originals]:
        raise SodError(f"outputs would replace the inputs {listing(clashes)}; choose another --out")
    if not overwrite and (clashes := list(filter(None, parallel_map(_blocked_output, jobs)))):
        raise SodError(
            "outputs would replace files that sod did not write, or wrote for other photos: "
            f"{listing(clashes)}; choose another --out, or pass --overwrite"
        )
    return jobs


def _blocked_output(job: Job) -> Path | None:
    return job.output if is_foreign(job.output, partial(is_own_png, source=job.photo)) else None


def _gather(inputs: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each photo, with its path below the input that named it."""
    photos: dict[str, tuple[Path, Path]] = {}
    out = out.resolve()
    for given in inputs:
        if given.is_dir():
            root = given.resolve()
            # Earlier outputs are no photos, when --out lies inside an input.
            may_hold_outputs = out.is_relative_to(root)
            for path in find_images(given):
                relative = path.relative_to(given)
                in_out = may_hold_outputs and (root / relative).is_relative_to(out)
                if not in_out or is_foreign(path, is_own_png):
                    photos.setdefault(_absolute(path), (path, relative))
        elif len(inputs) == 1 or not is_clutter(given.name):  # a shell's * matches Thumbs.db
            photos.setdefault(_absolute(given), (given, Path(given.name)))
    return dict(photos.values())


def _name_outputs(photos: dict[Path, Path]) -> dict[Path, Path]:
    """Use the stem. Where names collide, add the folders that tell them apart or the extension."""
    places = {photo: os.path.dirname(_absolute(photo)) for photo in photos}  # noqa: PTH120
    rivals: dict[str, set[str]] = {}
    for photo, relative in photos.items():
        rivals.setdefault(_key(relative.with_suffix("")), set()).add(places[photo])
    if any(len(folders) > 1 for folders in rivals.values()):
        root = os.path.commonpath(list(places.values()))
        photos = {photo: Path(_absolute(photo)).relative_to(root) for photo in photos}

    names = {photo: relative.with_suffix(".png") for photo, relative in photos.items()}
    while True:
        uses = Counter(_key(name) for name in names.values())
        longer = {p: Path(f"{photos[p]}.png") for p, name in names.items() if uses[_key(name)] > 1}
        if longer.items() <= names.items():
            break
        names |= longer
    # Only names that differ by case alone still collide, as they do on most laptops' disks.
    seen: Counter[str] = Counter()
    for photo in longer:
        seen[_key(names[photo])] += 1
        if (number := seen[_key(names[photo])]) > 1:
            names[photo] = Path(f"{photos[photo]}.{number}.png")
    return names


def _absolute(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100, since links must keep their own names


def _key(path: Path) -> str:
    return normal_form(str(path)).casefold()


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
