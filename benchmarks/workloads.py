"""The comparisons. Every timing is a fresh process, and only one runs at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import cycle, islice, product
from pathlib import Path

from PIL import Image

from benchmarks.engines import ENGINES, ROUNDING
from benchmarks.timing import Python, Timing, run_in_turns, run_python
from sod_jax.data.opening import open_dataset


@dataclass(frozen=True)
class Row:
    work: str
    ours: Timing
    peers: dict[str, Timing] = field(default_factory=dict)


@dataclass
class Workloads:
    data: Path
    peer: Path | None
    scratch: Path
    gpu: bool
    quick: bool

    def inference(self) -> Iterator[Row]:
        batches = ((32,) if self.quick else (32, 1)) if self.gpu else (1,)
        photo = next(self._link("images", 1).iterdir())
        peers = {f"PyTorch {x}": self._torch(x, "infer", *batches) for x in self._forms}
        if self.peer and not self.gpu:
            self._torch("released", "export", file := self.scratch / "authors.onnx").run()
            peers |= self._in_engines(file, "float32", 1, 3, 320, 320)
        models = {
            " ".join([name, *options]): self._ours(
                "infer", self._model(name), photo, *batches, *options
            )
            for name, *options in (["paper"], ["fast"], ["default", "--quality=fast"], ["default"])
        }
        timings = self._side_by_side(peers | models)
        for label, (index, batch) in product(models, enumerate(batches)):
            theirs = {name: timings[name].reported(index) for name in peers}
            work = f"`{label}` inference, batch {batch}, an image"
            yield Row(work, timings[label].reported(index), theirs)
        if not self.gpu:
            yield from self._against_own_export(models["default"])
        batch = 128 if self.gpu else 8
        ours = self._ours("infer", "hpca", photo, batch).run().reported()
        yield Row(f"`hpca`, batch {batch}, an image", ours)

    def _against_own_export(self, ours: Python) -> Iterator[Row]:
        exact, rounded = self.scratch / "default.onnx", self.scratch / "int8.onnx"
        self._sod("export", "default", exact)
        self._sod("export", "default", rounded, "--int8")
        pixels = ("uint8", 1, 384, 384, 3)
        rounding = {
            "ONNX Runtime, `--int8`": self._engine("onnxruntime", rounded, "infer", *pixels),
            "OpenVINO, free to round": self._engine(ROUNDING, exact, "infer", *pixels),
        }
        in_float32 = self._in_engines(exact, *pixels)
        timings = run_in_turns({"": ours, **in_float32, **rounding})
        for label, peers in (("in float32", in_float32), ("at a lower precision", rounding)):
            theirs = {name: timings[name].reported() for name in peers}
            yield Row(
                f"`default` against its own ONNX file {label}", timings[""].reported(), theirs
            )

    def commands(self) -> Iterator[Row]:
        yield Row("`sod --help`", self._sod("--help"))
        yield Row("a mistyped option", self._sod("predict", "--modle", code=2))
        count, one = 1000 if self.gpu else 50, self._link("images", 1)
        cases = {
            "one photo, cold": (one, one),
            "one photo": (one, one),
            "{} photos": (
                self._link("images", count),
                self._link("images", 1000),
            ),
            "eight 12-megapixel photos": (self._enlarged(4000, 3000, count=8),) * 2,
        }
        for label, (photos, for_hpca) in cases.items():
            out = self.scratch / "out"
            peers = {
                f"PyTorch {x}": self._torch(x, "predict", photos, out).run()
                for x in self._forms[-1:]
            }
            for model, folder in (("default", photos), ("hpca", for_hpca)):
                cache = f"cache-{model}"  # empty until the cold case has run
                arguments = ("predict", folder, "--model", model, "--out", out, "--overwrite")
                if self.gpu and folder != one:
                    self._sod(*arguments, cache=cache)  # compiles for batches
                ours = self._sod(*arguments, cache=cache)
                case = label.format(len(list(folder.iterdir())))
                yield Row(
                    f"`sod predict`, `{model}`, {case}", ours, peers if model == "default" else {}
                )
        for model, photos in zip(("default", "hpca"), list(cases.values())[2], strict=True):
            cache, first = f"cache-{model}", str(next(one.iterdir()))
            code = (
                f"import sod_jax; sod_jax.configure(); sod_jax.load({model!r}).predict({first!r})"
            )
            run_python("-c", code, env=self._env(cache))  # the command compiles another program
            yield Row(f"API, `{model}`, one photo", run_python("-c", code, env=self._env(cache)))
            ours = self._ours("stream", model, photos, cache=cache).run().reported()
            yield Row(f"API, `{model}`, `predict_many` from files, an image", ours)
        ours = self._ours("--unconfigured", "stream", "hpca", self._link("images", 1000)).run()
        yield Row("The same without `configure()`", ours.reported())

    def evaluation(self) -> Iterator[Row]:
        everything = len(open_dataset(self.data))
        for model, count in (
            ("default", everything if self.gpu else 50),
            ("hpca", min(everything, 1000)),
        ):
            for size in (min(count, 64 if self.gpu else 2), count):  # the first fills the cache
                self._link("images", size)
                ours = self._sod(
                    "evaluate", "--model", model, "--data", self._link("masks", size).parent
                )
            yield Row(f"`sod evaluate`, `{model}`, {count} pairs", ours)

    def scoring(self) -> Iterator[Row]:
        saved = self._maps("hpca-refined", 5019)
        for count, label in ((300, ", cold"), (300, ""), (5019, ""), (50_190, "")):
            masks = self._link("masks", count, repeating=5019)
            maps = _fill(masks.parent / "maps", saved, count)
            ours = self._sod("evaluate", "--maps", maps, "--data", masks, cache="cache-scoring")
            peers = {}
            if count <= 5019:
                peers["PySODMetrics"] = run_python("-m", "benchmarks.metrics_peer", maps, masks)
            yield Row(f"`sod evaluate --maps`, {count} maps{label}", ours, peers)

    def comparing(self) -> Iterator[Row]:
        """Ten methods on two datasets, from files to a whole report, on a network's sharp maps."""
        yield self._compare("default", distinct=200)

    def comparing_soft(self) -> Iterator[Row]:
        """The same on HPCA's shaded maps, which take longer to decode."""
        yield self._compare("hpca-refined", distinct=5019)

    def _compare(self, model: str, distinct: int) -> Row:
        saved, root, pairs, data = (
            self._maps(model, distinct),
            self.scratch / f"ten-{model}",
            [],
            [],
        )
        for count in (5019, 1000):
            self._link("images", count, repeating=distinct)
            masks = self._link("masks", count, repeating=distinct)
            data.append(f"--data=set-{count}={masks.parent}")
            for method in range(10):
                pairs += [_fill(root / f"method-{method}" / f"set-{count}", saved, count), masks]
        ours = self._sod("evaluate", "--maps", root, *data, "--report", root.with_suffix(".report"))
        peers = {"PySODMetrics": run_python("-m", "benchmarks.metrics_peer", *pairs)}
        return Row(f"`sod evaluate --report`, 10 x (5,019 + 1,000) maps of `{model}`", ours, peers)

    def _maps(self, model: str, count: int) -> list[Path]:
        saved = self.scratch / f"maps-{model}"
        self._sod("predict", self._link("images", count), "--model", model, "--out", saved)
        return sorted(saved.iterdir())

    @property
    def _forms(self) -> tuple[str, ...]:
        return (("tuned",) if self.quick else ("released", "tuned")) if self.peer else ()

    def _enlarged(self, width: int, height: int, count: int = 6) -> Path:
        folder = self.scratch / f"{count}-{width}-wide"
        folder.mkdir(exist_ok=True)
        for path in self._link("images", count).iterdir():
            Image.open(path).resize((width, height)).save(folder / path.name, quality=92)
        return folder

    def _link(self, kind: str, count: int, repeating: int | None = None) -> Path:
        """A folder of `count` of the dataset's images or masks, repeated if it has too few."""
        pairs = open_dataset(self.data).pairs[:repeating]
        files = [Path(str(pair.photo if kind == "images" else pair.mask)) for pair in pairs]
        return _fill(
            self.scratch / f"{count}-of-{repeating}" / kind,
            list(islice(cycle(files), repeating or count)),
            count,
        )

    def _model(self, config: str) -> str | Path:
        if config == "default":
            return config
        path = self.scratch / f"{config}.safetensors"
        self._ours("weights", config, path).run()
        return path

    def _env(self, cache: str) -> dict[str, str]:
        return {"SOD_CACHE": str(self.scratch / cache)}

    def _sod(self, *arguments: object, cache: str = "cache", code: int = 0) -> Timing:
        return run_python("-m", "sod_jax", *arguments, env=self._env(cache), code=code)

    def _side_by_side(self, commands: Mapping[str, Python]) -> dict[str, Timing]:
        """In turns, except on a card, whose memory each process takes for itself."""
        return {k: x.run() for k, x in commands.items()} if self.gpu else run_in_turns(commands)

    def _ours(self, *arguments: object, cache: str = "cache") -> Python:
        return Python(("-m", "benchmarks.ours", *arguments), self._env(cache))

    def _engine(self, *arguments: object) -> Python:
        return Python(("-m", "benchmarks.engines", *arguments))

    def _in_engines(self, file: Path, *pixels: object) -> dict[str, Python]:
        return {name: self._engine(x, file, "infer", *pixels) for name, x in ENGINES.items()}

    def _torch(self, *arguments: object) -> Python:
        return Python(("-m", "benchmarks.torch_peer", self.peer, *arguments))


def _fill(folder: Path, files: list[Path], count: int) -> Path:
    if not folder.exists():
        folder.mkdir(parents=True)
        for index, file in enumerate(islice(cycle(files), count)):
            (folder / f"{index:06d}{file.suffix}").symlink_to(file.resolve())
    return folder
