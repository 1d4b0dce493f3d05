"""Which input goes to which file, settled before anything is written."""

import hashlib
import logging
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from sod_jax.errors import SodError, some_of
from sod_jax.imaging.finding import UNREAD_SUFFIXES, find_images, has_image_header, is_clutter
from sod_jax.imaging.reading import Record
from sod_jax.outputs.file_types import PNG, FileType, require_alpha
from sod_jax.outputs.guard import Guard, Verdict
from sod_jax.outputs.stamps import Stamp, claims_a_stamp, read_stamp
from sod_jax.prediction.destinations import STREAM, Destination
from sod_jax.prediction.naming import Names, absolute, name_outputs
from sod_jax.video.clips import VIDEO_SUFFIXES, Kind, kind_of

logger = logging.getLogger(__name__)

MOST_PIPED_BYTES = 1_000_000_000


@dataclass(frozen=True, slots=True)
class Job:
    source: Path | Record
    output: Path
    file_type: FileType
    kind: Kind
    is_frames: bool  # the output is a folder of PNG files


def plan(inputs: Sequence[Path], out: Destination, *, transparent: bool = False) -> list[Job]:
    """One job to an input. No output is an input, or another input's output."""
    if out.file_type and transparent:
        require_alpha(out.file_type)
    if STREAM in inputs:
        return [_job_for(_read_standard_input(inputs, out), out, transparent)]
    sources = _gather(inputs, out.path)
    if not sources:
        raise SodError(f"found no photos in {some_of(inputs)}")
    jobs = {source: _job_for(source, out, transparent) for source in sources}
    if out.is_folder:
        outputs = _in_folder(inputs, sources, jobs, out.path)
    elif len(sources) == 1:
        outputs = dict.fromkeys(sources, out.path)
    else:
        raise SodError(
            f"--out {out.path} takes one input, not {len(sources)}; "
            "name a folder, and choose its files' type with --file-type"
        )
    guard = Guard(outputs, overwrite=True)
    if clashes := [x for x in outputs.values() if guard.judge(x, Stamp()) is Verdict.INPUT]:
        raise SodError(f"outputs would replace the inputs {some_of(clashes)}; choose another --out")
    return [replace(jobs[source], output=output) for source, output in outputs.items()]


def _read_standard_input(inputs: Sequence[Path], out: Destination) -> Record:
    if len(inputs) > 1 or out.is_folder:
        raise SodError("standard input (-) must be the only input, and --out a file or -")
    content = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(MOST_PIPED_BYTES + 1)
    if not 0 < len(content) <= MOST_PIPED_BYTES:
        raise SodError("standard input is " + ("over the limit of 1 GB" if content else "empty"))
    return Record("standard input", lambda: content, hashlib.sha256(content).hexdigest()[:16])


def _job_for(source: Path | Record, out: Destination, transparent: bool) -> Job:
    kind = kind_of(source)
    file_type = out.type_for(Path(source.name), kind, transparent=transparent)
    is_frames = out.is_folder and kind == "video" and file_type == PNG
    return Job(source, out.path, file_type, kind, is_frames)


def _in_folder(inputs: Sequence[Path], sources: Names, jobs: dict[Path, Job], out: Path) -> Names:
    suffixes = {x: "" if job.is_frames else job.file_type.suffixes[0] for x, job in jobs.items()}
    folders = {parent for relative in sources.values() for parent in relative.parents}
    for source, job in jobs.items():
        # Frames need a folder to themselves, and a video beside its input another name.
        plain = sources[source].with_suffix(suffixes[source])
        if job.kind == "video" and (plain in folders or absolute(out / plain) == absolute(source)):
            suffixes[source] = f".sod{suffixes[source]}"
    if any(absolute(given) in absolute(out).parents for given in inputs):
        # There an output is known by its name, even if an editor has saved it without its stamp.
        outputs = {absolute(out / name) for name in name_outputs(sources, suffixes).values()}
        outputs -= set(map(absolute, inputs))
        sources = {x: name for x, name in sources.items() if absolute(x) not in outputs}
    paths = {source: out / name for source, name in name_outputs(sources, suffixes).items()}
    _name_leftovers({out / name.with_suffix(suffixes[x]) for x, name in sources.items()}, paths)
    return paths


def _name_leftovers(plain_paths: set[Path], outputs: Names) -> None:
    """Once two inputs share a name, the output that had it could be taken for either's."""
    unused = plain_paths - {*outputs, *outputs.values()}
    if leftovers := sorted(filter(claims_a_stamp, unused)):
        logger.warning(
            "left from an earlier run, since some inputs now need longer names: %s",
            some_of(leftovers),
        )


def _gather(inputs: Sequence[Path], out: Path) -> Names:
    """Each input file, with its path below the argument that named it."""
    sources: dict[Path, tuple[Path, Path]] = {}
    for given in _without_earlier_outputs(inputs, out):
        if given.is_dir():
            for path in _sources_in(given, out):
                sources.setdefault(absolute(path), (path, path.relative_to(given)))
        elif len(inputs) == 1 or not is_clutter(given.name):  # a shell's * matches Thumbs.db
            sources.setdefault(absolute(given), (given, Path(given.name)))
    return dict(sources.values())


def _without_earlier_outputs(inputs: Sequence[Path], out: Path) -> Sequence[Path]:
    """A shell's * also matches what the last run wrote beside the photos."""
    folder, stems = absolute(out), Counter(stem for x in inputs for stem in {x.stem, x.name})
    beside_a_namesake = (x for x in inputs if stems[x.stem] > 1 and absolute(x).parent == folder)
    earlier = set(filter(read_stamp, beside_a_namesake))
    fresh = [x for x in inputs if x not in earlier]
    if earlier and fresh:
        logger.info("passing over %d earlier output(s) in %s", len(earlier), out)
    return fresh or inputs


def _sources_in(folder: Path, out: Path) -> list[Path]:
    """Earlier outputs are no inputs, unless the input is a folder of nothing else."""
    found = list(find_images(folder, also={*VIDEO_SUFFIXES, *UNREAD_SUFFIXES}))
    unread = {x for x in found if x.suffix.lower() in UNREAD_SUFFIXES and not has_image_header(x)}
    if unread:
        logger.warning(
            "passing over %d file(s) in a format that sod does not read: %s",
            *(len(unread), some_of(sorted(unread), 3)),
        )
        found = [path for path in found if path not in unread]
    videos = {path for path in found if path.suffix.lower() in VIDEO_SUFFIXES}
    if videos and len(videos) < len(found) and not find_spec("av"):
        logger.warning(
            "passing over %d video(s) in %s, which need the video extra", len(videos), folder
        )
        found = [path for path in found if path not in videos]
    fresh = [path for path in found if not claims_a_stamp(path)]
    if not fresh and not out.resolve().is_relative_to(folder.resolve()):
        return found
    if len(fresh) < len(found):
        logger.info("passing over %d earlier output(s) in %s", len(found) - len(fresh), folder)
    return fresh
