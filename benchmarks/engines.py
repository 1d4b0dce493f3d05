"""Drives ONNX files in ONNX Runtime or OpenVINO, and rembg's two networks in them."""

import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageOps

from benchmarks.timing import await_turn, median_seconds
from sod_jax.runtime import CORES

ENGINES = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}
ROUNDING = "openvino-auto"  # as it comes: in bfloat16, on processors that have it
Run = Callable[[np.ndarray], np.ndarray]


def open_engine(engine: str, file: Path) -> Run:
    """From the first input to the first output."""
    if engine == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = CORES
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        source, target = session.get_inputs()[0].name, session.get_outputs()[0].name
        return lambda x: session.run([target], {source: x})[0]

    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or it reports its use
    import openvino

    settings: dict[str, object] = {"INFERENCE_NUM_THREADS": CORES}
    if engine != ROUNDING:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    core, compiled = openvino.Core(), {}

    def run(x: np.ndarray) -> np.ndarray:
        if x.shape not in compiled:  # a fixed shape runs faster
            model = core.read_model(file)
            model.reshape(list(x.shape))
            compiled[x.shape] = core.compile_model(model, "CPU", settings)
        return compiled[x.shape](x)[0]

    return run


def matte(network: str, run: Run, photo: Image.Image) -> Image.Image:
    """The alpha that U²-Net or ISNet gives a photo."""
    side = 320 if network == "u2net" else 1024
    pixels: np.ndarray = np.asarray(
        photo.resize((side, side), Image.Resampling.BILINEAR), np.float32
    )
    if network == "u2net":
        pixels = (pixels / max(pixels.max(), 1) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    else:
        pixels = (pixels - 128) / 256
    output = run(np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32))[0, 0]
    output = (output - output.min()) / max(np.ptp(output), 1e-6)
    return Image.fromarray(np.uint8(255 * output)).resize(photo.size, Image.Resampling.BILINEAR)


@click.group()
@click.argument("engine", type=click.Choice([*ENGINES.values(), ROUNDING]))
@click.argument("file", type=Path)
@click.pass_context
def main(context: click.Context, engine: str, file: Path) -> None:
    context.obj = open_engine(engine, file)


@main.command()
@click.argument("dtype")
@click.argument("shape", type=int, nargs=-1)
@click.pass_obj
def infer(run: Run, dtype: str, shape: tuple[int, ...]) -> None:
    """Seconds for one input of this type and shape."""
    pixels = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    pixels = pixels / np.float32(255) if dtype == "float32" else pixels
    print("seconds", median_seconds(lambda: run(pixels), lambda _: None))


@main.command()
@click.argument("network", type=click.Choice(["u2net", "isnet"]))
@click.argument("output_format", type=click.Choice(["map", "cutout"]))
@click.argument("folder", type=Path)
@click.argument("out", type=Path)
@click.pass_obj
def predict(run: Run, network: str, output_format: str, folder: Path, out: Path) -> None:
    """Seconds for each photo in turn, from file to file. PNGs are compressed as lightly as ours."""
    out.mkdir(exist_ok=True)
    for path in sorted(folder.iterdir()):
        await_turn()
        start = time.perf_counter()
        photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        picture = matte(network, run, photo)
        if output_format == "cutout":
            picture = Image.composite(photo.convert("RGBA"), Image.new("RGBA", photo.size), picture)
        picture.save(out / f"{path.stem}.png", compress_type=zlib.Z_RLE)
        print("seconds", time.perf_counter() - start)


if __name__ == "__main__":
    main()
