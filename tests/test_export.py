import json
import shutil
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import sod_jax
from sod_jax import SodError
from sod_jax.data.scenes import draw_scene
from sod_jax.imaging.resizing import resize_photo
from sod_jax.models import quantizing
from sod_jax.models.config import ModelConfig
from sod_jax.models.loading import load_weights
from sod_jax.models.weights import Weights, read_tensors, rounded_to_int8
from tests.helpers import EXAMPLES, assert_same_weights, sod

PHOTO = draw_scene(3)[0]


def test_a_weights_file_holds_the_whole_model(trained_run):
    sod("export", trained_run, "full.safetensors")
    sod("export", trained_run, "small.safetensors", "--int8")
    assert_same_weights("full.safetensors", trained_run)
    assert load_weights("small.safetensors").describe() == load_weights(trained_run).describe()
    assert Path("small.safetensors").stat().st_size < 0.35 * Path("full.safetensors").stat().st_size
    exact, rounded = (sod_jax.load(x).predict(PHOTO) for x in (trained_run, "small.safetensors"))
    assert 0 < np.abs(exact - rounded).mean() < 0.005


def test_int8_keeps_a_fine_tuning_smaller_than_its_step():
    def stored(kernel):
        weights = Weights(ModelConfig(), {"params": {"kernel": np.float32(kernel)}})
        return rounded_to_int8(weights).variables["params"]["kernel"]

    random = np.random.default_rng(0)
    start = stored(random.standard_normal((2000, 50)))
    np.testing.assert_allclose(stored(start), start, rtol=1e-6)
    lesson = random.normal(0, 0.1, start.shape) * np.abs(start).max(0) / 127
    kept = stored(start + lesson) - start
    assert np.vdot(kept, lesson) / np.vdot(lesson, lesson) == pytest.approx(1, abs=0.05)


def test_int8_onnx_keeps_a_fine_tuning_smaller_than_its_step(monkeypatch):
    onnx = pytest.importorskip("onnx")
    random = np.random.default_rng(0)
    start = random.normal(0, 20, (2000, 50)).round()
    start[0], lesson = 127, random.normal(0, 0.1, start.shape)
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 21]>
        product (float[1, 2000] x) => (float[1, 50] y) {y = MatMul(x, kernel)}"""
    )
    kernel = onnx.numpy_helper.from_array(np.float32(start + lesson), "kernel")
    model.graph.initializer.append(kernel)
    monkeypatch.setattr(quantizing, "PHOTOS", Path())  # none to check it on
    graph = onnx.load_from_string(quantizing.quantize(model.SerializeToString(), 0)).graph
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    kept = stored["kernel_quantized"] * stored["kernel_scale"] - start
    assert np.vdot(kept, lesson) / np.vdot(lesson, lesson) == pytest.approx(1, abs=0.1)


def test_bad_files_are_explained(trained_run):
    sod("export", trained_run, "model.safetensors")
    tensors, metadata = read_tensors(Path("model.safetensors"))
    newer = json.dumps({**json.loads(metadata["sod-jax"]), "format_version": 2})
    save_file(tensors, "newer.safetensors", {"sod-jax": newer})
    del tensors["params/head3/bias"]
    save_file(tensors, "lacking.safetensors", metadata)
    Path("cut.safetensors").write_bytes(Path("model.safetensors").read_bytes()[:-9])
    for name, message in (
        ("newer", "upgrade"),
        ("lacking", "head3/bias"),
        ("cut", "damaged"),
        ("absent", "not a file"),
    ):
        with pytest.raises(SodError, match=message):
            sod_jax.load(f"{name}.safetensors")
    assert "--overwrite" in sod("export", trained_run, "cut.safetensors", code=1)
    assert "is an input" in sod("export", "model.safetensors", "./model.safetensors", code=1)
    assert "no weights" in sod("export", "hpca", "x.onnx", code=1)
    Path("graph.onnx").touch()
    assert "for ONNX Runtime" in sod("export", "graph.onnx", "x.safetensors", code=1)


def test_models_load_from_the_hub(trained_run, monkeypatch):
    sod("export", trained_run, "model.safetensors")
    asked, blob = [], shutil.move("model.safetensors", "blob")

    def download(repository, filename, revision):
        asked.append((repository, filename, revision))
        return blob

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert_same_weights("hf://owner/repo", "hf://owner/repo@v2/small/a.safetensors")
    assert_same_weights("hf://o/r@refs/pr/1", "hf://o/r@refs%2Fpr%2F1/a.safetensors")
    assert asked == [
        ("owner/repo", "model.safetensors", None),
        ("owner/repo", "small/a.safetensors", "v2"),
        ("o/r", "model.safetensors", "refs/pr/1"),
        ("o/r", "a.safetensors", "refs/pr/1"),
    ]


def test_onnx_takes_any_batch_of_uint8(trained_run):
    pytest.importorskip("jax2onnx")
    import onnxruntime

    sod("export", trained_run, "model.onnx", "--size=64", "--flip")
    images = np.stack([resize_photo(draw_scene(seed)[0], 64) for seed in range(5)])
    session = onnxruntime.InferenceSession("model.onnx")
    probabilities = session.run(["probabilities"], {"images": images})[0]
    np.testing.assert_allclose(
        probabilities,
        list(sod_jax.load(trained_run, size=64, flip=True).predict_many(images)),
        atol=1e-4,
    )
    assert jnp.cumsum(np.ones((1, 2)), 1).tolist() == [[1, 2]]  # JAX is left as it was


@pytest.mark.slow
def test_int8_onnx_multiplies_in_8_bits_and_stays_close(trained_run, monkeypatch):
    pytest.importorskip("jax2onnx")
    import onnxruntime

    sod("export", "default", "model.onnx", "--int8", "--size=224")
    assert Path("model.onnx").stat().st_size < 40e6
    photo = resize_photo(Image.open(EXAMPLES / "cat.jpg"), 224)
    session = onnxruntime.InferenceSession("model.onnx")
    [[saliency]] = session.run(["probabilities"], {"images": photo[None]})
    assert 0 < np.abs(saliency - sod_jax.load(size=224).predict(photo)).mean() < 0.03
    assert "has none" in sod("export", trained_run, "plain.onnx", "--int8", code=1)
    monkeypatch.setattr("sod_jax.models.quantizing.TOLERANCE", 1e-6)
    assert "nothing is written" in sod(
        "export", "default", "model.onnx", "--int8", "--size=64", code=1
    )


def test_an_onnx_file_that_disagrees_is_not_kept(trained_run, monkeypatch):
    jax2onnx = pytest.importorskip("jax2onnx")
    convert = jax2onnx.to_onnx
    monkeypatch.setattr(
        jax2onnx, "to_onnx", lambda f, *a, **k: convert(lambda x: f(x // 2), *a, **k)
    )
    assert "disagrees" in sod("export", trained_run, "model.onnx", code=1)
    assert not list(Path().iterdir())


def test_a_missing_extra_gives_the_command(trained_run, monkeypatch):
    for module in ("jax2onnx", "tensorflow_datasets", "torch"):
        monkeypatch.setitem(sys.modules, module, None)
    Path("theirs.pt").write_bytes(b"PK")
    assert 'pip install ".[onnx]"' in sod("export", trained_run, "x.onnx", code=1)
    assert 'pip install ".[tfds]"' in sod("check", "tfds:a/b", code=1)
    assert 'pip install ".[torch]"' in sod("export", "theirs.pt", "x.safetensors", code=1)
