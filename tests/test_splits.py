"""Training never sees the test photos, however a dataset spells its splits."""

import json
from pathlib import Path

import pytest

import sod_jax
from sod_jax import SodError
from sod_jax.data.opening import open_dataset
from sod_jax.data.scenes import draw_scene
from sod_jax.data.splits import split_named
from sod_jax.training.feeding import open_sources, prepare_data
from sod_jax.training.patches import prepare_patches
from tests.helpers import (
    pixels,
    quick_arguments,
    quick_config,
    save,
    sod,
    write_dataset,
    write_variant,
)

MEMBERS = {"train": "012", "val": "3", "test": "45"}


def stems(dataset):
    return "".join(pair.photo.stem for pair in dataset.pairs)


def used_for(folder):
    """The photos that train, that validate and that evaluation scores."""
    sources = open_sources(quick_config(f"data={folder}"))
    return stems(sources.datasets[0]), stems(sources.validation[0]), stems(open_dataset(folder))


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        ("images/{}", "masks/{}"),
        ("{}/images", "{}/masks"),
        ("{}_images", "{}_masks"),
        ("images_{}", "gt_{}"),
        ("{}", "{}"),
    ],
)
@pytest.mark.parametrize(
    "spelling",
    [
        ("train", "val", "test"),
        ("Training", "Validation", "Testing"),
        ("train2017", "valid", "test_set"),
    ],
)
def test_splits_as_folders(photos, masks, spelling):
    for word, members in zip(spelling, MEMBERS.values(), strict=True):
        for name in members:
            photo, mask = draw_scene(int(name))
            save(photo, f"set/{photos.format(word)}/{name}.jpg")
            save(mask, f"set/{masks.format(word)}/{name}.png")
    assert used_for("set") == tuple(MEMBERS.values())
    assert stems(open_dataset("set:val")) == "3"
    assert "6 pairs, 6 readable" in sod("check", "set")


@pytest.mark.parametrize(
    "place", ["{}.txt", "{}_list.txt", "{}.lst", "splits/{}.txt", "ImageSets/Segmentation/{}.txt"]
)
def test_splits_as_lists(place):
    folder = write_dataset("set", 6)
    for word, members in {**MEMBERS, "trainval": "0123"}.items():
        (path := folder / place.format(word)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(members))
    assert used_for("set") == tuple(MEMBERS.values())
    assert stems(open_dataset(path)) == "0123"


def test_the_parent_of_duts_and_a_folder_of_trains():
    for name in ("DUTS-TR", "DUTS-TE"):
        write_dataset(
            f"DUTS/{name}",
            len(name) - name.index("T", 4) + ("TR" in name),
            f"{name}-Image",
            f"{name}-Mask",
        )
    assert (len(open_dataset("DUTS", purpose="train")), len(open_dataset("DUTS"))) == (3, 2)
    assert len(open_dataset("DUTS/DUTS-TR")) == 3
    for kind in ("train", "cat", "car"):
        write_dataset("things", 2, f"images/{kind}", f"masks/{kind}")
    assert len(open_dataset("things")) == 6
    assert [split_named(x) for x in ("contest", "trainval", "imagesTr")] == [None, "train", "train"]


@pytest.mark.parametrize("other", ["test.txt", "val.txt"])
def test_overlapping_lists_are_an_error(other):
    folder = write_dataset("set", 6)
    (folder / "train.txt").write_text("0\n1\n2\n3\n")
    (folder / other).write_text("3\n4\n5\n")
    for arguments in (
        ("check", folder),
        ("evaluate", "--data", folder),
        ("train", "--config=smoke", "--data", folder),
    ):
        assert "overlap in 1 pair(s) (3)" in sod(*arguments, code=1)


def test_one_list_never_serves_both_purposes():
    folder = write_dataset("set", 6)
    (folder / "train.txt").write_text("0\n1\n")
    with pytest.raises(SodError, match=r"no test split.*set:train"):
        open_dataset(folder)
    assert stems(open_dataset("set:train")) == "01"
    (folder / "train.txt").rename(folder / "test.txt")
    assert stems(open_dataset(folder, purpose="train")) == "2345"


@pytest.mark.parametrize(
    "line",
    [
        "0, 1, 2, 3",
        "0 1 2 3",
        "0.jpg;1.jpg;2.jpg;3.jpg\n",
        "['0', '1', '2', '3']",
        "images/0.jpg images/1.jpg images/2.jpg images/3.jpg",
    ],
)
def test_a_list_on_one_line(line):
    (write_dataset("set", 6) / "test.txt").write_text(line)
    assert stems(open_dataset("set")) == "0123"


def test_several_names_on_each_of_several_lines_are_ambiguous():
    (write_dataset("set", 6) / "test.txt").write_text("0, 1\n2, 3\n")
    with pytest.raises(SodError, match=r"line 1 of .* names several pairs"):
        open_dataset("set")


def test_training_uses_every_dataset_and_holds_out_apart():
    first, second = write_dataset("a", 10), write_dataset("b", 20, seed=8)
    config = quick_config("data=[a, b]", "validation.fraction=0.2")
    data = prepare_data(config, open_sources(config), 32, None)
    sets = {10: open_dataset(first), 20: open_dataset(second)}
    trained = {sets[len(x.pixels)].pairs[x.row].photo for x in data.examples}
    held_out = {pair.photo for pair in data.validation.pairs}
    assert (len(trained), len(held_out), len(trained | held_out)) == (24, 6, 30)

    command = quick_arguments("validation.fraction=0.2", "steps=6")
    sod(*command, "--data=a", "--data=b", "--variant", write_variant(), "--out=run")
    results = json.loads(Path("run/results.json").read_text())
    assert (results["data"], results["training_pairs"]) == ("a + b", 24)


@pytest.mark.parametrize("spelling", ["set", "link", "set/../set"])
def test_validating_on_the_training_set_is_refused(spelling):
    Path("link").symlink_to(write_dataset("set"))
    with pytest.raises(SodError, match="also train"):
        sod_jax.train(quick_config(f"validation.data={spelling}"), data="set")


def test_a_folders_validation_split_cannot_come_back_as_a_second_dataset():
    (write_dataset("set", 4) / "val.txt").write_text("3")
    with pytest.raises(SodError, match="FOLDER:train"):
        open_sources(quick_config("data=[set, 'set:val']"))
    assert open_sources(quick_config("data=['set:train', 'set:val']")).validation == [None, None]


def test_a_photo_that_one_dataset_holds_out_trains_in_no_other():
    (write_dataset("set", 10) / "hard.txt").write_text("0 1 2 3 4 5")
    config = quick_config("data=[set, set/hard.txt]", "validation.fraction=0.3")
    data = prepare_data(config, sources := open_sources(config), 32, None)
    sets = {len(dataset): dataset for dataset in sources.datasets}
    trained = {sets[len(x.pixels)].pairs[x.row].photo.name for x in data.examples}
    validated = [pair.photo.name for pair in data.validation.pairs]
    assert len(validated) >= 3
    assert sorted([*trained, *validated]) == sorted(x.name for x in Path("set/images").iterdir())


def test_several_test_folders_are_one_split_and_other_files_are_no_lists():
    for seed, part in enumerate(("train", "test1", "test2")):
        write_dataset("set", 2, f"images/{part}", f"masks/{part}", seed)
    assert [pair.name for pair in open_dataset("set").pairs] == [
        "test1/0",
        "test1/1",
        "test2/0",
        "test2/1",
    ]
    folder = write_dataset("flat", 3, ".", ".")
    (folder / "labels").mkdir()
    for name in ("test_notes.txt", "labels/0.txt"):
        (folder / name).write_text("not a list")
    assert stems(open_dataset(folder)) == "012"


@pytest.mark.parametrize(
    ("training", "test"),
    [
        (("images/trainval", "masks/trainval"), ("images/test", "masks/test")),
        (("images/train", "masks/train"), ("images/holdout", "masks/holdout")),
        (("images/a/train", "masks/a/train"), ("images/a/test", "masks/a/test")),
        (("images", "masks"), ("images/test", "masks/test")),
        (("train", "train_masks"), ("test", "test_masks")),
        (("train_val/images", "train_val/masks"), ("test/images", "test/masks")),
        (
            ("TrainDataset/Imgs", "TrainDataset/GT"),
            ("TestDataset/CAMO/Imgs", "TestDataset/CAMO/GT"),
        ),
    ],
)
def test_further_spellings_of_folders(training, test):
    write_dataset("set", 3, *training)
    write_dataset("set", 2, *test)
    assert (stems(open_dataset("set", purpose="train")), stems(open_dataset("set"))) == (
        "012",
        "01",
    )


@pytest.mark.parametrize("place", ["msra_{}.txt", "{}_fold1.txt", "{}.csv", "annotations/{}.txt"])
@pytest.mark.parametrize("inner", ["", "/train"])
def test_further_spellings_of_lists(place, inner):
    folder = write_dataset("set", 6, f"images{inner}", f"masks{inner}")
    (folder / "annotations").mkdir()
    for word, members in {"trainval": "012", "test": "4", "eval": "5"}.items():
        lines = ["image,label", *(f"{name}.jpg,1" for name in members)]
        (folder / place.format(word)).write_text("\n".join(lines))
    assert (stems(open_dataset("set", purpose="train")), stems(open_dataset("set"))) == (
        "012",
        "45",
    )
    assert stems(open_dataset(folder / place.format("eval"))) == "5"


def test_a_line_selects_all_its_names_and_no_labels():
    path = write_dataset("set", 6) / "test.txt"
    for line, expected in (("images/3 images/4 images/5", "345"), ("images/4.jpg 1", "4")):
        path.write_text(line)
        assert stems(open_dataset("set")) == expected
    path.write_text("4, 99")
    with pytest.raises(SodError, match="'99'"):
        open_dataset("set")


@pytest.mark.parametrize(
    "text", [",image\n0,4.jpg\n1,5.jpg", "id,image\n0,images/4.jpg,masks/4.png", "0 4.png\n1 5.png"]
)
def test_row_numbers_are_not_taken_for_names(text):
    listed = write_dataset("set", 6) / "chosen.csv"
    listed.write_text(text)
    with pytest.raises(SodError, match="row numbers"):
        open_dataset(listed)
    listed.write_text("4,images/4.jpg,0.5\n5,images/5.jpg,1.5")
    assert stems(open_dataset(listed)) == "45"


def test_a_list_on_one_line_may_mix_extensions():
    listed = write_dataset("set", 3) / "chosen.txt"
    save(pixels("set/images/1.jpg"), "set/images/1.png").with_suffix(".jpg").unlink()
    listed.write_text("0.jpg 1.png 2.jpg")
    assert stems(open_dataset(listed)) == "012"


def test_a_fold_is_judged_apart_from_the_others():
    write_dataset("set", 4)
    for fold, halves in (("a", ("0 1", "2 3")), ("b", ("2 3", "0 1"))):
        Path("set", fold).mkdir()
        for split, names in zip(("train", "val"), halves, strict=True):
            Path("set", fold, f"{split}.txt").write_text(names)
    assert [stems(open_dataset(f"set/{x}/train.txt")) for x in "ab"] == ["01", "23"]
    with pytest.raises(SodError, match="separate folds"):
        open_dataset("set")
    Path("set/a/val.txt").write_text("1 2")
    with pytest.raises(SodError, match="overlap in 1 pair"):
        open_dataset("set/a/train.txt")


def write_lists(texts):
    write_dataset("set", 4)
    for name, members in texts.items():
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_text(members)


@pytest.mark.parametrize("test", ["test.txt", "other/test.txt"])
@pytest.mark.parametrize("train", ["a/train.txt", "a/training.txt", "splits/a/train.txt"])
def test_a_fold_divides_the_roots_training_list_and_stays_out_of_test_lists(train, test):
    val = Path(train).with_name("val.txt")
    write_lists({"train.txt": "0 1 2", train: "0 1", val: "2", test: "3"})
    assert [stems(open_dataset(f"set/{x}")) for x in (train, val)] == ["01", "2"]
    for members, other in (("0 3", "test"), ("0 2", "val")):
        Path("set", train).write_text(members)
        with pytest.raises(SodError, match=f"and {other}.txt overlap in 1 pair"):
            open_dataset(f"set/{train}")


def test_validation_folds_that_are_cut_from_the_training_list_block_no_named_list():
    write_lists({"train.txt": "0 1 2", "test.txt": "3", "folds/val_0.txt": "0", "a/val.txt": "1"})
    assert [stems(open_dataset(f"set/{x}.txt")) for x in ("train", "test")] == ["012", "3"]


@pytest.mark.parametrize("prepare", [prepare_data, prepare_patches])
def test_links_within_one_dataset_do_not_bring_validation_photos_into_training(prepare):
    write_dataset("set", 4)
    for file in list(Path("set").glob("*/*")):
        file.with_stem(f"{file.stem}again").symlink_to(file.name)
    config = quick_config("data=set", "validation.fraction=0.1", "patches=1")
    data = prepare(config, open_sources(config), 32, None)
    trained = {data.dataset.pairs[x.row].name[0] for x in data.examples}
    assert sorted([*trained, *(x.name[0] for x in data.validation.pairs)]) == list("0123")
    Path("set/val.txt").write_text("3again")
    with pytest.raises(SodError, match="also train"):
        open_sources(config)


def test_lists_that_are_not_read_are_named(caplog):
    (write_dataset("set", 3) / "ImageSets/480p").mkdir(parents=True)
    Path("set/ImageSets/480p/val.txt").write_text("2")
    assert stems(open_dataset("set")) == "012"
    assert "val.txt" in caplog.text


def test_a_split_that_is_named_in_two_ways_is_scored_once():
    (write_dataset("set", 3) / "test.txt").write_text("1 2")
    assert [x.dataset for x in sod_jax.evaluate("center", ["set", "set/test.txt"])] == ["set/test"]


def test_check_judges_the_splits_as_training_does():
    write_dataset("set", 5)
    Path("set/train.txt").write_text("0 1 2")
    Path("set/val.txt").write_text("3")
    Path("set/masks/4.png").unlink()
    assert "4 pairs" in sod("check", "set")
    save(255 - pixels("set/masks/3.png"), "set/masks/3.png")
    assert "the val split (3) look inverted" in sod("check", "set", code=1)
