"""The project's side of the comparisons that are not whole `sod` commands."""

import time
from pathlib import Path

import click
import jax
import numpy as np

import sod_jax
from benchmarks.timing import await_turn, median_seconds
from sod_jax.runtime import describe_hardware


@click.group()
@click.option("--unconfigured", is_flag=True)
def main(unconfigured: bool) -> None:
    if not unconfigured:
        sod_jax.configure()


@main.command()
def hardware() -> None:
    print(f"{jax.default_backend()}\n{describe_hardware()}, jax {jax.__version__}")


@main.command()
@click.argument("config")
@click.argument("file", type=Path)
def weights(config: str, file: Path) -> None:
    """Write a config's network with random weights, which run as fast as trained ones."""
    from sod_jax.models.network import variable_shapes
    from sod_jax.models.weights import Weights, encode_weights

    model, random = sod_jax.load_config(config).model, np.random.default_rng(0)

    def draw(leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        # Varied values, since a card draws less power, and so runs faster, on constant ones.
        if leaf.ndim == 1:
            return random.uniform(0.5, 1, leaf.shape).astype(np.float32)
        return random.standard_normal(leaf.shape, np.float32) * (leaf.size / leaf.shape[-1]) ** -0.5

    variables = jax.tree.map(draw, variable_shapes(sod_jax.build_network(model), model))
    file.write_bytes(encode_weights(Weights(model, variables)))


@main.command()
@click.argument("model")
@click.argument("photo")
@click.argument("batches", type=int, nargs=-1)
@click.option("--quality")
def infer(model: str, photo: str, batches: tuple[int, ...], quality: str | None) -> None:
    """Seconds an image, with the batch already on the device."""
    from sod_jax.imaging.reading import read_photo

    predictor = sod_jax.load(model, quality=quality)
    image = predictor.prepare(read_photo(photo))
    for batch in batches:
        pixels = jax.device_put(np.stack([image] * batch))
        step = lambda: predictor.forward(pixels)  # noqa: B023, E731
        print("seconds", median_seconds(step, jax.block_until_ready) / batch)


@main.command()
@click.argument("config")
@click.argument("overrides", nargs=-1)
def step(config: str, overrides: tuple[str, ...]) -> None:
    """Seconds an image of the step that `sod train` runs, on one device that has the batch."""
    from gcpa_jax.step import Examples, replicate
    from sod_jax.models.variants import Variant
    from sod_jax.training.recipes import build_recipe, step_options
    from sod_jax.training.starting import find_start
    from sod_jax.training.stepping import first_state, steps_for_scales

    settings = sod_jax.load_config(config, overrides)
    start = find_start(settings, Variant())
    recipe, side = build_recipe(settings, start, Variant(), 1000), start.model.size
    options = step_options(settings, start.model)
    state = replicate(first_state(start, recipe, options, None))
    [train_step] = steps_for_scales(recipe, options, [side])
    shape = (1, 1, settings.batch_size, side, side, 4)
    examples = Examples(np.random.default_rng(0).integers(0, 256, shape, np.uint8))

    def advance() -> object:
        nonlocal state
        state, measurements = train_step(state, examples)
        return measurements

    print("seconds", median_seconds(advance, jax.block_until_ready) / settings.batch_size)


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


@main.command()
@click.argument("output_format")
@click.argument("folder", type=Path)
@click.argument("out", type=Path)
def files(output_format: str, folder: Path, out: Path) -> None:
    """Seconds for each photo in turn, from file to file, by the code of `sod predict`."""
    from sod_jax.outputs.guard import Guard
    from sod_jax.prediction.destinations import read_destination
    from sod_jax.prediction.planning import plan
    from sod_jax.prediction.writing import Writer
    from sod_jax.rendering.style import Style

    model = sod_jax.load().for_style(Style(output_format))
    writer = Writer(model, Style(output_format), Guard(overwrite=True))
    for path in sorted(folder.iterdir()):
        await_turn()
        start = time.perf_counter()
        writer.run(plan([path], read_destination(str(out))))
        print("seconds", time.perf_counter() - start)


if __name__ == "__main__":
    main()
