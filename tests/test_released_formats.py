"""Files written by released versions. They must always load, so never regenerate them."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import sod_jax
from gcpa_jax import Conv, ConvBN
from sod_jax.data.scenes import draw_scene
from tests.helpers import ROOT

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
    assert sum(leaf.size for leaf in checkpoint.optimizer) == 2 * (108 + 8 + 37) + 2
