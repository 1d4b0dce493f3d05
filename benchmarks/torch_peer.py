"""Drives the authors' PyTorch network, from the user's checkout, as released or tuned."""

import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from zlib import Z_RLE

import click
import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from benchmarks.timing import median_seconds

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"


class Peer:
    """Tuned means channels-last; on a GPU also bfloat16, fused SGD and compilation."""

    def __init__(self, checkout: str, tuned: bool) -> None:
        sys.path.insert(0, checkout)
        authors: Any = import_module("net")
        authors.ResNet.initialize = lambda _: None  # it reads a file that timing does not need
        self.tuned = tuned
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        self.network = authors.GCPANet(SimpleNamespace(snapshot=None))
        self.network.to(DEVICE, memory_format=self.layout)
        torch.backends.cudnn.benchmark = tuned

    def images(self, batch: int, side: int) -> Any:
        return torch.randn(batch, 3, side, side).to(DEVICE, memory_format=self.layout)

    def precision(self) -> Any:
        return torch.autocast(DEVICE, torch.bfloat16, enabled=self.tuned and GPU)

    def compile(self, function: Any) -> Any:
        if self.tuned and GPU:
            return torch.compile(function, mode="reduce-overhead", dynamic=False)
        return function


def wait(_: object) -> None:
    if GPU:
        torch.cuda.synchronize()


@click.group()
@click.argument("checkout")
@click.argument("form", type=click.Choice(["released", "tuned"]))
@click.pass_context
def main(context: click.Context, checkout: str, form: str) -> None:
    context.obj = Peer(checkout, form == "tuned")


@main.command()
@click.argument("batches", type=int, nargs=-1)
@click.pass_obj
def infer(peer: Peer, batches: tuple[int, ...]) -> None:
    """Seconds an image, with the batch already on the device."""
    import_module("torch._inductor.config").freezing = True  # type: ignore[attr-defined]
    peer.network.eval()
    forward = peer.compile(lambda images: peer.network(images)[0])
    with torch.no_grad(), peer.precision():
        for batch in batches:
            images = peer.images(batch, 320)
            print("seconds", median_seconds(lambda: forward(images), wait) / batch)  # noqa: B023


@main.command()
@click.argument("file")
@click.pass_obj
def export(peer: Peer, file: str) -> None:
    """Write the network as ONNX, with only the head that inference needs."""
    network = peer.network.eval()
    all_heads = network.forward
    network.forward = lambda images: all_heads(images)[0]
    torch.onnx.export(network, (peer.images(1, 320),), file, dynamo=False)


@main.command()
@click.argument("batch", type=int)
@click.pass_obj
def train(peer: Peer, batch: int) -> None:
    """Seconds an image of the paper's training step, on data already on the device."""
    images, masks = peer.images(batch, 288), torch.rand(batch, 1, 288, 288).to(DEVICE)
    optimizer = torch.optim.SGD(
        peer.network.parameters(), 1e-6, 0.9, weight_decay=5e-4, nesterov=True, fused=peer.tuned
    )

    @peer.compile
    def loss(images: Any, masks: Any) -> Any:
        heads = zip((1, 0.8, 0.6, 0.4), peer.network(images), strict=True)
        return sum(w * functional.binary_cross_entropy_with_logits(x, masks) for w, x in heads)

    def step() -> None:
        optimizer.zero_grad()
        with peer.precision():
            value = loss(images, masks)
        value.backward()
        optimizer.step()

    print("seconds", median_seconds(step, wait) / batch)


@main.command()
@click.argument("folder", type=Path)
@click.argument("out", type=Path)
@click.pass_obj
def predict(peer: Peer, folder: Path, out: Path) -> None:
    """Files to files, with threads for both ends. It skips compiling, which would not repay."""

    def read(path: Path) -> tuple[Any, tuple[int, int]]:
        photo = Image.open(path).convert("RGB")
        return np.array(photo.resize((320, 320), Image.Resampling.BILINEAR)), photo.size

    peer.network.eval()
    paths, batch = sorted(folder.iterdir()), 32 if GPU else 1
    out.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as pool, torch.no_grad(), peer.precision():
        photos = pool.map(read, paths)
        for start in range(0, len(paths), batch):
            arrays, sizes = zip(*(next(photos) for _ in paths[start : start + batch]), strict=True)
            images = (
                torch.from_numpy(np.stack(arrays)).to(DEVICE).permute(0, 3, 1, 2) - 120.0
            ) / 57
            for path, logits, size in zip(
                paths[start:], peer.network(images)[0], sizes, strict=False
            ):
                resized = functional.interpolate(logits[None].float(), size[::-1], mode="bilinear")
                levels = (255 * resized.sigmoid()).byte()[0, 0].cpu().numpy()
                pool.submit(
                    Image.fromarray(levels).save, out / f"{path.stem}.png", compress_type=Z_RLE
                )


if __name__ == "__main__":
    main()
