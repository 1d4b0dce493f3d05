import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms

import sod_jax
from sod_jax.data.scenes import draw_scene
from sod_jax.models import predictor
from sod_jax.models.loading import BUNDLED, load_weights
from sod_jax.models.network import build_network, variable_shapes
from sod_jax.models.weights import check_tensors
from sod_jax.prediction.planning import plan
from tests.helpers import EXAMPLES, finish, pixels, save, sod, start_python
from tests.test_images import exif

PHOTO = draw_scene(1)[0]


def predict(*arguments, code=0):
    return sod("predict", "--model=center", *arguments, code=code)


def written(folder="out"):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("*") if p.is_file())


def test_the_bundled_model_finds_the_cup():
    weights = load_weights("default")
    check_tensors(
        weights.variables, variable_shapes(build_network(weights.model), weights.model), ""
    )
    assert BUNDLED.stat().st_size <= 26e6
    saliency = sod_jax.load().predict(EXAMPLES / "coffee.jpg")
    assert (saliency.shape, saliency.dtype) == ((400, 600), np.float32)
    assert saliency[60:330, 220:380].min() > 0.9
    assert saliency[:, :50].max() < 0.05


def test_paths_images_arrays_and_streams_give_the_same_map(trained_run):
    model, path = sod_jax.load(trained_run), save(PHOTO, "x.png")
    expected = model.predict(path)
    forms = [str(path), PHOTO, np.asarray(PHOTO), np.asarray(PHOTO) / 255]
    for saliency in [*map(model.predict, forms), *model.predict_many(forms)]:
        assert_array_equal(saliency, expected)


def test_a_stream_is_read_lazily_and_may_reuse_its_buffer(trained_run):
    model, buffer, taken = sod_jax.load(trained_run), np.zeros((40, 40), np.uint8), []

    def frames():
        for index in range(10_000):
            buffer[:] = np.asarray(draw_scene(index)[0])[:40, :40, 0]
            taken.append(buffer.copy())
            yield buffer

    for index, saliency in zip(range(8), model.predict_many(frames()), strict=False):
        assert_array_equal(saliency, model.predict(taken[index]))
    assert len(taken) < 100


def test_every_format_derives_from_the_same_map(trained_run):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    rgba = np.array(PHOTO.convert("RGBA"))
    rgba[: len(rgba) // 2, :, 3] = 128
    path = save(np.rot90(rgba), "x.png", icc_profile=profile, exif=exif(6))
    for name in ("map", "mask", "cutout", "overlay"):
        sod("predict", path, "--out", name, "--format", name, "--model", trained_run)
    levels, cutout = pixels("map/x.png"), pixels("cutout/x.png")
    assert_array_equal(levels, np.rint(255 * sod_jax.load(trained_run).predict(rgba)))
    assert_array_equal(pixels("mask/x.png"), 255 * (levels >= 128))
    np.testing.assert_allclose(cutout[..., 3], levels * (rgba[..., 3] / 255), atol=1)
    visible = cutout[..., 3] > 0
    assert_array_equal(cutout[visible, :3], rgba[visible, :3])
    assert not cutout[~visible].any()
    assert pixels("overlay/x.png").shape == (*levels.shape, 3)
    with Image.open("cutout/x.png") as image:
        assert image.info["icc_profile"] == profile
        assert not image.getexif()


@pytest.mark.parametrize(
    ("files", "inputs", "expected"),
    [
        ("in/a/x.jpg in/b/x.jpg in/y.v2.JPG", "in", "a/x.png b/x.png y.v2.png"),
        ("a/x.jpg b/x.jpg", "a/x.jpg b/x.jpg", "a/x.png b/x.png"),
        ("a/x.jpg b/x.png", "a b", "a/x.png b/x.png"),
        ("a/x.jpg b/y.jpg", "a b a/x.jpg", "x.png y.png"),
        ("in/x.jpg in/x.png in/z.jpg", "in", "x.jpg.png x.png.png z.png"),
        ("in/x.jpg in/x.png in/x.jpg.png", "in", "x.jpg.png x.jpg.png.png x.png.png"),
        ("in/X.jpg in/x.jpg", "in", "X.jpg.png x.jpg.2.png"),
    ],
)
def test_outputs_never_collide(files, inputs, expected):
    for file in files.split():
        save(PHOTO, file)
    jobs = plan([Path(x) for x in inputs.split()], Path("out"), overwrite=False)
    assert sorted(str(job.output.relative_to("out")) for job in jobs) == expected.split()


def test_broken_files_are_named_and_the_rest_are_done():
    for name, size in (("a.jpg", (1, 1)), ("c d é.jpg", (300, 1))):
        save(PHOTO.resize(size), f"in/{name}")
    for name in ("b.jpg", ".DS_Store", "._a.jpg", "Thumbs.db"):
        Path("in", name).write_text("junk")
    output = predict("in", "absent.jpg", "--out=out", "--format=cutout", code=1)
    assert all(x in output for x in ("in/b.jpg", "absent.jpg", "2 of 4"))
    assert written() == ["a.png", "c d é.png"]


def test_only_its_own_files_are_replaced():
    save(PHOTO, "in/x.jpg")
    label = save(draw_scene(1)[1], "out/x.png").read_bytes()
    assert "--overwrite" in predict("in", "--out=out", code=1)
    assert Path("out/x.png").read_bytes() == label
    predict("in", "--out=out", "--overwrite")
    for output_format in ("cutout", "overlay", "mask"):
        predict("in", "--out=out", "--format", output_format)

    from PIL.PngImagePlugin import PngInfo

    with Image.open("out/x.png") as retouched:
        text = PngInfo()
        text.add_text("Software", retouched.info["Software"])
        retouched.putpixel((0, 0), 77)
        retouched.save("out/x.png", pnginfo=text)
    assert "did not write" in predict("in", "--out=out", code=1)


def test_inputs_are_never_replaced_and_outputs_never_become_inputs():
    save(PHOTO, "in/x.jpg")
    for _ in range(2):
        predict("in", "--out=in")
    assert written("in") == ["x.jpg", "x.png"]
    save(PHOTO, "in/y.png")
    assert "replace the inputs" in predict("in", "--out=in", "--overwrite", code=1)


def test_several_devices_give_the_same_maps(trained_run):
    for index in range(5):
        save(draw_scene(index)[0], f"in/{index}.png")
    for model in (trained_run, "hpca"):
        sod("predict", "in", "--out=one", "--model", model)
        finish(
            start_python(
                "-m", "sod_jax", "predict", "in", "--out=four", "--model", model, devices=4
            )
        )
        for name in written("one"):
            np.testing.assert_allclose(pixels(f"four/{name}"), pixels(f"one/{name}"), atol=1)


def peak_memory(*arguments):
    code = (
        "import re, sys; from sod_jax.cli import main; main(sys.argv[1:], standalone_mode=False); "
        r"print(re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1])"
    )
    return int(finish(start_python("-c", code, *arguments)).split()[-1]) * 1024


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_fifty_megapixel_photos_fit_in_two_gigabytes():
    for index in range(3):
        save(PHOTO.resize((8660, 5774)), f"in/{index}.jpg", exif=exif(6))
    assert peak_memory("predict", "in", "--out=out", "--format=cutout") < 2e9
    assert pixels("out/2.png").shape == (8660, 5774, 4)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_ten_thousand_photos():
    photo, peaks = save(PHOTO.resize((300, 200)), "photo.jpg").resolve(), []
    for count in (500, 10_000):
        Path(f"{count}").mkdir()
        for index in range(count):
            Path(f"{count}/{index}.jpg").symlink_to(photo)
        peaks.append(peak_memory("predict", count, "--out", f"out{count}", "--model=center"))
    assert peaks[1] < peaks[0] + 40e6


def test_a_later_command_keeps_another_photos_output():
    predict(save(PHOTO, "a/x.jpg"), "--out=out")
    assert "other photos" in predict(save(PHOTO, "b/x.jpg"), "--out=out", code=1)


def test_a_short_last_batch_neither_recompiles_nor_changes_a_map(trained_run):
    model, photos = sod_jax.load(trained_run), [draw_scene(seed)[0] for seed in range(7)]
    expected, before = list(map(model.predict, photos)), predictor._forward._cache_size()
    model.batch_size = 5
    for actual, single in zip(model.predict_many(photos), expected, strict=True):
        np.testing.assert_allclose(actual, single, atol=1e-4)
    assert predictor._forward._cache_size() == before + 1
