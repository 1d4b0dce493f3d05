"""Files written by released versions. They must always load, so never regenerate them."""

import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sod_jax
from gcpa_jax import Conv, ConvBN
from sod_jax.data.scenes import draw_scene
from sod_jax.models.loading import load_weights
from tests.helpers import ROOT, save

RELEASED = ROOT / "tests/released"


class Small(nn.Module):
    @nn.compact
    def __call__(self, images, auxiliary=True):
        return jnp.moveaxis(Conv(1)(ConvBN(4)(images)), -1, 0)


@pytest.mark.parametrize(
    ("name", "tolerance"), [("v1-run", 1e-5), ("v1-run/best", 1e-5), ("v1-int8.safetensors", 0.01)]
)
def test_version_1_predicts_what_it_did(name, tolerance):
    model = sod_jax.load(RELEASED / name, network=Small())
    expected = np.load(RELEASED / "v1-map.npy")
    np.testing.assert_allclose(
        model.predict(draw_scene(0)[0].resize((16, 16))), expected, atol=tolerance
    )
    assert model.provenance["step"] == 4


def test_version_1_keeps_its_optimiser_state():
    from sod_jax.models.checkpoints import read_checkpoint

    checkpoint = read_checkpoint(RELEASED / "v1-run/checkpoints/4", with_optimizer=True)
    assert (checkpoint.step, checkpoint.identity["batch_size"]) == (4, 8)
    assert sum(leaf.size for leaf in checkpoint.optimizer.values()) == 2 * (108 + 8 + 37) + 2


def train_small(optimizer, out, *overrides):
    """The run that `v1-stopped-*` were stopped in, on pixels that no library can change."""
    random = np.random.RandomState(0)
    for index in range(8):
        mask = np.zeros((32, 32), np.uint8)
        mask[index : index + 12, 8:20] = 255
        save(
            np.uint8(random.randint(0, 128, (32, 32, 3)) + mask[..., None] // 2),
            f"set/images/{index}.png",
        )
        save(mask, f"set/masks/{index}.png")
    settings = [
        "model.size=32",
        "batch_size=4",
        "steps=6",
        "checkpoint_every=3",
        "augmentation=none",
    ]
    config = sod_jax.load_config("smoke", [*settings, f"optimizer.name={optimizer}", *overrides])
    return sod_jax.train(config, data="set", out=out, network=Small())


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_run_that_version_1_stopped_ends_where_it_would_have(optimizer):
    shutil.copytree(RELEASED / f"v1-stopped-{optimizer}", "run")
    with pytest.raises(sod_jax.SodError, match=r"schedule was linear, now cosine"):
        train_small(optimizer, "run", "optimizer.schedule=cosine")
    ours = jax.tree.leaves(load_weights(train_small(optimizer, "run")).variables)
    expected = np.load(RELEASED / f"v1-stopped-{optimizer}.npy")
    np.testing.assert_allclose(np.concatenate(ours, None), expected, atol=2e-6)
