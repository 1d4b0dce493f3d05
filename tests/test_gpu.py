"""What only a card can show. Run these with `pytest -m gpu`."""

import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sod_jax
from gcpa_jax import ops
from gcpa_jax.ops.devices import cuda_capability
from sod_jax import runtime
from tests.fast_paths import FAST_PATHS, largest_error
from tests.helpers import (
    EXAMPLES,
    finish,
    pixels,
    quick_arguments,
    quick_config,
    sod,
    start_python,
    write_dataset,
)

VALIDATION = "validation.data=scenes:16"

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU, and -m gpu"),
]
needs_ampere = pytest.mark.skipif((cuda_capability() or 0) < 8, reason="needs a recent NVIDIA card")


def on_the_cpu(*arguments):
    return start_python("-m", "sod_jax", *arguments, JAX_PLATFORMS="cpu")


@pytest.fixture(scope="module", autouse=True)
def run_under_way(tmp_path_factory):
    """A run, which compiles beside the other tests. Resuming it then reads cached programs."""
    run = tmp_path_factory.mktemp("gpu") / "run"
    arguments = ("-m", "sod_jax", *quick_arguments(VALIDATION), "--out", run)
    with start_python(*arguments, XLA_PYTHON_CLIENT_PREALLOCATE="false") as process:
        yield run, process
        process.kill()


def level_differences(first, second):
    paths = sorted(Path(first).glob("*.png"))
    assert len(paths) == 3
    return np.concatenate(
        [np.abs(pixels(x).astype(int) - pixels(Path(second, x.name))).ravel() for x in paths]
    )


@needs_ampere
def test_these_tests_run_on_the_tuned_path():
    assert runtime.compute_dtype() == jnp.bfloat16
    tokens = jnp.zeros((1, 37, 2, 64), jnp.bfloat16)
    assert "cudnn" in jax.jit(ops.attend).lower(tokens, tokens, tokens).as_text()


@pytest.mark.parametrize("name", FAST_PATHS)
def test_a_fast_path_equals_its_plain_function(name):
    # Rounding moves a few values across the batch norm's ReLU, and each loses its whole gradient.
    assert largest_error(name, jnp.bfloat16) < (0.08 if name == "batch norm" else 0.012)


def test_float32_maps_equal_the_cpus_and_bfloat16_maps_are_close():
    reference = on_the_cpu("predict", EXAMPLES, "--out=cpu")
    for precision, batch in (("float32", 1), ("bfloat16", 2)):
        sod(
            "predict", EXAMPLES, "--out", precision, "--precision", precision, "--batch-size", batch
        )
    finish(reference)
    exact, narrow = (level_differences("cpu", x) for x in ("float32", "bfloat16"))
    print(f"float32: {exact.mean()}, {exact.max()}; bfloat16: {narrow.mean()}, {narrow.max()}")
    assert exact.max() <= 1
    assert exact.mean() < 0.0005  # TF32 would move many more pixels
    assert exact.mean() < narrow.mean() < 1


def test_cutouts_equal_the_cpus():
    arguments = ("predict", EXAMPLES, "--background=white", "--precision=float32")
    reference = on_the_cpu(*arguments, "--out=cpu")
    sod(*arguments, "--out=gpu", "--batch-size=1")  # the network is then compiled only once
    finish(reference)
    assert level_differences("cpu", "gpu").mean() < 0.1


def test_hpca_equals_the_cpus():
    reference = on_the_cpu("predict", EXAMPLES, "--model=hpca-refined", "--out=cpu")
    sod("predict", EXAMPLES, "--model=hpca-refined", "--out=gpu", "--batch-size=2")
    finish(reference)
    # Sums in another order move a few pixels to another superpixel.
    assert level_differences("cpu", "gpu").mean() < 1


def test_the_scorer_equals_the_cpus():
    masks = write_dataset("set", 70) / "masks"
    sod("predict", "set/images", "--model=center", "--out=maps")
    arguments = ("evaluate", "--maps=maps", "--data", masks, "--metrics=all", "--json")
    reference = on_the_cpu(*arguments, "cpu.json")
    sod(*arguments, "gpu.json")
    finish(reference)
    cpu, gpu = (json.loads(Path(x).read_text())["results"][0] for x in ("cpu.json", "gpu.json"))
    scores = {name: value for name, value in cpu.items() if isinstance(value, float)}
    assert len(scores) >= 14
    assert {name: gpu[name] for name in scores} == pytest.approx(scores, abs=1e-5)


def test_a_run_learns_resumes_and_restores(run_under_way):
    run, process = run_under_way
    finish(process)
    whole = json.loads((run / "results.json").read_text())["validation"]["s_measure"]
    shutil.rmtree(run / "checkpoints/120")
    sod_jax.train(quick_config(VALIDATION), out=run)
    resumed = json.loads((run / "results.json").read_text())["validation"]["s_measure"]
    [restored] = sod_jax.evaluate(run, "scenes:16", batch_size=8)
    assert whole > 0.74
    assert resumed == pytest.approx(whole, abs=0.04)  # a card does not sum in a fixed order
    assert restored.scores["s_measure"] == pytest.approx(resumed, abs=1e-3)
