import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import cv2
import matplotlib.image
import numpy as np
import pytest
from scipy import stats

import sod_jax
from sod_jax import SodError, processes
from sod_jax.data import dataset
from sod_jax.evaluation import scoring
from sod_jax.evaluation.counting import count_pair, levels_of
from sod_jax.evaluation.map_files import entries_of
from sod_jax.evaluation.results import differences
from sod_jax.imaging.maps import read_map
from tests.helpers import SHARED, pixels, save, sod, write_dataset
from tests.test_images import PHOTO, as_stored, exif
from tests.test_masks import CLEAN

REFERENCE = {
    "mae": 0.121322,
    "max_f": 0.843922,
    "max_f_per_image": 0.803765,
    "mean_f": 0.786864,
    "adaptive_f": 0.794789,
    "s_measure": 0.751368,
    "max_e": 0.820684,
    "mean_e": 0.787434,
    "adaptive_e": 0.794708,
    "weighted_f": 0.718244,
}


@pytest.mark.skipif(not SHARED.exists(), reason="needs the SOD masks and DSS's maps")
def test_reference_values():
    folder = SHARED / "data/SOD-scoring"
    result = sod_jax.evaluate(data=folder / "masks", maps=folder / "DSS", metrics=REFERENCE)[0]
    assert result.scores == pytest.approx(REFERENCE, abs=1e-5)


def test_the_two_kinds_of_max_f_on_a_worked_example():
    # Image a has precision 1 and recall 1/4; image b the reverse; at threshold 0 both are worse.
    one, four = np.uint8([[255] + [0] * 99]), np.uint8([[255] * 4 + [0] * 96])
    for name, saliency, mask in (("a", one, four), ("b", four, one)):
        save(saliency, f"maps/{name}.png")
        save(mask, f"masks/{name}.png")
    scores = sod_jax.evaluate(data="masks", maps="maps")[0].scores
    assert scores["max_f"] == pytest.approx(0.625)
    assert scores["max_f_per_image"] == pytest.approx((0.325 / 0.55 + 0.325 / 1.075) / 2)


def test_a_model_scores_the_same_as_its_saved_maps(trained_run):
    folder = write_dataset("set", 5)
    save(pixels(folder / "masks/0.png").repeat(2, 0).repeat(2, 1), folder / "masks/0.png")
    save(0 * pixels(folder / "masks/1.png"), folder / "masks/1.png")
    sod("predict", folder / "images", "--out=maps", "--model", trained_run)
    sod(
        "evaluate",
        "--model",
        trained_run,
        "--maps=maps",
        "--data",
        folder,
        "--metrics=all",
        "--json=r.json",
    )
    report = json.loads(Path("r.json").read_text())
    direct, saved = report["results"]
    assert (direct["dataset"], direct["images"], direct["empty_masks"]) == ("set", 5, 1)
    assert direct["provenance"]["validation_pairs"] == 10
    assert all(direct[name] == saved[name] for name in [*REFERENCE, "auc", "f1", "intervals"])
    assert all(gap["interval"] == [0, 0] for gap in report["differences"])
    assert direct["inference"] == {
        "size": 32,
        "flip": False,
        "precision": "float32",
    } | dict.fromkeys(("second_look", "edges", "clear_empty", "clear_backdrop"), False)
    assert (direct["resized_maps"], saved["resized_maps"]) == (1, 1)
    assert report["version"] == sod_jax.__version__


def test_missing_maps_are_listed():
    folder = write_dataset("set")
    shutil.copytree(folder / "masks", "maps")
    for name in ("1", "3"):
        Path(f"maps/{name}.png").unlink()
    with pytest.raises(SodError, match="2 of the 4 masks of set: 1, 3"):
        sod_jax.evaluate(data=folder, maps="maps")


def test_datasets_that_share_names_need_their_own_maps():
    sets = [write_dataset(name, seed=seed) for seed, name in enumerate("ab")]
    shutil.copytree("a/masks", "maps")
    with pytest.raises(SodError, match="needs a subfolder"):
        sod_jax.evaluate(data=sets, maps="maps")
    for name in "ab":
        shutil.copytree(f"{name}/masks", f"maps/{name}")
    assert [result.scores["mae"] for result in sod_jax.evaluate(data=sets, maps="maps")] == [0, 0]


def test_lists_of_one_name_are_datasets_of_their_own():
    shutil.copytree(write_dataset("set", 5) / "masks", "maps")
    for folder, names in (("easy", "0\n1\n"), ("hard", "2\n3\n4\n")):
        Path("set", folder).mkdir()
        Path("set", folder, "test.txt").write_text(names)
    results = sod_jax.evaluate(data=["set/easy/test.txt", "set/hard/test.txt"], maps="maps")
    assert [(x.dataset, list(x.names)) for x in results] == [
        ("easy/test.txt", ["0", "1"]),
        ("hard/test.txt", ["2", "3", "4"]),
    ]


def test_names_that_differ_in_punctuation_keep_their_own_maps():
    sets = [write_dataset(name, 2, seed=seed) for seed, name in enumerate(("ev+2", "ev-2"))]
    saved = sod_jax.evaluate("hpca", sets, save_maps="maps")
    read = sod_jax.evaluate(data=sets, maps="maps")
    assert [x.scores for x in read] == [x.scores for x in saved]
    with pytest.raises(SodError, match="would share a folder"):
        sod_jax.evaluate("hpca", [*sets, "ev 2=ev-2"], save_maps="more")
    with pytest.raises(SodError, match="may hold the maps of EV2"):
        sod_jax.evaluate(data=write_dataset("EV2", 2), maps="maps")
    shutil.rmtree("maps/hpca/ev_2")
    with pytest.raises(SodError, match=r"no method has a folder of maps named ev\+2"):
        sod_jax.evaluate(data=sets, maps="maps")


def test_masks_of_many_sizes_and_a_short_batch_share_one_compilation(monkeypatch):
    monkeypatch.setattr(scoring, "_score_tallies", spy := Mock(wraps=scoring._score_tallies))
    random, errors = np.random.default_rng(0), []
    for index in range(70):
        saliency, mask = random.random((2, *random.integers(2, 700, 2))) < 0.4
        errors.append((saliency != mask).mean())
        save(saliency, f"maps/{index}.png")
        save(mask, f"masks/{index}.png")
    result = sod_jax.evaluate(data="masks", maps="maps")[0]
    assert result.scores["mae"] == pytest.approx(np.mean(errors), abs=1e-6)
    assert len({call.args[1].shape for call in spy.call_args_list}) == 1


def test_intervals_match_scipys_bootstrap(trained_run):
    first, second = results = sod_jax.evaluate([trained_run, "center"], "scenes:150", metrics="mae")
    gap = first.per_image["mae"] - second.per_image["mae"]
    for values, interval in (
        (second.per_image["mae"], second.intervals["mae"]),
        (gap, differences(results)[0]["interval"]),
    ):
        expected = stats.bootstrap((values,), np.mean, method="percentile", rng=0)
        assert interval == pytest.approx(
            tuple(expected.confidence_interval), abs=0.3 * float(expected.standard_error)
        )


def test_json_replaces_only_its_own_file():
    arguments = ("evaluate", "--model=center", "--data=scenes:2", "--json=r.json")
    sod(*arguments)
    sod(*arguments)
    Path("r.json").write_text('{"mine": 1}')
    assert "--overwrite" in sod(*arguments, code=1)
    assert "unknown metric 'fmax'" in sod(*arguments, "--metrics=fmax", code=1)


def test_saved_maps_replace_a_users_file_only_when_told():
    folder, kept = write_dataset("set", 2), Path("saved/center/set")
    sod_jax.evaluate("center", folder, save_maps="saved")
    first = min(kept.iterdir())
    ours = first.read_bytes()
    first.write_bytes(b"mine")
    with pytest.raises(SodError, match="overwrite"):
        sod_jax.evaluate("center", folder, save_maps="saved")
    assert first.read_bytes() == b"mine"
    sod_jax.evaluate("center", folder, save_maps="saved", overwrite=True)
    assert first.read_bytes() == ours


def test_a_method_may_be_named_like_an_image():
    folder = write_dataset("set", 2)
    for method in ("plain", "as.png"):
        shutil.copytree("set/masks", f"maps/{method}/set")
    Path("maps/link.png").symlink_to("plain")
    methods = [x.model for x in sod_jax.evaluate(data=folder, maps="maps")]
    assert methods == ["as.png", "link.png", "plain"]


def test_worker_processes_give_the_same_results_and_errors_in_each_folder(monkeypatch):
    def scored(files_for_processes):
        monkeypatch.setattr(processes, "_FILES_FOR_PROCESSES", files_for_processes)
        [result] = sod_jax.evaluate(data="own/masks", maps="other/masks")
        return result.scores, result.masks_digest, result.per_image["s_measure"].tolist()

    monkeypatch.setattr(scoring, "_FILES_IN_A_CHUNK", 4)
    monkeypatch.setattr(processes, "WORKERS", 2)
    monkeypatch.setattr(processes, "_CHUNKS_AHEAD", 1)
    for seed in (0, 2):  # the same relative paths, for workers that have already run
        Path("next").mkdir()
        monkeypatch.chdir("next")
        write_dataset("own", 9, seed=seed)
        maps = write_dataset("other", 9, seed=seed + 1) / "masks"
        assert scored(0) == scored(100)
    (broken := max(maps.iterdir())).write_text("no picture")
    with pytest.raises(SodError, match=f"{broken.name} is not an image"):
        scored(0)
    with pytest.raises(SodError, match="a worker process was killed"):
        list(processes.process_map(os._exit, [1], 1))


def test_the_command_starts_its_workers_early_only_for_many_saved_maps(monkeypatch):
    started = []
    monkeypatch.setattr(processes, "start_workers", started.append)
    monkeypatch.setattr(processes, "_FILES_FOR_PROCESSES", 10)
    monkeypatch.setattr(processes, "WORKERS", 2)
    for count in (4, 5):
        masks, maps = (write_dataset(f"{x}{count}", count) / "masks" for x in ("own", "other"))
        sod("evaluate", f"--maps=mine={maps}", "--data", masks)
        assert started == [count_pair.__module__] * (count == 5)


def test_workers_that_start_early_import_ahead(monkeypatch):
    monkeypatch.setattr(processes, "WORKERS", 1)
    processes.start_workers("wave")
    assert list(processes.process_map(lambda name: name in sys.modules, ["wave"], 1)) == [True]


def test_a_failure_ends_the_work_that_was_already_sent():
    code = (
        "import time; from sod_jax import processes; processes.WORKERS = 2\n"
        "list(processes.process_map(time.sleep, [-1] + [300] * 20, 1))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert done.stderr.decode().splitlines()[-1].startswith("ValueError")
    assert b"manager thread" not in done.stderr


def test_a_daemonic_process_starts_no_workers(monkeypatch):
    monkeypatch.setattr(processes, "WORKERS", 2)
    assert processes.repay_processes(10**6)
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert not processes.repay_processes(10**6)


def test_worker_processes_end_with_a_parent_that_is_killed():
    code = (
        "import os; from sod_jax import processes; processes.WORKERS = 2\n"
        "processes._IDLE_SECONDS = 300\n"
        "for _ in processes.process_map(abs, range(9), 1): os._exit(7)"
    )
    # This waits for the output to close, which the workers hold too.
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert done.returncode == 7


def test_masks_are_never_taken_for_maps():
    sets = [write_dataset(name, seed=seed).resolve() / "masks" for seed, name in enumerate("ab")]
    for name in "ab":
        sod("predict", f"{name}/images", "--model=center", f"--out=maps/{name}")
    results = sod_jax.evaluate(data=sets, maps="maps")
    assert [result.dataset for result in results] == ["a/masks", "b/masks"]
    assert min(result.scores["mae"] for result in results) > 0.1
    with pytest.raises(SodError, match="lacks maps"):
        sod_jax.evaluate(data="a/masks", maps="a")


def test_maps_in_a_rotated_photos_stored_shape_are_turned():
    save(as_stored(PHOTO, 6), "set/images/x.jpg", exif=exif(6))
    for folder in ("set/masks", "maps"):
        save(np.rot90(CLEAN), f"{folder}/x.png")
    assert sod_jax.evaluate(data="set", maps="maps")[0].scores["mae"] == 0


def write_maps(write, masks="set/masks", folder="maps"):
    Path(folder).mkdir(parents=True)
    for path in Path(masks).iterdir():
        write(pixels(path), f"{folder}/{path.stem}")
    return folder


def soft(mask):
    return cv2.GaussianBlur(mask, (0, 0), 3)


SAME_MAPS = {
    "16-bit": lambda x, stem: cv2.imwrite(f"{stem}.png", x * np.uint16(257)),
    "16-bit, 0..255": lambda x, stem: cv2.imwrite(f"{stem}.png", np.uint16(x)),
    "16-bit, 0..1023": lambda x, stem: cv2.imwrite(
        f"{stem}.png", np.uint16(x * (1023 / 255) + 0.5)
    ),
    "16-bit RGB, 0..255": lambda x, stem: cv2.imwrite(f"{stem}.png", np.uint16(np.dstack([x] * 3))),
    "float TIFF": lambda x, stem: save(np.float32(x / 255), f"{stem}.tif"),
    "npy": lambda x, stem: np.save(f"{stem}.npy", np.float32(x / 255)),
    "npy with a batch axis": lambda x, stem: np.save(f"{stem}.npy", x[None, None] / 255),
    "npy, 0..1.4": lambda x, stem: np.save(f"{stem}.npy", x * (1.4 / 255)),
    "alpha of 254 and 255": lambda x, stem: save(np.dstack([x, x, x, 254 + x % 2]), f"{stem}.png"),
    "transparent black": lambda x, stem: save(x, f"{stem}.png", transparency=0),
    "a transparent border": lambda x, stem: save(
        np.dstack([x, np.pad(np.full_like(x[2:, 2:], 255), 1)]), f"{stem}.png"
    ),
    "RGB with transparent black": lambda x, stem: save(
        np.dstack([x] * 3), f"{stem}.png", transparency=(0, 0, 0)
    ),
    "16-bit with transparent black": lambda x, stem: save(
        x * np.uint16(257), f"{stem}.png", transparency=0
    ),
    "a grey cut-out": lambda x, stem: save(np.dstack([x[::-1], x]), f"{stem}.png"),
    "red": lambda x, stem: save(np.dstack([x, 0 * x, 0 * x]), f"{stem}.png"),
}


@pytest.mark.parametrize("form", SAME_MAPS)
def test_maps_in_other_forms_score_the_same(form):
    write_dataset("set")
    write_maps(lambda x, stem: save(soft(x), f"{stem}.png"), folder="clean")
    write_maps(lambda x, stem: SAME_MAPS[form](soft(x), stem))
    clean, other = sod_jax.evaluate(data="set", maps=["clean", "maps"])
    assert clean.scores == other.scores


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("write", "suffix"), [(cv2.imwrite, "png"), (np.save, "npy")])
def test_maps_of_zero_and_one(dtype, write, suffix):
    write_dataset("set")
    write_maps(lambda x, stem: write(f"{stem}.{suffix}", dtype(x > 0)))
    [result] = sod_jax.evaluate(data="set", maps="maps", metrics="mae,sad")
    assert result.scores == {"mae": 0, "sad": 0}


def test_one_faint_map_among_others_stays_faint():
    write_dataset("set")
    write_maps(lambda x, stem: save(x // 255 if stem == "maps/0" else x, f"{stem}.png"))
    [result] = sod_jax.evaluate(data="set", maps="maps", metrics="sad")
    missed = (pixels("set/masks/0.png") > 0).sum() * 254 / 255
    assert result.scores["sad"] == pytest.approx(missed / 1000 / 4)


@pytest.mark.parametrize("peak", [1, 20])
@pytest.mark.parametrize(
    "write",
    [
        lambda x, stem: np.save(f"{stem}.npy", np.float32(x) * 0.999),
        lambda x, stem: save(np.float32(x), f"{stem}.tif"),
        lambda x, stem: cv2.imwrite(f"{stem}.png", np.uint16(x) * 257),
        lambda x, stem: cv2.imwrite(f"{stem}.png", np.uint16(np.dstack([x] * 3)) * 257),
        lambda x, stem: cv2.imwrite(f"{stem}.png", np.uint16(x * (1023 / 255) + 0.5)),
        lambda x, stem: (
            np.save(f"{stem}.npy", x / 255)
            if "3" in stem
            else save(x * np.uint16(257), f"{stem}.png")
        ),
    ],
)
def test_a_faint_deep_map_is_read_on_the_scale_of_the_others(write, peak):
    def faint_at_first(x, stem):
        return x // 255 * np.uint8(peak) if stem.endswith("/0") else x

    write_dataset("set")
    write_maps(lambda x, stem: save(faint_at_first(x, stem), f"{stem}.png"), folder="clean")
    write_maps(lambda x, stem: write(faint_at_first(x, stem), stem))
    clean, deep = sod_jax.evaluate(data="set", maps=["clean", "maps"], metrics="sad")
    assert deep.scores == clean.scores


def test_deep_integers_need_not_fill_their_scale():
    write_dataset("set")
    write_maps(
        lambda x, stem: save(x // 255 * np.uint16(900 if "0" in stem else 40_000), f"{stem}.png")
    )
    assert levels_of(next(entries_of(sorted(Path("maps").iterdir())))).max() == round(900 / 257)


def test_padding_is_told_from_a_grey_subject_that_fills_its_frame():
    alpha = np.pad(np.full((96, 90), 255, np.uint8), ((0, 0), (0, 10)))
    grey_map = cv2.resize(soft(CLEAN), (100, 96)) & alpha
    grey_photo = np.asarray(PHOTO.convert("L").resize((100, 96)))
    assert np.array_equal(read_map(np.dstack([grey_map, alpha])), grey_map)
    assert np.array_equal(read_map(np.dstack([grey_photo, alpha])), alpha)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_empty_maps_do_not_decide_how_the_others_are_read(dtype):
    write_dataset("set")
    write_maps(lambda x, stem: np.save(f"{stem}.npy", dtype((x > 0) * (stem == "maps/3"))))
    [result] = sod_jax.evaluate(data="set", maps="maps", metrics="sad")
    missed = sum((pixels(f"set/masks/{x}.png") > 0).sum() for x in range(3))
    assert result.scores["sad"] == pytest.approx(missed / 1000 / 4)


def beside_its_mask(mask, stem):
    save(mask, f"{stem}.png")
    save(soft(mask), f"{stem}_pred.png")


def test_other_files_may_lie_beside_maps_that_are_not_the_masks():
    write_dataset("set")
    write_maps(lambda x, stem: beside_its_mask(np.roll(x, 3), stem))
    assert 0 < sod_jax.evaluate(data="set", maps="maps")[0].scores["mae"] < 0.1


def test_inverted_maps_and_methods_that_are_passed_over_are_named():
    write_dataset("set")
    write_maps(lambda x, stem: save(255 - x, f"{stem}.png"), folder="all/dark/set")
    for folder in ("all/bright/set", "all/flat"):
        write_maps(lambda x, stem: save(x, f"{stem}.png"), folder=folder)
    output = sod("evaluate", "--data=set", "--maps=all")
    assert "dark on set: 4 of 4 maps look inverted" in output
    assert output.count("inverted") == 1
    assert "passing over flat in all" in output


def grey_photo(_, stem):
    save(
        cv2.cvtColor(pixels(f"set/images/{Path(stem).name}.jpg"), cv2.COLOR_RGB2GRAY), f"{stem}.png"
    )


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda x, stem: matplotlib.image.imsave(f"{stem}.png", soft(x), cmap="jet"), "heat map"),
        (lambda x, stem: matplotlib.image.imsave(f"{stem}.png", soft(x), cmap="hot"), "heat map"),
        (lambda x, stem: matplotlib.image.imsave(f"{stem}.jpg", x), "heat map"),
        (lambda x, stem: shutil.copy(f"set/images/{Path(stem).name}.jpg", "maps"), "a photo"),
        (grey_photo, "are the photos"),
        (lambda x, stem: save(x.T, f"{stem}.png"), "look turned"),
        (lambda x, stem: save(np.rot90(x)[::2, ::2], f"{stem}.png"), "look turned"),
        (lambda x, stem: np.save(f"{stem}.npy", x - 128.0), "must lie in"),
        (lambda x, stem: np.save(f"{stem}.npy", x / x.sum()), "divide each by its largest"),
        (beside_its_mask, "are those masks.*0_pred.png"),
    ],
)
def test_files_that_are_no_maps_are_refused(write, message):
    write_dataset("set", 6)
    with pytest.raises(SodError, match=message):
        sod_jax.evaluate(data="set", maps=write_maps(write))


def test_maps_of_another_size_are_counted_and_a_few_odd_ones_are_ordinary():
    write_dataset("set", 12)
    write_maps(lambda x, stem: save(cv2.resize(x, (64, 64)), f"{stem}.png"), folder="square")
    write_maps(lambda x, stem: save(x.T if stem == "odd/1" else x, f"{stem}.png"), folder="odd")
    output = sod("evaluate", "--data=set", "--maps=square", "--maps=odd", "--json=r.json")
    assert "square on set: 12 map(s) were resized" in output
    assert "1 look turned: 1" in output
    assert [x["resized_maps"] for x in json.loads(Path("r.json").read_text())["results"]] == [12, 1]


def test_methods_and_datasets_as_they_are_distributed():
    for seed, name in enumerate(("DUTS-TE", "ECSSD")):
        write_dataset(name, seed=seed)
    for folder, name in (("A/DUTS_Test", "DUTS-TE"), ("A/ecssd", "ECSSD"), ("B/ECSSD", "ECSSD")):
        shutil.copytree(f"{name}/masks", f"root/{folder}")
    data = ["DUTS-TE", "ECSSD"]
    found = sod_jax.evaluate("C=center", data, maps=["root", "D=root/A"], save_maps="saved")
    assert [f"{x.model} {x.dataset[0]}" for x in found] == [
        "C D",
        "A D",
        "D D",
        "C E",
        "A E",
        "B E",
        "D E",
    ]
    assert [x.scores["mae"] == 0 for x in found] == [x.model != "C" for x in found]
    again = sod_jax.evaluate(data=data, maps="saved")
    assert [(x.model, x.scores) for x in again] == [(x.model, x.scores) for x in found[::3][:2]]
    Path("root/B/ECSSD/2.png").unlink()
    with pytest.raises(SodError, match="lacks maps for 1 of the 4"):
        sod_jax.evaluate(data=data, maps="root")


def test_each_mask_is_decoded_once(monkeypatch):
    shutil.copytree(write_dataset("set") / "masks", "maps")
    read, calls = dataset.read_mask, []
    monkeypatch.setattr(dataset, "read_mask", lambda *x, **k: calls.append(x) or read(*x, **k))
    assert len(sod_jax.evaluate(["center", "hpca"], "set", maps=["a=maps", "b=maps"])) == 4
    assert len(calls) == 4


def test_a_result_is_plain_and_the_callers_model_is_left_alone():
    model = sod_jax.load("center")
    [result] = sod_jax.evaluate(model, "scenes:3", batch_size=2, metrics="all")
    assert model.batch_size is None
    assert b"Predictor" not in pickle.dumps(result)
    for name, score in result.scores.items():
        low, high = result.intervals[name]
        assert low <= score <= high
        assert result.per_image[name].shape == (3,)


def test_maps_at_a_networks_oblong_size_are_not_turned():
    for index, shape in enumerate([(40, 30)] * 4 + [(30, 40)]):
        save(np.eye(*shape, dtype=bool), f"masks/{index}.png")
        save(np.eye(60, 80, dtype=bool), f"maps/{index}.png")
    assert sod_jax.evaluate(data="masks", maps="maps")[0].resized_maps == 5


def test_a_maps_own_exif_orientation_counts():
    save(CLEAN, "masks/x.png")
    save(CLEAN[::-1, ::-1], "maps/x.png", exif=exif(3))
    assert sod_jax.evaluate(data="masks", maps="maps")[0].scores["mae"] == 0


def test_an_image_that_a_metric_has_left_out_is_left_out_of_its_interval():
    shutil.copytree(write_dataset("set", 6) / "masks", "maps")
    save(0 * pixels("set/masks/0.png"), "set/masks/0.png")
    [result] = sod_jax.evaluate(data="set", maps="maps", metrics="auc,mba")
    for name in ("auc", "mba"):
        assert (result.scores[name], *result.intervals[name]) == pytest.approx((1, 1, 1))
