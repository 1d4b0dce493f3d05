"""The project's side of the comparisons that are not whole `sod` commands."""

import time
from pathlib import Path

import click
import jax
import numpy as np

import sod_jax
from benchmarks.timing import median_seconds


@click.group()
def main() -> None:
    sod_jax.configure()


@main.command()
def hardware() -> None:
    device = jax.devices()[0]
    print(f"{device.platform}\n{jax.device_count()} x {device.device_kind}, jax {jax.__version__}")


@main.command()
@click.argument("config")
@click.argument("file", type=Path)
def weights(config: str, file: Path) -> None:
    """Write a config's network with random weights, which run as fast as trained ones."""
    from sod_jax.models.weights import Weights, write_weights
    from sod_jax.training.starting import find_start

    start = find_start(sod_jax.load_config(config, ["pretrained=null"]), None, None)
    random = np.random.default_rng(0)
    variables = jax.tree.map(lambda x: random.random(x.shape, np.float32) / 1e3, start.shapes)
    write_weights(file, Weights(start.model, variables))


@main.command()
@click.argument("model")
@click.argument("photo")
@click.argument("batches", type=int, nargs=-1)
def infer(model: str, photo: str, batches: tuple[int, ...]) -> None:
    """Seconds an image, with the batch already on the device."""
    from sod_jax.data.images import read_photo, resize_photo

    predictor = sod_jax.load(model)
    image = resize_photo(read_photo(photo), predictor.method.side)
    for batch in batches:
        pixels = jax.device_put(np.stack([image] * batch))
        step = lambda: predictor.forward(pixels)  # noqa: B023, E731
        print("seconds", median_seconds(step, jax.block_until_ready) / batch)


@main.command()
@click.argument("model")
@click.argument("folder", type=Path)
def stream(model: str, folder: Path) -> None:
    """Seconds an image through the Python API, from files to maps, after compilation."""
    predictor, photos = sod_jax.load(model), sorted(folder.iterdir())
    list(predictor.predict_many(photos[:2]))
    start = time.perf_counter()
    count = sum(1 for _ in predictor.predict_many(photos))
    print("seconds", (time.perf_counter() - start) / count)


if __name__ == "__main__":
    main()
