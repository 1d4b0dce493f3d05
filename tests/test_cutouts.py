"""Qualities and finished outputs, through the command line and Python."""

import io
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, ImageDraw
from scipy import ndimage

import sod_jax
from sod_jax.cli import main
from sod_jax.rendering.backgrounds import open_background
from sod_jax.rendering.formats import render
from sod_jax.rendering.style import Style
from tests.helpers import EXAMPLES, pixels, save, sod, write_dataset
from tests.test_images import exif
from tests.test_matting import disc, mixed
from tests.test_predict import PHOTO, predict, written


@pytest.fixture(scope="module")
def model():
    return sod_jax.load()


def product(back, draw):
    mask = Image.new("L", (2000, 1500))
    draw(ImageDraw.Draw(mask))
    truth = np.asarray(mask.reduce(2)) / 255
    shade = np.linspace(0.6, 1, 1000)[:, None] * (215, 150, 70)
    return save(mixed(truth, shade, back), "product.jpg", quality=95), truth


def texture():
    noise = np.random.default_rng(0).normal(size=(300, 400, 1))
    return np.uint8((ndimage.gaussian_filter(noise, 1.5) * 150 + (120, 110, 90)).clip(0, 255))


def test_a_product_on_green_keeps_no_green_rim(model):
    path, truth = product(
        (0, 200, 40), lambda pen: pen.rounded_rectangle((700, 300, 1300, 1250), 90, 255)
    )

    def greenest(model):
        red, green, _ = np.moveaxis(np.array(model.cutout(path, background="white"), int), -1, 0)
        return (green - red).max()

    assert greenest(model.at("plain")) > 60
    assert greenest(model) < 8
    assert np.abs(np.array(model.cutout(path))[..., 3] / 255 - truth).sum() < 0.4 * 1500


def test_clearing_the_backdrop_opens_a_ring_but_not_a_glint():
    path, truth = product(
        (255,) * 3, lambda pen: pen.ellipse((500, 250, 1500, 1250), None, 255, 90)
    )
    photo, filled = Image.open(path), np.uint8(255 * ndimage.binary_fill_holes(truth > 0.5))
    photo.putpixel((270, 375), (255, 255, 255))
    cleared = np.array(render(photo, filled, Style("mask", clear_backdrop=True))) / 255
    assert np.abs(cleared - (truth > 0.5)).sum() < 0.01 * truth.sum()
    assert cleared[375, 270] == 1
    busy = Image.fromarray(np.random.default_rng(0).integers(0, 256, (750, 1000, 3), np.uint8))
    assert_array_equal(render(busy, filled, Style("mask", clear_backdrop=True)), filled)


def test_the_default_quality_follows_the_format_and_the_model(model):
    formats = ("map", "mask", "overlay", "cutout")
    assert [model.for_style(Style(x)).quality for x in formats] == ["plain", "fine", "fine", "fine"]
    assert [sod_jax.load("hpca").for_style(Style(x)).quality for x in formats] == ["plain"] * 3 + [
        "fine"
    ]
    assert [model.at(x).side for x in ("fast", "plain", "fine", "best")] == [224, 384, 384, 448]
    assert model.at("plain").for_style(Style("cutout")).inference == model.inference
    assert sod_jax.load("center", quality="best").side == 96
    assert sod_jax.load("hpca", quality="fast").side == sod_jax.load("hpca").side
    with pytest.raises(sod_jax.SodError, match="quality must be one of"):
        model.at("high")


def test_a_second_look_finds_a_small_subject_in_a_panorama(model):
    cup = Image.open(EXAMPLES / "coffee.jpg")
    cutout = model.cutout(cup).resize((420, 280))
    panorama, truth = Image.fromarray(texture()).resize((6000, 500)), Image.new("L", (6000, 500))
    panorama.paste(cutout, (3300, 100), cutout)
    truth.paste(cutout.getchannel("A"), (3300, 100))

    def wrong(quality):
        return ((model.at(quality).predict(panorama) > 0.5) != (np.array(truth) > 127)).sum()

    assert wrong("fine") < 0.4 * wrong("plain")


def test_an_empty_scene_is_named_and_cleared_unless_told_otherwise(model, caplog):
    assert not np.array(model.cutout(texture())).any()
    assert "seems to have no subject" in caplog.text
    path = save(texture(), "sand.png")
    assert "sand.png seems to have no subject" in sod("predict", path, "--out=map.png")
    caplog.clear()
    assert_array_equal(pixels("map.png"), np.rint(255 * model.predict(path)))
    assert not caplog.text  # nothing was cleared
    assert "its result is empty" in sod("predict", path, "--out=a.png", "--crop")
    assert pixels("a.png").shape == (300, 400, 4)

    guessing = sod_jax.load(quality="fine", empty_check=False)
    [answer] = model.answer(model.prepare(Image.open(path))[None])
    whole = answer._replace(output=np.full((384, 384), 9, np.float32))
    assert guessing.conclude(Image.open(path), whole).levels.min() == 255
    assert model.at("fine").conclude(Image.open(path), whole).levels.max() == 0
    assert "its result is empty" not in sod(
        "predict", path, "--out=a.png", "--crop", "--no-empty-check"
    )


def test_python_and_the_command_line_give_the_same_cutout(model):
    upright = Image.open(EXAMPLES / "coffee.jpg").reduce(2)
    path = save(np.rot90(upright), "cup.png", exif=exif(6), dpi=(300, 300))
    sod("predict", path, "--out=out.png", "--background=#102030", "--crop")
    expected = pixels("out.png")
    assert expected.shape[0] < upright.height
    assert tuple(expected[0, 0]) == (16, 32, 48)
    with path.open("rb") as file:
        for source in (path, path.read_bytes(), file, Image.open(path), np.asarray(upright)):
            assert_array_equal(model.cutout(source, background=(16, 32, 48), crop=True), expected)
    before = np.array(upright)
    assert model.cutout(upright).mode == "RGBA"
    assert_array_equal(upright, before)


ALPHA = np.uint8(255 * disc(120, 200, 40, softness=8))


def on(background, photo=None):
    photo = photo or mixed(ALPHA / 255, (255, 0, 0), (0, 0, 200))
    return render(photo, ALPHA, Style("cutout", open_background(background)))


@pytest.mark.parametrize("text", ["#00B140", "00b140", "0, 177, 64", "rgb(0,177,64)", (0, 177, 64)])
def test_a_colour_as_users_type_it(text):
    assert on(text).getpixel((0, 0)) == (0, 177, 64)
    assert on(text, Image.new("L", (200, 120), 90)).getpixel((100, 60)) == (90, 90, 90)


def test_a_blur_has_no_glow_and_a_picture_is_not_stretched():
    assert np.array(on("blur"))[ALPHA == 0, 0].max() < 12
    square = Image.fromarray(np.uint8(255 * disc(100, 100, 28))).convert("RGB")
    rows, columns = np.nonzero(np.array(on(square))[..., 2] > 240)
    assert_allclose([np.ptp(rows), np.ptp(columns)], 109, atol=3)


def test_a_colour_is_converted_to_the_photos_profile():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    photo = PHOTO.resize((200, 120))
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    photo.info["icc_profile"] = swapped
    result = on("red", photo)
    assert_allclose(result.getpixel((0, 0)), (0, 0, 255), atol=2)
    assert result.info["icc_profile"] == swapped


def test_a_threshold_cuts_the_map_there():
    path = save(PHOTO, "x.png")
    predict(path, "--out=map.png")
    predict(path, "--out=mask.png", "--threshold=0.8")
    predict(path, "--out=cut.png", "--threshold=0.8", "--format=cutout", "--quality=plain")
    assert_array_equal(pixels("mask.png"), 255 * (pixels("map.png") >= 204))
    assert_array_equal(pixels("cut.png")[..., 3], pixels("mask.png"))


@pytest.mark.parametrize(
    ("name", "kind"), [("a.webp", "WEBP"), ("b/a.JPG", "JPEG"), ("a.gif", "GIF")]
)
def test_one_file_of_each_type_is_known_again(name, kind):
    command = (save(PHOTO, "x.png", dpi=(300, 300)), "--quality=plain", "--background=red")
    predict(*command, "--out=exact.png")
    assert f"wrote {name}" in predict(*command, "--out", name)
    with Image.open(name) as image:
        assert image.format == kind
        assert np.abs(np.array(image.convert("RGB"), int) - pixels("exact.png")).mean() < 4
        assert kind == "GIF" or round((image.info.get("dpi") or [image.getexif()[282]])[0]) == 300
    assert "is up to date" in predict(*command, "--out", name)
    assert "wrote 1 file(s)" in predict(".", "--out=maps")
    Path(name).write_bytes(Path(name).read_bytes() + b"edited")
    assert "is kept" in predict(*command, "--out", name, code=1)


def test_webp_keeps_alpha_and_maps_exactly_and_folders_take_a_type():
    save(PHOTO, "in/x.png")
    for name in ("map", "cutout"):
        for kind in ("png", "webp"):
            predict("in", f"--out={name}", f"--format={name}", f"--file-type={kind}")
        assert_array_equal(
            pixels(f"{name}/x.webp")[..., -1], np.atleast_3d(pixels(f"{name}/x.png"))[..., -1]
        )
    predict("in", "--out=out.png/")
    assert written("out.png") == ["x.png"]


def test_standard_input_and_output():
    content = save(PHOTO, "x.png").read_bytes()
    predict("x.png", "--out=file.png")
    result = CliRunner().invoke(main, ["predict", "-", "--out=-", "--model=center"], input=content)
    assert result.stdout_bytes.endswith(b"IEND\xaeB`\x82")
    assert_array_equal(pixels(io.BytesIO(result.stdout_bytes)), pixels("file.png"))
    result = CliRunner().invoke(main, ["predict", "-", "--out=-", "--model=center"], input=b"junk")
    assert (result.exit_code, result.stdout_bytes) == (1, b"")
    assert "standard input is not an image" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--out=a.jpg --format=cutout", "jpeg cannot hold transparency"),
        ("--out=out --crop --file-type=jpeg", "jpeg cannot hold transparency"),
        ("--out=a.png --format=mask --background=red", "not a mask"),
        ("--out=a.png --format=map --threshold=0.5", "a map has no threshold"),
        ("--out=a.png --threshold=128", "at most 1"),
        ("--out=a.png --threshold=nan", "at most 1"),
        ("--out=a.png --background=whit", "not a colour"),
        ("--out=a.png --background=#ff000080", "must be opaque"),
        ("--out=a.png --background=300,0,0", "from 0 to 255"),
        ("--out=a.png --file-type=webp", "but --file-type"),
        ("--out=a.tiff", "cannot write .tiff"),
        ("--out=a.mp4", "is a photo"),
        ("--out=a.png y.png", "takes one input"),
        ("--out=- y.png", "takes one input"),
        ("--out=out -", "the only input"),
        ("--out=x.png --overwrite", "replace the inputs"),
        ("--out=y.png --background=y.png --overwrite", "is an input"),
    ],
)
def test_impossible_requests_write_nothing(arguments, cause):
    before = [save(PHOTO, name).read_bytes() for name in ("x.png", "y.png")]
    assert cause in predict("x.png", *arguments.split(), code=1)
    assert [Path(name).read_bytes() for name in written(".")] == before


@pytest.mark.slow
def test_scores_record_the_quality_and_match_the_saved_maps():
    folder = write_dataset("set", 3)
    sod("predict", folder / "images", "--out=maps", "--model=hpca", "--quality=fine")
    fine, saved = sod_jax.evaluate("hpca", folder, maps="maps", quality="fine")
    assert fine.scores == saved.scores != sod_jax.evaluate("hpca", folder)[0].scores
    assert fine.inference["edges"]
    assert len(fine.inference["refiner"]) == 16
    sod("evaluate", "--model=hpca", "--data=set", "--quality=fine", "--report=report")
