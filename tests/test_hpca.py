"""Each step against a plain NumPy statement of it, then the whole method."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage, special, stats
from scipy.spatial.distance import cdist

import hpca_jax
import sod_jax
from hpca_jax import arrays
from sod_jax.imaging.reading import read_photo
from sod_jax.imaging.resizing import resize_photo
from tests.helpers import EXAMPLES, pixels, sod

PHOTOS = np.stack([resize_photo(read_photo(path), 96) for path in sorted(EXAMPLES.glob("*.jpg"))])
PHOTO = PHOTOS[0]
ROWS, COLUMNS = np.indices((96, 96))


def stretch(x):
    return (x - x.min()) / np.ptp(x)


def resize(x, side):
    return np.asarray(
        Image.fromarray(np.float32(x)).resize((side, side), Image.Resampling.BILINEAR)
    )


@pytest.fixture(scope="module")
def superpixels():
    return hpca_jax.slic(np.float32(PHOTO / 255))


def test_layers_and_colour_transfer():
    y = PHOTO @ np.array([0.299, 0.587, 0.114])
    cb, cr = (PHOTO[..., 2] - y) / 1.772, (PHOTO[..., 0] - y) / 1.402
    luma, chroma = hpca_jax.to_ycbcr(PHOTO)
    assert np.abs(luma - y).max() <= 0.5 + 1e-5
    layers = hpca_jax.bit_layers(luma)
    assert_array_equal(layers, [luma // 2**k * 2**k for k in range(8)])
    expected = np.dstack([stretch(np.asarray(layers[4])), stretch(cb), stretch(cr)])
    assert_allclose(hpca_jax.transfer_colour(layers[4], chroma), expected, atol=1e-5)


def plain_pattern(channel):
    patches = sliding_window_view(np.pad(np.float64(channel), 4, "reflect"), (9, 9)).reshape(-1, 81)
    patches = patches - patches.mean(1, keepdims=True)
    patches -= patches.mean(0)
    axes = np.linalg.svd(patches, full_matrices=False)[2]
    return np.abs(patches @ axes.T).sum(1).reshape(channel.shape)


def test_pattern_distinctness():
    channel = resize(PHOTO[..., 1] / 255, 32)
    assert_allclose(hpca_jax.pattern_distinctness(channel), plain_pattern(channel), rtol=5e-3)


def plain_slic(image):
    features = np.dstack([image, 0.0125 * ROWS, 0.0125 * COLUMNS])
    labels, centres = ROWS // 8 * 12 + COLUMNS // 8, np.zeros((144, 5))
    shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)]
    near = np.array(
        [(ROWS // 8 + i).clip(0, 11) * 12 + (COLUMNS // 8 + j).clip(0, 11) for i, j in shifts]
    )
    for _ in range(4):
        for label in np.unique(labels):
            centres[label] = features[labels == label].mean(0)
        nearest = np.square(centres[near] - features).sum(-1).argmin(0)
        labels = np.take_along_axis(near, nearest[None], 0)[0]
    return labels


def test_slic(superpixels):
    assert (superpixels.labels == plain_slic(PHOTO / 255)).mean() > 0.999


def plain_means(values, labels):
    return np.array([values[labels == k].sum(0) / max((labels == k).sum(), 1) for k in range(144)])


def plain_colour(image, labels):
    colours = plain_means(image, labels)
    return cdist(colours, colours) @ np.bincount(labels.ravel(), minlength=144) / 96**2


def test_colour_distinctness(superpixels):
    expected = plain_colour(PHOTO / 255, np.asarray(superpixels.labels))
    assert_allclose(hpca_jax.colour_distinctness(superpixels), expected, atol=1e-5)


def plain_fusion(product):
    return np.minimum(stretch(product) / np.quantile(stretch(product), 0.8), 1)


@pytest.mark.parametrize("seed", range(4))
def test_fusion_ignores_empty_superpixels(seed):
    random = np.random.default_rng(seed)
    pattern, colour = random.random((2, 40), np.float32)
    sizes = random.integers(0, 4, 40)
    pattern[sizes == 0] = 9
    fused = hpca_jax.fuse(pattern, colour, np.float32(sizes))
    assert_allclose(fused.repeat(sizes), plain_fusion((pattern * colour).repeat(sizes)), atol=1e-5)


def plain_prior(fused):
    def gaussian(row, column):
        return np.exp(-((ROWS - row) ** 2 + (COLUMNS - column) ** 2) / (2 * (0.2 * 96) ** 2))

    sets = [fused > t / 10 for t in range(10)]
    return 5 * gaussian(47.5, 47.5) + sum(
        gaussian(*ndimage.center_of_mass(x)) for x in sets if x.any()
    )


def test_gaussian_prior(superpixels):
    fused = np.random.default_rng(0).random(144, np.float32) * 0.75
    expected = plain_prior(fused[superpixels.labels])
    assert_allclose(hpca_jax.gaussian_prior(fused, superpixels), expected, atol=1e-4)


def test_entropy_and_its_argmin_passes_over_constant_maps():
    maps = np.random.default_rng(0).random((3, 20, 20), np.float32) ** [[[1]], [[8]], [[0]]]
    expected = [stats.entropy(np.histogram(x, 256, (0, 1))[0], base=2) for x in maps]
    entropies = jax.vmap(hpca_jax.entropy)(maps)
    assert_allclose(entropies, expected, atol=1e-5)
    assert hpca_jax.lowest_entropy(maps, entropies) == 1


def test_blur():
    x = np.float32(PHOTO[:50, :, 0])
    expected = ndimage.gaussian_filter(x, 2, mode="mirror", radius=6)
    assert_allclose(arrays.blur(x, 2), expected, atol=1e-3)


def test_graph_solve(superpixels):
    labels, seeds = np.asarray(superpixels.labels), np.random.default_rng(0).random(144, np.float32)
    touching = np.zeros((144, 144), bool)
    for k in range(144):
        touching[k, labels[ndimage.binary_dilation(labels == k) & (labels != k)]] = True
    border = np.isin(range(144), labels[(ROWS % 95 == 0) | (COLUMNS % 95 == 0)])
    distances = cdist(*[plain_means(PHOTO / 255, labels)] * 2)
    sigma = 0.35 * distances[touching].mean()
    affinity = (
        10
        * (touching | np.outer(border, border))
        * (np.exp(-((distances / sigma) ** 2) / 2) + 0.005)
    )
    expected = np.linalg.solve(np.diag(affinity.sum(1) + seeds + border + 1e-4) - affinity, seeds)
    assert_allclose(hpca_jax.propagate(seeds, superpixels), expected, atol=1e-4)


def test_snapping(superpixels):
    image, labels = PHOTO / 255, np.asarray(superpixels.labels)
    saliency = np.float32(np.hypot(ROWS - 40, COLUMNS - 50) < 25)
    scale, sizes = (
        float(superpixels.neighbour_distance()),
        np.bincount(labels.ravel(), minlength=144),
    )
    features = np.dstack([image / scale, ROWS / 96 / 0.06, COLUMNS / 96 / 0.06])
    centres, values = plain_means(features, labels), stretch(plain_means(saliency, labels))
    alike = sizes * np.exp(-cdist(centres[:, :3], centres[:, :3], "sqeuclidean") / 2)
    values = 0.85 * values + 0.15 * stretch(alike @ special.expit(12 * values - 6) / alike.sum(1))
    weights = sizes * np.exp(-cdist(features.reshape(-1, 5), centres, "sqeuclidean") / 2)
    actual = hpca_jax.snap(saliency, np.float32(image), superpixels)
    assert_allclose(actual.ravel(), weights @ values / weights.sum(1), atol=1e-3)


def test_the_steps_compose_as_the_paper_says():
    analysis = jax.device_get(hpca_jax.analyse(PHOTO))
    image = analysis.coloured[2]
    pattern = resize(stretch(sum(plain_pattern(resize(image[..., c], 32)) for c in range(3))), 96)
    labels = plain_slic(image)
    fused = plain_fusion((plain_means(pattern, labels) * plain_colour(image, labels))[labels])
    assert np.abs(analysis.maps[2] - stretch(fused * plain_prior(fused))).mean() < 2e-3
    winner = analysis.maps[analysis.entropies.argmin()]
    expected = stretch(ndimage.gaussian_filter(winner, 2, mode="mirror", radius=6))
    assert_allclose(analysis.saliency, expected, atol=1e-5)


@pytest.mark.parametrize("config", [hpca_jax.PAPER, hpca_jax.REFINED], ids=["paper", "refined"])
def test_batches_and_threads_give_the_same_maps_as_single_images(config):
    with ThreadPoolExecutor(3) as pool:
        singles = list(
            pool.map(lambda x: np.asarray(hpca_jax.saliency(x[None], config))[0], PHOTOS)
        )
    assert_allclose(hpca_jax.saliency(PHOTOS, config), singles, atol=1e-4)


def test_floats_in_either_range_give_the_maps_of_integers():
    floats = np.float32([PHOTO, PHOTO / 255])
    assert np.abs(hpca_jax.saliency(floats) - hpca_jax.saliency(PHOTO[None])).mean() < 1e-3


@pytest.mark.slow
def test_the_accelerators_batched_path_gives_the_same_maps(monkeypatch):
    expected = hpca_jax.saliency(PHOTOS)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()
    try:
        assert np.abs(hpca_jax.saliency(PHOTOS) - expected).mean() < 2e-3
    finally:
        jax.clear_caches()


def test_memory_does_not_grow_with_the_batch_and_nothing_calls_the_host():
    few, many = (hpca_jax.saliency.lower(np.zeros((n, 96, 96, 3), np.uint8)) for n in (3, 300))
    assert "callback" not in many.as_text()
    sizes = [x.compile().memory_analysis().temp_size_in_bytes for x in (few, many)]
    assert sizes[1] < 1.2 * sizes[0]


@pytest.mark.parametrize("name", ["hpca", "hpca-refined"])
def test_degenerate_images(name):
    model = sod_jax.load(name)
    assert not model.predict(np.full((40, 50, 3), (200, 30, 90), np.uint8)).any()
    two_colours = np.where(COLUMNS[..., None] < 30, (255, 0, 0), (0, 0, 255))
    for image in (PHOTO[:1, :1], PHOTO[:1], PHOTO[:, :2], PHOTO[..., 0], two_colours):
        saliency = model.predict(image)
        assert saliency.shape == image.shape[:2]
        assert 0 <= saliency.min() <= saliency.max() <= 1
    square = (abs(ROWS - 40) < 15) & (abs(COLUMNS - 55) < 15)
    saliency = model.predict(np.uint8(100 * square))
    assert saliency[square].mean() > 0.5 > 3 * saliency[~square].mean()


def test_layers_picture():
    output = sod("layers", EXAMPLES / "astronaut.jpg", "--out", "layers.png")
    assert f"lowest: layer {hpca_jax.analyse(PHOTO).winner + 1}" in output
    assert pixels("layers.png").shape[1] > 9 * 160


def test_mistakes_are_named():
    assert hash(hpca_jax.Config(layers=[1, 2])) == hash(hpca_jax.Config(layers=(1, 2)))
    for setting, value in (("cells", 0), ("saturation", 80)):
        with pytest.raises(ValueError, match=setting):
            hpca_jax.Config(**{setting: value})
    with pytest.raises(ValueError, match="must have shape"):
        hpca_jax.analyse(PHOTO[..., 0])
