import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms
from scipy import special

import sod_jax
from sod_jax.data.scenes import draw_scene
from sod_jax.imaging.resizing import flatten
from sod_jax.models import streaming
from sod_jax.models.loading import BUNDLED, load_weights
from sod_jax.models.network import build_network, variable_shapes
from sod_jax.models.weights import check_tensors
from sod_jax.prediction.destinations import read_destination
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
    path = save(np.rot90(rgba), "x.png", icc_profile=profile, exif=exif(6), dpi=(150, 300))
    for name in ("map", "mask", "cutout", "overlay"):
        options = ("--format", name, "--model", trained_run, "--quality=plain")
        sod("predict", path, "--out", name, *options)
    levels, cutout = pixels("map/x.png"), pixels("cutout/x.png")
    assert_array_equal(levels, np.rint(255 * sod_jax.load(trained_run).predict(rgba)))
    assert_array_equal(pixels("mask/x.png"), 255 * (levels >= 128))
    visible, alpha = cutout[..., 3] > 0, levels * (rgba[..., 3] / 255)
    np.testing.assert_allclose(cutout[visible, 3], alpha[visible], atol=1)
    assert alpha[~visible].max() < 9 <= cutout[visible, 3].min()
    assert_array_equal(cutout[visible, :3], rgba[visible, :3])
    assert not cutout[~visible].any()
    share, under = levels[..., None] / 255, np.asarray(flatten(Image.fromarray(rgba)))
    tinted = under * (1 - 0.6 * (1 - share)) * (1 - share / 3) + share / 3 * (0, 255, 160)
    np.testing.assert_allclose(pixels("overlay/x.png"), tinted, atol=3)
    with Image.open("cutout/x.png") as image:
        assert image.info["icc_profile"] == profile
        assert not image.getexif()
        assert image.info["dpi"] == pytest.approx((300, 150), abs=0.1)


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
    jobs = plan([Path(x) for x in inputs.split()], read_destination("out"))
    assert sorted(str(job.output.relative_to("out")) for job in jobs) == expected.split()


def test_broken_files_are_named_and_the_rest_are_done():
    for name, size in (("a.jpg", (1, 1)), ("c d é.jpg", (300, 1))):
        save(PHOTO.resize(size), f"in/{name}")
    for name in ("b.jpg", ".DS_Store", "._a.jpg", "Thumbs.db"):
        Path("in", name).write_text("junk")
    output = predict("in", "absent.jpg", "--out=out", "--format=cutout", code=1)
    assert all(x in output for x in ("in/b.jpg", "absent.jpg", "2 of 4"))
    assert written() == ["a.png", "c d é.png"]


@pytest.mark.slow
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


def test_a_short_last_batch_neither_recompiles_nor_changes_a_map(trained_run):
    model, photos = sod_jax.load(trained_run), [draw_scene(seed)[0] for seed in range(7)]
    expected, run, lengths = list(map(model.predict, photos)), model.run, []
    model.batch_size, model.run = 5, lambda batch: lengths.append(len(batch)) or run(batch)
    for actual, single in zip(model.predict_many(photos), expected, strict=True):
        np.testing.assert_allclose(actual, single, atol=1e-4)
    assert lengths == [5, 5]


def test_a_stream_is_bounded_in_bytes_whatever_its_batch_size(monkeypatch):
    monkeypatch.setattr(streaming, "BYTES_IN_FLIGHT", 12 * 8 * 100 * 100)
    model, taken = sod_jax.load("center"), []
    model.batch_size = 128
    frames = (taken.append(i) or np.zeros((100, 100, 3), np.uint8) for i in range(200))
    ahead = [len(taken) - done for done, _ in enumerate(model.predict_many(frames))]
    assert len(ahead) == 200
    assert 2 < max(ahead) <= 12 + 5  # and the batch that is being gathered


def test_one_photo_is_not_a_stream():
    model, path = sod_jax.load("center"), save(PHOTO, "x.png")
    with path.open("rb") as file:
        for photo in (np.asarray(PHOTO), np.asarray(PHOTO)[..., 0], PHOTO, path, b"x", file):
            with pytest.raises(TypeError, match="call predict"):
                model.predict_many(photo)
        [saliency] = model.predict_many([file])
    assert_array_equal(saliency, model.predict(PHOTO))
    assert len(list(model.predict_many(np.zeros((3, 9, 9, 3), np.uint8)))) == 3


def test_finish_sees_the_photo_alone_and_in_a_stream():
    model = sod_jax.load("center")
    model.stages = model.stages._replace(finish=lambda photo, _: np.asarray(photo)[..., 0] / 255)
    for saliency in (model.predict(PHOTO), *model.predict_many([PHOTO] * 2)):
        assert_array_equal(saliency, np.asarray(PHOTO)[..., 0] / 255)


def test_size_and_flip(trained_run):
    photo = np.asarray(PHOTO.resize((48, 48)))
    larger, flipped = (sod_jax.load(trained_run, size=48, flip=flip) for flip in (False, True))
    plain, mirrored = (np.asarray(larger.forward(x[None]))[0] for x in (photo, photo[:, ::-1]))
    assert np.abs(plain - mirrored[:, ::-1]).max() > 0.1
    expected = special.expit((plain + mirrored[:, ::-1]) / 2)
    np.testing.assert_allclose(flipped.predict(photo), expected, atol=1e-5)
    sod("predict", save(photo, "x.png"), "--out=out", "--model", trained_run, "--size=48", "--flip")
    np.testing.assert_allclose(pixels("out/x.png"), 255 * expected, atol=0.51)
    with pytest.raises(sod_jax.SodError, match="size must be from 32"):
        sod_jax.load(trained_run, size=5)


def test_float32_is_asked_of_every_product(trained_run):
    for precision, expected in (("float32", {True}), ("bfloat16", {False})):
        model = sod_jax.load(trained_run, precision=precision)
        program = jax.jit(model.stages.forward).lower(
            model.weights, np.zeros((1, 32, 32, 3), np.uint8)
        )
        lines = [line for line in program.as_text().splitlines() if "stablehlo.convolution" in line]
        assert {"HIGHEST" in line for line in lines} == expected


def test_running_out_of_host_memory_is_one_line(monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr("sod_jax.models.training_free.resize_map", fail)
    assert predict(save(PHOTO, "x.png"), "--out=out", code=1).startswith("Error: out of memory")


def test_looking_inside(trained_run):
    model = sod_jax.load(trained_run)
    insides = sod_jax.look_inside(model, PHOTO)
    assert len(insides.heads) == 4
    np.testing.assert_allclose(insides.heads[0], model.predict(PHOTO), atol=1e-5)
    assert insides.features["backbone.3"].shape == (1, 1, 64)
    refined = insides.features["refinement3"]
    head = load_weights(trained_run).variables["params"]["head3"]
    expected = (refined[:3, :3] * head["filters"][..., 0]).sum() + head["bias"]
    assert insides.features["head3"][1, 1] == pytest.approx(expected, abs=1e-4)
    [deep] = sod_jax.look_inside(model, PHOTO, ["backbone/layer1_0"]).features.values()
    np.testing.assert_allclose(deep, insides.features["backbone.0"], atol=1e-5)
    with pytest.raises(sod_jax.SodError, match=r"no block decoder; it has .*aggregation1"):
        sod_jax.look_inside(model, PHOTO, ["decoder"])
    sod("layers", save(PHOTO, "x.png"), "--out=stages.png", "--model", trained_run)
    assert min(pixels("stages.png").shape[:2]) > 4 * 200


def test_the_forward_stage_runs_inside_a_callers_jit():
    model = sod_jax.load("center")
    images = model.prepare(Image.new("RGB", (9, 7)))[None]
    np.testing.assert_allclose(jax.jit(model.forward)(images), model.forward(images), atol=1e-6)
