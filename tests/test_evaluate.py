import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import sod_jax
from sod_jax import SodError
from sod_jax.evaluation import padding
from sod_jax.evaluation.results import differences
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


def test_many_sizes_need_few_compilations_and_padding_is_not_counted():
    random, errors = np.random.default_rng(0), []
    for index in range(70):
        saliency, mask = random.random((2, *random.integers(2, 700, 2))) < 0.4
        errors.append((saliency != mask).mean())
        save(saliency, f"maps/{index}.png")
        save(mask, f"masks/{index}.png")
    padding._compile_tally.cache_clear()
    result = sod_jax.evaluate(data="masks", maps="maps")[0]
    assert result.scores["mae"] == pytest.approx(np.mean(errors), abs=1e-6)
    assert padding._compile_tally.cache_info().currsize <= 5
    assert padding._score_batch._cache_size() == 1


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


def test_padded_shapes_are_few_and_never_much_larger_than_needed():
    sides = np.unique(np.geomspace(1, 9000, 200).astype(int)).tolist()
    shapes = {(a, b): padding.padded_shape(a, b) for a in sides for b in sides if a <= b}
    assert len(set(shapes.values())) <= 25
    shapes[1, 10**6] = padding.padded_shape(1, 10**6)
    for size, shape in shapes.items():
        assert min(np.subtract(shape, size)) >= 0
        assert np.prod(shape) <= max(4 * np.prod(size), 1 << 24)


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
