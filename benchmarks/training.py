"""The timings of training."""

import json
import statistics
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.timing import Timing, run_in_turns
from benchmarks.workloads import Row, Workloads

_FROM_SCRATCH = ("fast", "mobile", "default", "large")
_OWN_BATCHES = {"finetune": 4, "finetune-frozen": 2, "refiner": 16}
_RANDOM_WEIGHTS = ("pretrained=null", "optimizer.rate=1e-6", "optimizer.backbone_rate=1e-6")


class Training(Workloads):
    def training(self) -> Iterator[Row]:
        from_files, whole = self._train("paper", self._batch)
        peers = {f"PyTorch {x}": self._torch(x, "train", self._batch) for x in self._forms}
        if self.gpu:  # rivals cannot take turns on a card
            theirs = {name: x.run().reported() for name, x in peers.items()}
            yield replace(from_files, peers=theirs)
        else:
            ours = self._ours("step", "paper", f"batch_size={self._batch}", *_RANDOM_WEIGHTS)
            timings = {name: x.reported() for name, x in run_in_turns({"": ours, **peers}).items()}
            yield Row(
                f"`paper` train step, batch {self._batch}, an image", timings.pop(""), timings
            )
            yield from_files
        yield whole

    def recipes(self) -> Iterator[Row]:
        """The other shipped configs, which have no peer."""
        for config, batch in (dict.fromkeys(_FROM_SCRATCH, self._batch) | _OWN_BATCHES).items():
            yield from self._train(config, batch)

    def smoke(self) -> Iterator[Row]:
        arguments = ("train", "--config=smoke", "--out", self.scratch / "smoke")
        yield Row("`smoke`, cold", self._sod(*arguments, cache="cache-smoke"))

    @property
    def _batch(self) -> int:
        return 32 if self.gpu else 4

    def _train(self, config: str, batch: int) -> tuple[Row, Row]:
        """The time of an image, and that of the whole command."""
        steps, every = (300, 20) if self.gpu else (8, 1)
        pairs = 9600 if self.gpu and config not in _OWN_BATCHES else 32
        self._link("images", pairs)
        data, run = self._link("masks", pairs).parent, self.scratch / f"run-{config}"
        settings = [f"steps={steps}", f"batch_size={batch}", f"log_every={every}"]
        settings += [f"validation.every={steps}", f"checkpoint_every={steps}", *_RANDOM_WEIGHTS]
        overrides = (f"--set={setting}" for setting in settings)
        arguments = ("train", f"--config={config}", "--data", data, "--out", run, *overrides)
        whole = self._sod(*arguments, cache=f"cache-training-{config}")
        log = map(json.loads, (run / "log.jsonl").read_text().splitlines())
        speeds = [row["images_per_second"] for row in log if "images_per_second" in row]
        step = Timing(1 / statistics.median(speeds[1:]), whole.peak_bytes)  # the first compiles
        return (
            Row(f"`{config}` training from files, batch {batch}, an image", step),
            Row(f"`sod train`, {steps} steps of `{config}`, cold", whole),
        )
