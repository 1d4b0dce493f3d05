"""The metrics against PySODMetrics, and where it is at fault, against worked values."""

import warnings
from functools import partial

import cv2
import jax
import numpy as np
import py_sod_metrics as peer
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats

from sod_jax import metrics
from sod_jax.evaluation.counting import count_levels, first_bins
from sod_jax.imaging.shades import histogram_of
from sod_jax.levels import binarise
from sod_jax.metrics.counting import exact_mean

SIDE = 24
_padded_scores = jax.jit(lambda *arguments: metrics.image_scores(metrics.tally(*arguments)))


def ours(saliency, mask):
    """Scored inside a larger array of junk, as in a padded batch."""
    padding = [(0, SIDE - side) for side in mask.shape]
    padded = (np.pad(x, padding, constant_values=255) for x in (saliency, mask))
    scores = jax.device_get(_padded_scores(*padded, mask.shape))
    return scores | metrics.dataset_scores(scores)


def theirs(name, saliency, mask):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        metric = getattr(peer, name)()
        metric.step(saliency, mask)
        return metric.get_results()


@st.composite
def cases(draw):
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    height, width = draw(st.integers(2, SIDE)), draw(st.integers(2, SIDE))
    mask = np.zeros((height, width), np.uint8)
    kind = draw(st.sampled_from(["random", "empty", "full", "pixel", "edge"]))
    if kind == "random":
        mask = random.integers(0, 256, mask.shape, np.uint8)
    elif kind == "full":
        mask[:] = 255
    elif kind == "pixel":
        mask[random.integers(height), random.integers(width)] = 255
    elif kind == "edge":
        mask[random.integers(height) :, : random.integers(1, width + 1)] = 255
    low, high = sorted(draw(st.tuples(st.integers(0, 255), st.integers(0, 255))))
    blend = draw(st.floats(0, 0.9))
    saliency = blend * mask / 255 + (1 - blend) * random.random(mask.shape)
    return np.uint8(low + saliency * (high - low)), mask


@settings(max_examples=300)
@example((np.full((2, 2), 255, np.uint8), np.zeros((2, 2), np.uint8)))
@given(cases())
def test_every_metric_equals_the_peers(case):
    scores, close = ours(*case), lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5)
    close(scores["mae"], theirs("MAE", *case)["mae"])
    f = theirs("Fmeasure", *case)
    close(scores["precision_curve"], f["pr"]["p"][::-1])
    close(scores["recall_curve"], f["pr"]["r"][::-1])
    close(scores["f_curve"], f["fm"]["curve"][::-1])
    e, excess = theirs("Emeasure", *case)["em"], case[1].size / (case[1].size - 1)
    close(scores["e_curve"], e["curve"][::-1] / excess)
    close(metrics.weighted_f(*case), theirs("WeightedFmeasure", *case)["wfm"])

    # The peer's rounding decides exact ties, and whether a flat region has a variance.
    shifted = np.int64(case[0]) - case[0].min()
    if not (shifted * shifted.size == 2 * shifted.sum()).any():
        close(scores["adaptive_f"], f["fm"]["adp"])
        close(scores["adaptive_e"], e["adp"] / excess)
    s = theirs("Smeasure", *case)["sm"]
    assert 0 <= scores["s_measure"] <= 1 + 1e-6
    if np.isfinite(s) and len(np.unique(case[0])) > 8:
        close(scores["s_measure"], s)


def test_every_stretch_lands_on_the_peers_thresholds():
    recall = jax.jit(jax.vmap(lambda x: metrics.pr_curve(metrics.tally(x[None], x[None] >= 0))[1]))
    for low in (0, 1, 37, 100, 204):
        maps = np.uint8([np.arange(256).clip(low, high) for high in range(256)]).clip(low)
        levels = [np.uint8(peer.utils.prepare_data(x, x)[0] * 255) for x in maps]
        expected = (np.array(levels)[:, None] >= np.arange(256)[:, None]).mean(-1)
        np.testing.assert_allclose(recall(maps), expected, atol=1e-6)


@given(cases())
def test_auc_is_the_chance_that_foreground_outranks_background(case):
    saliency, inside = case[0], case[1] > 128
    saliency.flat[:2] = 0, 255  # so that stretching merges no levels
    if inside.all() or not inside.any():
        assert np.isnan(ours(*case)["auc"])
    else:
        wins = stats.mannwhitneyu(np.int32(saliency[inside]), np.int32(saliency[~inside])).statistic
        assert ours(*case)["auc"] == pytest.approx(wins / inside.sum() / (~inside).sum(), abs=1e-5)


def test_precision_recall_and_f1_on_a_worked_example():
    saliency = np.uint8([[255, 255, 255, 0, 0, 0, 0, 0, 0, 0]])
    scores = ours(saliency, np.uint8([[255, 255, 0, 255, 255, 0, 0, 0, 0, 0]]))
    assert [scores[x] for x in ("precision", "recall", "f1")] == pytest.approx(
        [2 / 3, 1 / 2, 4 / 7]
    )


def test_the_peers_faults_are_not_copied():
    mask = np.zeros((8, 8), np.uint8)
    mask[-1, 2:5] = 255
    assert np.isnan(theirs("Smeasure", mask, mask)["sm"])
    assert theirs("Emeasure", mask, mask)["em"]["adp"] > 1
    for form in (mask, mask // 255, mask > 0, np.float32(mask / 255)):
        scores = jax.jit(lambda x, y: metrics.image_scores(metrics.tally(x, y)))(mask, form)
        found = [scores[name] for name in ("s_measure", "adaptive_e", "adaptive_f", "mae")]
        assert found == pytest.approx([1, 1, 1, 0], abs=1e-6)


def test_vmap_over_a_padded_batch():
    maps, masks = np.random.default_rng(0).integers(0, 256, (2, 3, 9, 11), np.uint8)
    shapes = np.array([(9, 11), (4, 7), (1, 1)])
    batch = jax.jit(jax.vmap(metrics.tally))(maps, masks, shapes)
    for index, (height, width) in enumerate(shapes):
        counts = jax.jit(metrics.tally)(*(x[index, :height, :width] for x in (maps, masks))).counts
        np.testing.assert_array_equal(counts, batch.counts[index])
        assert counts.sum() == height * width


@given(cases())
def test_transposing_changes_no_score(case):
    jax.tree.map(
        partial(np.testing.assert_allclose, atol=1e-6), ours(*case), ours(case[0].T, case[1].T)
    )


@given(st.lists(st.tuples(st.integers(0, 60_000), st.integers(1, 10**7)), min_size=8, max_size=8))
def test_the_mean_is_exact_though_its_sum_overflows(entries):
    values, weights = np.array(entries, np.int32).T
    expected = divmod(sum(v * w for v, w in entries), int(weights.sum()))
    assert tuple(map(int, jax.jit(exact_mean)(values, weights)[:2])) == expected


@pytest.mark.slow
def test_fifty_megapixels_are_counted_exactly():
    mask = np.zeros((6000, 8400), bool)
    mask[1001:, 2000:8001] = True  # centred on row 3500 and column 5000
    counts = jax.jit(metrics.tally)(np.uint8(mask) * 200, mask)
    expected = np.outer([2500, 2499], [3001, 3000]).ravel()
    np.testing.assert_array_equal(counts.counts[:, 1, 200], expected)
    scores = jax.jit(metrics.image_scores)(counts)
    found = [scores[name] for name in ("s_measure", "adaptive_e", "adaptive_f", "auc", "mae")]
    assert found == pytest.approx([1, 1, 1, 1, 0], abs=1e-6)


def above_half(saliency):
    span = int(saliency.max()) - int(saliency.min())
    return (saliency - saliency.min()) / span > 0.5 if span else saliency / 255 > 0.5


def opencv_mba(saliency, mask):
    inside, right = np.uint8(mask > 128), above_half(saliency) == (mask > 128)
    shares = []
    for i in range(5):
        radius = 1 + int((sum(mask.shape) / 300 - 1) * i / 5)
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
        band = cv2.morphologyEx(inside, cv2.MORPH_GRADIENT, disc) > 0
        shares.append(right[band].mean() if band.any() else np.nan)
    return np.mean(shares)


def opencv_boundary_iou(saliency, mask):
    depth = max(1, round(0.02 * np.hypot(*mask.shape)))
    first, second = (
        x
        > cv2.erode(
            x,
            np.ones((3, 3), np.uint8),
            iterations=depth,
            borderType=cv2.BORDER_CONSTANT,
            borderValue=0,
        )
        for x in (np.uint8(above_half(saliency)), np.uint8(mask > 128))
    )
    return (first & second).sum() / max((first | second).sum(), 1)


@settings(max_examples=200)
@given(cases())
def test_overlap_and_boundary_measures_on_degenerate_masks(case):
    scores, chosen, inside = ours(*case), above_half(case[0]), case[1] > 128
    both = (chosen & inside).sum()
    assert scores["iou"] == pytest.approx(both / max((chosen | inside).sum(), 1), abs=1e-6)
    assert scores["dice"] == pytest.approx(2 * both / max(chosen.sum() + inside.sum(), 1), abs=1e-6)
    assert metrics.mba(*case) == pytest.approx(opencv_mba(*case), nan_ok=True)
    assert metrics.boundary_iou(*case) == pytest.approx(opencv_boundary_iou(*case))


@pytest.mark.parametrize("shape", [(300, 400), (901, 1403), (5, 4000), (2500, 3)])
def test_overlap_and_boundary_measures_at_real_sizes(shape):
    coarse = np.random.default_rng(0).random((2, 7, 9))
    field, error = (cv2.resize(x, shape[::-1], interpolation=cv2.INTER_CUBIC) for x in coarse)
    case = np.uint8((0.7 * field + 0.3 * error).clip(0, 1) * 201), np.uint8(field > 0.5) * 255
    assert metrics.mba(*case) == pytest.approx(opencv_mba(*case))
    assert metrics.boundary_iou(*case) == pytest.approx(opencv_boundary_iou(*case))
    handlers = {
        name: handler(with_dynamic=False, with_adaptive=False, with_binary=True)
        for name, handler in (("iou", peer.IOUHandler), ("dice", peer.DICEHandler))
    }
    (reference := peer.FmeasureV2(handlers)).step(*case)
    expected = {name: found["binary"] for name, found in reference.get_results().items()}
    assert metrics.overlap_scores(metrics.tally(*case)) == pytest.approx(expected, abs=1e-4)


def test_matting_errors_use_the_unstretched_map_and_the_soft_mask():
    saliency, mask = np.random.default_rng(0).integers(40, 200, (2, 30, 50), np.uint8)
    difference = saliency / 255 - mask / 255
    assert metrics.sad(saliency, mask) == pytest.approx(np.abs(difference).sum() / 1000)
    assert metrics.mse(saliency, mask) == pytest.approx(np.square(difference).mean())
    rows, columns = np.mgrid[-4:5, -4:5]
    kernel = columns * np.exp(-(rows**2 + columns**2) / (2 * 1.4**2))
    kernel /= np.sqrt(np.square(kernel).sum())
    first, second = (
        np.hypot(
            *(
                cv2.filter2D(x / 255, -1, k, borderType=cv2.BORDER_REPLICATE)
                for k in (kernel, kernel.T.copy())
            )
        )
        for x in (saliency, mask)
    )
    assert metrics.gradient(saliency, mask) == pytest.approx(
        np.square(first - second).sum() / 1000, rel=1e-5
    )


@given(cases())
@example((np.uint8([[1, 2, 3]] * 3), np.uint8([[255, 255, 0], [0, 0, 0], [0, 0, 0]])))
@example((np.uint8([[1, 2, 3, 4]] * 2), np.uint8([[0, 255, 255, 0]] * 2)))
def test_the_host_counts_what_the_device_does(case):
    saliency, mask = case
    padded = (np.pad(x, [(0, SIDE - side) for side in x.shape]) for x in case)
    expected = jax.jit(metrics.tally)(*padded, mask.shape).counts
    assert np.array_equal(count_levels(saliency, first_bins(binarise(mask))), expected)


def test_runs_are_counted_across_the_parts_of_a_large_image():
    random = np.random.default_rng(0)
    values = random.integers(0, 256, 50_000, np.uint8).repeat(random.integers(1, 100, 50_000))
    assert np.array_equal(histogram_of(values[None]), np.bincount(values))
