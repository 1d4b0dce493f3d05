"""The comparisons of finished outputs: cut-outs, video and the service."""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.engines import ENGINES
from benchmarks.timing import Timing, run_python
from benchmarks.workloads import Row, Workloads

_RIVALS = {"u2net": "U²-Net", "isnet": "ISNet"}


@dataclass
class Products(Workloads):
    rivals: Mapping[str, Path]  # their ONNX files

    def cutouts(self) -> Iterator[Row]:
        """One photo after another, each from its file to its file, with the model loaded."""
        for label, folder, output_format, rival in (
            ("a map of a small photo", self._link("images", 21), "map", "u2net"),
            ("a 2-megapixel cut-out", self._enlarged(1732, 1155), "cutout", "isnet"),
            ("a 12-megapixel cut-out", self._enlarged(4000, 3000), "cutout", "isnet"),
        ):
            job = (output_format, folder, self.scratch / "out")
            peers = {
                f"{_RIVALS[rival]} in {name}": self._engine(
                    engine, self.rivals[rival], "predict", rival, *job
                )
                for name, engine in ENGINES.items()
                if rival in self.rivals
            }
            timings = self._side_by_side({"": self._ours("files", *job), **peers})
            theirs = {name: _after_the_first(timings[name]) for name in peers}
            yield Row(f"`default`, {label}", _after_the_first(timings[""]), theirs)

        examples = Path(__file__).parent.parent / "examples"
        for label, photos in (
            ("the examples, cold", examples),
            ("the examples", examples),
            ("50 megapixels", min(self._enlarged(8660, 5774, count=1).iterdir())),
        ):
            options = ("--format=cutout", "--out", self.scratch / "out", "--overwrite")
            ours = self._sod("predict", photos, *options, cache="cache-cutouts")
            yield Row(f"`sod predict --format cutout`, {label}", ours)

    def video(self) -> Iterator[Row]:
        photo = Path(__file__).parent.parent / "examples" / "astronaut.jpg"
        for height, count, quality, *options in (
            (480, 100, "plain"),
            (480, 60, "fine", "--background=white"),
            (1080, 60, "plain"),
        ):
            arguments = ("speed", "--", photo, height, count, quality, *options)
            both = run_python("-m", "benchmarks.video", *arguments, env=self._env("cache"))
            label = " ".join([f"a frame of {height}p video, `{quality}`", *options])
            yield Row(label, both.reported(), {"`predict_many`": both.reported(0)})

    def service(self) -> Iterator[Row]:
        for output_format, count in (("map", 96), ("cutout", 48)):
            photos, one = self._link("images", count), self._link("images", 1)
            options = (f"--format={output_format}", "--out", self.scratch / "out", "--overwrite")
            _, first, whole = (self._sod("predict", x, *options) for x in (one, one, photos))
            each = Timing((whole.seconds - first.seconds) / (count - 1), whole.peak_bytes)
            arguments = ("speed", photos, output_format)
            ours = run_python("-m", "benchmarks.service", *arguments, env=self._env("cache"))
            peers = {"`sod predict`, without its start": each}
            yield Row(f"`sod serve`, a {output_format} for eight clients", ours.reported(), peers)


def _after_the_first(timing: Timing) -> Timing:
    count = timing.output.count("seconds ")
    seconds = statistics.mean(timing.reported(index).seconds for index in range(1, count))
    return Timing(seconds, timing.peak_bytes)
