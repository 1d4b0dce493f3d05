"""How steady and how fast video is.

python -m benchmarks.video steadiness DAVIS/JPEGImages/480p DAVIS/Annotations/480p
"""

import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import click
import numpy as np
from PIL import Image
from tabulate import tabulate

import sod_jax
from sod_jax.cli import predict


@click.group(help=__doc__)
def main() -> None:
    sod_jax.configure()


def judge(maps: Iterable[np.ndarray], truths: np.ndarray) -> tuple[float, float]:
    """The mean IoU, and the share of pixels that are wrong in just one of two frames in a row."""
    masks = np.array([saliency > 0.5 for saliency in maps])
    overlaps = (masks & truths).sum((1, 2)) / np.maximum((masks | truths).sum((1, 2)), 1)
    wrong = masks != truths
    return float(overlaps.mean()), float((wrong[1:] != wrong[:-1]).mean())


@main.command()
@click.argument("frames", type=Path)
@click.argument("masks", type=Path)
@click.option("--quality", default="plain")
def steadiness(frames: Path, masks: Path, quality: str) -> None:
    """FRAMES and MASKS each hold a folder for every clip."""
    model, rows = sod_jax.load(quality=quality), []
    clips = sorted(frames.iterdir())
    for clip in clips:
        files = sorted(clip.iterdir())
        drawn = [Image.open(masks / clip.name / f"{x.stem}.png").convert("L") for x in files]
        truths = np.array(drawn) > 0
        alone, steadied = (
            judge(run(files), truths) for run in (model.predict_many, model.predict_frames)
        )
        rows.append([alone[0], steadied[0], alone[1], steadied[1]])
    named = zip([*(x.name for x in clips), "mean"], [*rows, np.mean(rows, 0).tolist()], strict=True)
    titles = ["Clip", "IoU, alone", "IoU, steadied", "Changes, alone", "Changes, steadied"]
    print(tabulate([[name, *row] for name, row in named], titles, "github", floatfmt=".4f"))


@main.command()
@click.argument("photo", type=Path)
@click.argument("height", type=int)
@click.argument("count", type=int)
@click.argument("quality")
@click.argument("arguments", nargs=-1)
def speed(photo: Path, height: int, count: int, quality: str, arguments: tuple[str, ...]) -> None:
    """Seconds a frame of a pan over a photo: `predict_many` on its frames, then file to file."""
    import av

    width = 2 * round(height * 8 / 9)
    large = np.asarray(Image.open(photo).convert("RGB").resize((width + 2 * count, height)))
    frames = [large[:, 2 * index : 2 * index + width].copy() for index in range(count)]
    model = sod_jax.load(quality=quality)
    with tempfile.TemporaryDirectory() as scratch:

        def convert(length: int) -> float:
            with av.open(f"{scratch}/in.mp4", "w") as output:
                stream = output.add_stream("libx264", 30, {"preset": "ultrafast"})
                stream.codec_context.width, stream.codec_context.height = width, height
                for frame in (*map(av.VideoFrame.from_ndarray, frames[:length]), None):
                    output.mux(stream.encode(frame))
            start = time.perf_counter()
            options = [f"--out={scratch}/out.mp4", f"--quality={quality}", "--overwrite"]
            predict([f"{scratch}/in.mp4", *options, *arguments], standalone_mode=False)
            return time.perf_counter() - start

        convert(3)
        list(model.predict_many(frames[:2]))
        start = time.perf_counter()
        sum(1 for _ in model.predict_many(frames))
        print("seconds", (time.perf_counter() - start) / count)
        print("seconds", convert(count) / count)


if __name__ == "__main__":
    main()
