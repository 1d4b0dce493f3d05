"""The one guard: no command loses a file."""

import os
import shutil
import signal
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from sod_jax.data.scenes import draw_scene
from sod_jax.prediction.naming import below_common_parent
from tests.helpers import ROOT, finish, pixels, save, sod, start_python, write_dataset
from tests.test_predict import PHOTO, predict, written


def write_photos(count=3):
    return [save(draw_scene(index)[0], f"in/{index}.jpg") for index in range(count)]


def retouch(path):
    with Image.open(path) as image:
        text = PngInfo()
        for key in ("Software", "Origin"):
            text.add_text(key, image.info[key])
        image.putpixel((0, 0), 77)
        image.save(path, pnginfo=text)
    return Path(path).read_bytes()


def test_a_rerun_does_only_what_is_new(trained_run):
    write_photos(2)
    assert "wrote 2 " in predict("in", "--out=out")
    Path("in").rename("renamed")
    save(PHOTO, "renamed/new.jpg")
    assert "wrote 1 file(s) to out; 2 were up to date" in predict("renamed", "--out=out")
    for options in ((), ("--flip",), ("--size=64",), ("--size=64", "--overwrite")):
        assert "wrote 3 " in sod(
            "predict", "renamed", "--out=out", "--model", trained_run, *options
        )
    shutil.copytree(trained_run, "run")
    assert "wrote 0 " in sod("predict", "renamed", "--out=out", "--model=run", "--size=64")
    assert "wrote 3 " in sod(
        "predict", "renamed", "--out=out", "--model=run/checkpoints/90", "--size=64"
    )
    assert written() == ["0.png", "1.png", "new.png"]


def test_a_file_that_is_not_ours_is_kept_and_named_and_the_rest_are_done():
    write_photos(5)
    predict("in/0.jpg", "in/1.jpg", "--out=out")
    kept = {"0": retouch("out/0.png"), "1": Path("out/1.png").read_bytes()}
    kept["2"] = save(draw_scene(1)[1], "out/2.png").read_bytes()
    save(PHOTO.rotate(9), "in/1.jpg")  # another photo under the same name
    Path("out/3.png").symlink_to("3.png")
    Path("in/loop.jpg").symlink_to("loop.jpg")
    Path("in/up").symlink_to(".")
    output = predict("in", "--out=out", code=1)
    assert "wrote 1 " in output
    assert all(f"out/{name}.png is kept" in output for name in "0123")
    assert "loop.jpg" in output
    assert {name: Path(f"out/{name}.png").read_bytes() for name in kept} == kept
    Path("in/loop.jpg").unlink()
    assert "wrote 5 " in predict("in", "--out=out", "--overwrite")


def test_forgetting_the_format_does_not_replace_cut_outs():
    write_photos(1)
    predict("in", "--out=out", "--format=cutout")
    assert "another photo, format or model" in predict("in", "--out=out", code=1)
    assert pixels("out/0.png").shape[2] == 4


@pytest.mark.parametrize(("mode", "code"), [("L", 0), ("RGBA", 1)])
def test_outputs_of_the_first_release_count_as_ours(mode, code):
    [photo], image, text = write_photos(1), PHOTO.convert(mode), PngInfo()
    text.add_text("Software", f"sod-jax {zlib.crc32(image.tobytes()):08x}")
    text.add_text("Source", f"{zlib.crc32(bytes(photo.resolve())):08x}")
    save(image, "out/0.png", pnginfo=text)
    predict("in", "--out=out", code=code)
    assert pixels("out/0.png").ndim == 2 + code


def test_outputs_never_become_inputs_and_inputs_are_never_replaced():
    write_photos(1)
    for out, output_format in (
        ("in", "map"),
        ("in/cutouts", "cutout"),
        ("in/maps", "map"),
        ("in", "map"),
    ):
        predict("in", "--out", out, "--format", output_format)
        retouch("in/0.png") if out == "in/cutouts" else None
        Path("in/0.png").unlink() if out == "in/maps" else None
    assert written("in") == ["0.jpg", "0.png", "cutouts/0.png", "maps/0.png"]
    assert "wrote 1 " in predict("in/cutouts", "--out=again")
    save(PHOTO, "in/y.png")
    assert "replace the inputs" in predict("in", "--out=in", "--overwrite", code=1)


def test_a_shells_star_may_match_earlier_outputs():
    write_photos(2)
    for _ in range(2):
        output = predict(*Path("in").iterdir(), "--out=in")
    assert "passing over 2 earlier" in output
    assert written("in") == ["0.jpg", "0.png", "1.jpg", "1.png"]
    assert "wrote 2 " in predict("in/0.png", "in/1.jpg", "--out=in", "--file-type=webp")
    retouched = retouch("in/0.png")
    predict("in/0.jpg", "in/0.png", "--out=in", "--overwrite")
    assert Path("in/0.png").read_bytes() == retouched


def test_an_output_whose_name_is_no_longer_used_is_named():
    write_photos(2)
    assert "earlier run" not in predict("in", "--out=out") + predict("in", "--out=out")
    save(PHOTO, "in/0.png")
    assert f"longer names: {Path('out/0.png')}\n" in predict("in", "--out=out")


def test_a_file_in_the_place_of_a_folder_stops_only_its_own_photos():
    for name in ("a/0.jpg", "a/deeper/1.jpg", "b.jpg"):
        save(PHOTO, f"in/{name}")
    Path("out").mkdir()
    Path("out/a").write_text("mine")
    assert predict("in", "--out=out", code=1).count("has the name of its folder") == 2
    assert Path("out/b.png").exists()


def test_no_output_replaces_an_input_even_with_overwrite(trained_run):
    folder, other = write_dataset("set"), write_dataset("other")
    (folder / "test.txt").write_text("0\n1\n")
    shutil.copytree(folder / "masks", "maps")
    Path("link.png").hardlink_to("set/masks/1.png")
    Path("mine.py").write_text("loss = sum")
    sod("export", trained_run, "model.safetensors")
    scoring = (
        "evaluate",
        "--data=set",
        "--maps=maps",
        "--model=model.safetensors",
        "--variant=mine.py",
    )
    files = ("set/masks/0.png", "set/masks/3.png", "set/images/0.jpg", "set/test.txt", "link.png")
    for command, paths in (
        ((*scoring, "--json"), (*files, "maps/0.png", "model.safetensors", "mine.py")),
        (("check", folder, other, "--sheet"), (*files, "other/masks/0.png")),
        (("layers", "set/images/0.jpg", "--out"), ("set/images/../images/0.jpg",)),
    ):
        for path in paths:
            before = Path(path).read_bytes()
            assert "is an input" in sod(*command, path, "--overwrite", code=1)
            assert Path(path).read_bytes() == before


def test_edited_results_and_another_models_export_are_kept(trained_run):
    arguments = ("evaluate", "--model=center", "--data=scenes:2", "--json=r.json")
    sod(*arguments)
    Path("r.json").write_text(Path("r.json").read_text().replace('"center"', '"ours"'))
    assert "was edited" in sod(*arguments, code=1)
    for _ in range(2):
        sod("export", trained_run, "m.safetensors")
    assert "another photo, format or model" in sod(
        "export", trained_run / "checkpoints/90", "m.safetensors", code=1
    )
    sod("export", trained_run / "checkpoints/90", "m.safetensors", "--overwrite")
    shutil.copy(ROOT / "tests/released/v1-int8.safetensors", "m.safetensors")
    assert "--overwrite" in sod("export", trained_run, "m.safetensors", code=1)


def test_a_killed_writers_file_is_cleared_and_a_live_ones_is_not():
    write_photos(1)
    predict("in", "--out=out")
    code = (
        "import os, sys, pathlib; from sod_jax.outputs.writing import atomic\n"
        "with atomic(pathlib.Path('out/x.png')) as path:\n"
        "    path.write_text('half'); print(flush=True); os.kill(os.getpid(), int(sys.argv[1]))"
    )
    paused = start_python("-c", code, int(signal.SIGSTOP))
    paused.stdout.readline()
    finish(start_python("-c", code, int(signal.SIGKILL)), -signal.SIGKILL)
    os.utime(save(PHOTO, f"out/.sod-{'0' * 32}.png"), (0, 0))
    assert len(list(Path("out").glob(".sod-*"))) == 3
    predict("in", "--out=out")
    assert len(list(Path("out").glob(".sod-*"))) == 1
    paused.send_signal(signal.SIGCONT)
    finish(paused)
    assert written() == ["0.png", "x.png"]


def test_outputs_inside_a_dataset_spoil_no_later_command():
    write_dataset("set")
    write_dataset("flat", 4, ".", ".")
    predict("set/images", "--out=set/images/out")
    sod("evaluate", "--model=center", "--data=flat", "--save-maps=flat/maps")
    assert all("4 pairs, 4 readable" in sod("check", name) for name in ("set", "flat"))
    edited = save(pixels("set/images/out/0.png"), "set/images/out/0.png").read_bytes()
    assert "3 were up to date" in predict("set/images", "--out=set/images/out", code=1)
    assert Path("set/images/out/0.png").read_bytes() == edited


@pytest.mark.parametrize(
    ("kind", "inputs", "names"),
    [
        (PurePosixPath, "/p/a/x.jpg /p/ab/x.jpg", "a/x.jpg ab/x.jpg"),
        (PurePosixPath, "/x.jpg /a/x.jpg", "x.jpg a/x.jpg"),
        (PureWindowsPath, "C:/p/a/x.jpg C:/p/x.jpg", "a/x.jpg x.jpg"),
        (PureWindowsPath, "C:/p/x.jpg D:/p/x.jpg", "C/p/x.jpg D/p/x.jpg"),
        (PureWindowsPath, "C:/x.jpg //nas/photos/x.jpg", "C/x.jpg nas/photos/x.jpg"),
    ],
)
def test_photos_of_one_name_keep_what_tells_them_apart(kind, inputs, names):
    assert below_common_parent(map(kind, inputs.split())) == names.split()
