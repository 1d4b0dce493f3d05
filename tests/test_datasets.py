import shutil
from pathlib import Path

import numpy as np
import pytest

import sod_jax
from sod_jax import SodError
from sod_jax.data.dataset import DataOptions
from sod_jax.data.opening import open_dataset
from sod_jax.training.examples import decode_dataset
from sod_jax.training.feeding import open_sources
from tests.helpers import assert_same_weights, pixels, quick_config, save, sod, write_dataset
from tests.test_training import train_small


def names(data, **options):
    return [pair.name for pair in open_dataset(data, **options).pairs]


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        ("images", "masks"),
        ("DUTS-TR-Image", "DUTS-TR-Mask"),
        ("images", "ground_truth_mask"),
        ("Imgs", "GT"),
        ("image", "mask"),
        (".", "."),
        ("Imgs", "Imgs"),
        ("im", "gt"),
        ("images", "labels"),
        ("JPEGImages", "Annotations"),
        ("JPEGImages", "SegmentationClass"),
    ],
)
def test_layouts(photos, masks):
    folder = write_dataset("set", 2, photos, masks)
    for clutter in (".DS_Store", "._0.jpg", "Thumbs.db", "notes.txt", "contact-sheet.png"):
        (folder / photos / clutter).write_text("junk")
    found = [(pair.photo, pair.mask) for pair in open_dataset(folder).pairs]
    assert found == [(folder / photos / f"{i}.jpg", folder / masks / f"{i}.png") for i in range(2)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_lists_as_people_save_them(encoding):
    folder = write_dataset("set", 6, "image", "mask")
    (folder / "image/3.jpg").rename(folder / "image/cafe\u0301 3.JPG")
    (folder / "mask/3.png").rename(folder / "mask/café 3.png")
    text = "# names\r\n0 \r\n\r\n1.jpg\r\nimage\\2.jpg mask\\2.png\r\ncafé 3"
    (folder / "train.txt").write_bytes(text.encode(encoding))
    (folder / "test.txt").write_text("4\n")
    assert (
        names(folder, purpose="train") == names(folder / "train.txt") == ["0", "1", "2", "café 3"]
    )
    assert names(folder, purpose="test") == ["4"]


def test_unpaired_unlisted_and_ambiguous_files_are_named():
    folder = write_dataset("set")
    (folder / "test.txt").write_text("0\n9\n")
    with pytest.raises(SodError, match=r"'9' \(line 2\)"):
        names(folder)
    (folder / "test.txt").unlink()
    (folder / "masks/1.png").unlink()
    (folder / "images/2.jpg").unlink()
    with pytest.raises(SodError, match=r"lack a mask: images/1\.jpg.*lack a photo: masks/2\.png"):
        names(folder)
    shutil.copy(folder / "images/0.jpg", folder / "images/0.png")
    with pytest.raises(SodError, match="share a name"):
        names(folder)


def test_class_numbers_are_refused_but_a_few_faint_masks_count_as_empty():
    folder = write_dataset("set")
    clean = sod_jax.evaluate("center", folder)[0].scores
    for index, path in enumerate(sorted(folder.glob("masks/*"))):
        save(pixels(path) // 255 * 2, path)
        if index == 0:
            output = sod("evaluate", "--model=center", "--data", folder)
            assert "1 empty masks" in output
            assert "count as empty: 0" in output
    for attempt in (
        lambda: sod_jax.evaluate("center", folder),
        lambda: sod_jax.train(quick_config(), data=folder),
    ):
        with pytest.raises(SodError, match=r"class numbers.*--foreground"):
            attempt()
    assert sod_jax.evaluate("center", folder, foreground="2")[0].scores == clean
    with pytest.raises(SodError, match="any of the labels"):
        sod_jax.evaluate("center", folder, foreground="3")


def test_the_cache_is_reused_and_notices_changes():
    folder = write_dataset("set")
    first = decode_dataset(open_dataset(folder), 32)
    file = Path(first.pixels.filename)
    written = file.stat().st_mtime_ns
    assert decode_dataset(open_dataset(folder), 32).digest == first.digest
    assert file.stat().st_mtime_ns == written
    assert decode_dataset(open_dataset(shutil.copytree(folder, "moved")), 32).digest == first.digest

    save(255 - pixels(folder / "masks/1.png"), folder / "masks/1.png")
    second = decode_dataset(open_dataset(folder), 32)
    assert second.digest != first.digest
    np.testing.assert_allclose(second.pixels[1, ..., 3], 255 - first.pixels[1, ..., 3], atol=1)
    assert not file.exists()


def test_the_cache_stays_bounded(monkeypatch):
    monkeypatch.setenv("SOD_CACHE", "cache")
    mine = write_dataset("cache/datasets/mine")
    Path("cache/datasets/notes.json").write_text("mine")
    folder = write_dataset("set")
    for name in ("set", "renamed", "renamed again"):
        decode_dataset(open_dataset(folder := folder.rename(name)), 32)
    assert len(list(Path("cache").rglob("*.u8"))) == 1

    monkeypatch.setenv("SOD_CACHE_GB", "5e-5")  # three sets of 16 kB
    copies = [open_dataset(shutil.copytree(folder, f"copy {i}")) for i in range(4)]
    files = [Path(decode_dataset(copies[i], 32).pixels.filename) for i in (0, 1, 2, 0, 3)]
    assert set(Path("cache").resolve().rglob("*.u8")) == {files[0], files[2], files[4]}
    assert len(names(mine)) == 4
    assert Path("cache/datasets/notes.json").exists()


@pytest.mark.parametrize("suffix", ["_mask", "-GT", "_sal_fuse", ".jpg", " mask", "m"])
def test_one_suffix_on_every_mask_or_map(suffix):
    folder = write_dataset("set", 12)
    shutil.copytree(folder / "masks", "maps")
    for path in folder.glob("masks/*"):
        path.rename(path.with_name(f"{path.stem}{suffix}.png"))
    assert [pair.mask.name for pair in open_dataset(folder).pairs][:3] == [
        f"{name}{suffix}.png" for name in (0, 1, 10)
    ]
    shutil.copytree(folder / "masks", "suffixed")
    for data, maps in ((folder, "maps"), (folder, "suffixed"), (folder / "masks", "maps")):
        assert sod_jax.evaluate(data=data, maps=maps)[0].scores["mae"] == 0


def test_when_nothing_pairs_a_name_from_each_side_is_shown():
    folder = write_dataset("set")
    for path in folder.glob("masks/*"):
        path.rename(path.with_name(f"gt_{path.name}"))
    with pytest.raises(SodError, match=r"like images/0\.jpg, and masks like masks/gt_0\.png"):
        names(folder)
    with pytest.raises(SodError, match=r"0, 1, 2, 3; its files have names like gt_0\.png"):
        sod_jax.evaluate(data=write_dataset("other"), maps=folder / "masks")


def test_check_finds_what_is_wrong():
    folder, other = write_dataset("set", 6), write_dataset("other", 3, seed=8)
    save(255 - pixels(folder / "masks/0.png"), folder / "masks/0.png")
    save(0 * pixels(folder / "masks/1.png"), folder / "masks/1.png")
    for source, target in (("2", folder / "{}/3"), ("4", other / "{}/0")):
        save(
            pixels(folder / f"images/{source}.jpg"),
            str(target).format("images") + ".jpg",
            quality=60,
        )
        shutil.copy(folder / f"masks/{source}.png", str(target).format("masks") + ".png")
    (folder / "images/5.jpg").write_text("broken")
    output = sod("check", folder, other, code=1)
    for line in (
        "6 pairs, 5 readable",
        "empty masks: 1 (1)",
        "inverted-looking masks: 1 (0)",
        "duplicate photos: 1 (3 = 2)",
        "photos shared with other: 1 (4 = 0)",
        "5.jpg is not an image",
    ):
        assert line in output
    assert pixels("contact-sheet.png").std() > 20


def test_tfds_slices_are_checked_for_overlap_and_repeated_names_become_numbers(monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    write_dataset("set", 6)
    assert "also train" in sod("tfds", "twice", "train=set", "test=set", code=1)
    encode = tfds.features.Text.encode_example
    monkeypatch.setattr(tfds.features.Text, "encode_example", lambda self, _: encode(self, "cat"))
    sod("tfds", "cats", "train=set")
    assert len({pair.name for pair in open_dataset("tfds:cats/train").pairs}) == 6

    def open_with(validation):
        sets = ("data='tfds:cats/train[2:]'", f"validation.data='tfds:cats/train[{validation}]'")
        return open_sources(quick_config(*sets))

    assert len(open_with(":2").validation[0]) == 2
    with pytest.raises(SodError, match=r"^1 photo.* also train"):
        open_with(":3")


@pytest.mark.slow
def test_tfds_gives_the_same_scores_and_weights_as_the_folder():
    pytest.importorskip("tensorflow_datasets")
    folder = write_dataset("set", 9)
    save(pixels(folder / "masks/0.png") > 0, folder / "masks/0.png")
    sod("tfds", "shapes", f"train={folder}")
    assert "exists" in sod("tfds", "shapes", f"train={folder}", code=1)
    direct, converted = sod_jax.evaluate("hpca", [folder, "tfds:shapes/train"])
    assert direct.scores == converted.scores
    with pytest.raises(SodError, match=r"no feature 'label'; set mask_key"):
        open_dataset("tfds:shapes/train", DataOptions(mask_key="label"))
    with pytest.raises(SodError, match="not prepared"):
        open_dataset("tfds:absent/train")
    train_small(data=folder, out="a")
    train_small(data="tfds:shapes/train", out="b")
    assert_same_weights("a", "b")
