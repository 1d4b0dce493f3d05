"""A clip as a folder of numbered PNG files, with their times."""

import re
from collections.abc import Iterable
from pathlib import Path

from sod_jax.outputs.guard import Guard, Verdict
from sod_jax.outputs.stamps import Stamp, save_png
from sod_jax.outputs.writing import atomic_folder
from sod_jax.parallel import parallel_map
from sod_jax.video.clips import Frame

TIMES = "times.csv"
_FRAME = re.compile(r"\d{6,}\.png")
_SYSTEMS_OWN = re.compile(r"\.DS_Store|Thumbs\.db|\._\d{6,}\.png")


def write_frames(folder: Path, frames: Iterable[Frame], stamp: Stamp) -> None:
    """The folder appears only once it is whole, and then replaces an earlier one."""
    with atomic_folder(folder) as temporary, (temporary / TIMES).open("w") as times:

        def save(numbered: tuple[int, Frame]) -> str:
            name, frame = f"{numbered[0]:06d}.png", numbered[1]
            save_png(temporary / name, frame.image, stamp)
            return f"{name},{float(frame.start):.6f},{float(frame.duration):.6f}\n"

        times.write("file,start,duration\n")
        times.writelines(parallel_map(save, enumerate(frames), ahead=1))


def judge_frames(guard: Guard, folder: Path, stamp: Stamp) -> Verdict:
    """The guard's gravest verdict on any frame. A folder that holds anything else is kept."""
    if not folder.is_dir() or folder.is_symlink():
        return Verdict.NOT_FRAMES if folder.is_symlink() or folder.exists() else Verdict.FREE
    names = [x.name for x in folder.iterdir() if not _SYSTEMS_OWN.fullmatch(x.name)]
    frames = [folder / name for name in names if _FRAME.fullmatch(name)]
    if len(names) != len(frames) + (TIMES in names) or (names and not frames):
        return Verdict.NOT_FRAMES
    verdicts = set(parallel_map(lambda path: guard.judge(path, stamp), frames))
    if refusals := verdicts - {Verdict.FREE, Verdict.CURRENT}:
        return min(refusals, key=list(Verdict).index)
    is_whole = TIMES in names and len((folder / TIMES).read_bytes().splitlines()) == len(frames) + 1
    return Verdict.CURRENT if is_whole and verdicts == {Verdict.CURRENT} else Verdict.FREE
