"""The metrics against PySODMetrics, and where it is at fault, against worked values."""

import warnings
from functools import partial

import jax
import numpy as np
import py_sod_metrics as peer
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sod_jax import metrics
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


def test_fifty_megapixels_are_counted_exactly():
    mask = np.zeros((6000, 8400), bool)
    mask[1001:, 2000:8001] = True  # centred on row 3500 and column 5000
    counts = jax.jit(metrics.tally)(np.uint8(mask) * 200, mask)
    expected = np.outer([2500, 2499], [3001, 3000]).ravel()
    np.testing.assert_array_equal(counts.counts[:, 1, 200], expected)
    scores = jax.jit(metrics.image_scores)(counts)
    found = [scores[name] for name in ("s_measure", "adaptive_e", "adaptive_f", "auc", "mae")]
    assert found == pytest.approx([1, 1, 1, 1, 0], abs=1e-6)
