"""Pretrained backbones against their home implementations."""

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import sod_jax
from gcpa_jax.backbones.dinov2 import VisionTransformer
from sod_jax.config import ModelConfig
from sod_jax.models.network import build_network
from sod_jax.models.state_dicts import PRETRAINED, read_pretrained
from tests.helpers import quick_config


def load_backbone(name, images):
    backbone = build_network(ModelConfig(backbone=name, size=592)).backbone  # DINOv2's own grid
    shapes = jax.eval_shape(backbone.init, jax.random.key(0), images)
    return backbone, read_pretrained(PRETRAINED[name], backbone, shapes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dinov2-small", "dinov2-base"])
def test_dinov2_equals_hugging_faces(name):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    images = np.random.default_rng(0).normal(size=(1, 518, 518, 3)).astype(np.float32)
    backbone, variables = load_backbone(name, images)
    encoder = VisionTransformer(backbone.channels, backbone.heads, 12, 37)
    ours = jax.jit(encoder.apply)({"params": variables["params"]["encoder"]}, images)
    with torch.no_grad():
        reference = transformers.AutoModel.from_pretrained(PRETRAINED[name])
        theirs = reference(torch.tensor(images).permute(0, 3, 1, 2), output_hidden_states=True)
    expected = [*theirs.hidden_states[3:10:3], theirs.last_hidden_state]
    for actual, tokens in zip(ours, expected, strict=True):
        np.testing.assert_allclose(actual.reshape(1, 37 * 37, -1), tokens[:, 1:], atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnet_equals_torchvisions(name):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    images = np.random.default_rng(0).normal(size=(1, 97, 120, 3)).astype(np.float32)
    backbone, variables = load_backbone(name, images)
    reference = torchvision.models.get_model(name).eval()
    reference.load_state_dict(load_file(hf_hub_download(PRETRAINED[name], "model.safetensors")))
    with torch.no_grad():
        trunk = torch.nn.Sequential(*list(reference.children())[:-2])
        expected = trunk(torch.tensor(images).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    np.testing.assert_allclose(jax.jit(backbone.apply)(variables, images)[-1], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("partial.safetensors", r"tensor bn1\.\w+ is missing"),
        ("weights/absent.safetensors", "do not exist"),
        ("auto", "tiny has no pretrained weights"),
    ],
)
def test_training_never_falls_back_to_random_weights(source, message):
    save_file({"conv1.weight": np.zeros((8, 3, 7, 7), np.float32)}, "partial.safetensors")
    with pytest.raises(sod_jax.SodError, match=message):
        sod_jax.train(quick_config(f"pretrained={source}"))
