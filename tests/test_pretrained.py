"""Pretrained backbones against their home implementations."""

from pathlib import Path

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import save_file

import sod_jax
from gcpa_jax import ResNet, torch_names
from gcpa_jax.backbones.catalogue import BACKBONES
from gcpa_jax.backbones.dinov2 import VisionTransformer
from sod_jax.config import ModelConfig
from sod_jax.models.hub import download
from sod_jax.models.network import build_network, variable_shapes
from sod_jax.models.state_dicts import read_pretrained, read_state_dict
from sod_jax.models.weights import Weights, encode_weights
from tests.helpers import SHARED, quick_config, random_variables


def load_backbone(name, images):
    backbone = build_network(ModelConfig(backbone=name, size=592)).backbone  # DINOv2's own grid
    shapes = jax.eval_shape(backbone.init, jax.random.key(0), images)
    return backbone, read_pretrained(BACKBONES[name].repository, name, backbone, shapes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dinov2-small", "dinov2-base"])
def test_dinov2_equals_hugging_faces(name):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    images = np.random.default_rng(0).normal(size=(1, 518, 518, 3)).astype(np.float32)
    backbone, variables = load_backbone(name, images)
    encoder = VisionTransformer(backbone.channels, backbone.heads, 12, 37)
    ours = jax.jit(encoder.apply)({"params": variables["params"]["encoder"]}, images)
    with torch.no_grad():
        reference = transformers.AutoModel.from_pretrained(BACKBONES[name].repository)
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
    reference.load_state_dict(
        load_file(hf_hub_download(BACKBONES[name].repository, "model.safetensors"))
    )
    with torch.no_grad():
        trunk = torch.nn.Sequential(*list(reference.children())[:-2])
        expected = trunk(torch.tensor(images).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    np.testing.assert_allclose(jax.jit(backbone.apply)(variables, images)[-1], expected, atol=1e-3)


FROM_TIMM = [name for name, record in BACKBONES.items() if "timm/" in (record.repository or "")]
FAMILIES = ["convnext-tiny", "swin-tiny", "pvtv2-b2", "mobilenetv4-small", "resnet34"]


def timm_model(name, **options):
    """The model and its tensors: the real ones where they download, and otherwise seeded ones."""
    torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
    repository = BACKBONES[name].repository
    torch.manual_seed(0)
    model = timm.create_model(repository.removeprefix("timm/"), **options)
    try:
        state = read_state_dict(download(repository, "model.safetensors"))
        model.load_state_dict({key: torch.tensor(state[key]) for key in model.state_dict()})
    except sod_jax.SodError:
        for key, tensor in model.state_dict().items():
            if key.endswith(("bias", "bias_table")):
                tensor.normal_(0, 0.1)
            elif tensor.ndim == 1:
                tensor.uniform_(0.1, 0.3)
        # Statistics that suit the weights keep the features of a deep network near 1.
        torch.optim.swa_utils.update_bn([torch.randn(2, 3, 256, 288)], model)
        state = {key: tensor.numpy() for key, tensor in model.state_dict().items()}
    return model.eval(), state


@pytest.mark.slow
@pytest.mark.parametrize("name", FROM_TIMM)
def test_features_equal_timms(name):
    torch, size, record = pytest.importorskip("torch"), (256, 288), BACKBONES[name]
    reference, state = timm_model(name, **({"img_size": size} if "swin" in name else {}))
    images = np.random.default_rng(0).normal(size=(1, *size, 3)).astype(np.float32)
    variables = record.convert(state, jax.eval_shape(record.module.init, jax.random.key(0), images))
    with torch.no_grad():
        inputs = torch.tensor(images).permute(0, 3, 1, 2)
        expected = reference.forward_intermediates(inputs, indices=4, intermediates_only=True)
    for ours, theirs in zip(jax.jit(record.module.apply)(variables, images), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.permute(0, 2, 3, 1), atol=1e-3, rtol=1e-3)
    np.testing.assert_allclose(record.mean, 255 * np.array(reference.pretrained_cfg["mean"]))


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_runs_at_any_size(name):
    network = build_network(ModelConfig(backbone=name, width=8))
    shapes = variable_shapes(network, ModelConfig(size=64))
    for size in ((33, 47), (250, 131)):
        images = jax.ShapeDtypeStruct((2, *size, 3), jax.numpy.bfloat16)
        assert jax.eval_shape(network.apply, shapes, images).shape == (4, 2, *size)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FAMILIES, "mobilenetv4-medium", "dinov2-small"])
def test_each_family_exports_to_onnx(name):
    pytest.importorskip("jax2onnx")
    runtime = pytest.importorskip("onnxruntime")
    model = ModelConfig(backbone=name, width=8, size=64)
    weights = Weights(model, random_variables(variable_shapes(build_network(model), model)))
    Path("m.safetensors").write_bytes(encode_weights(weights))
    sod_jax.export("m.safetensors", "m.onnx", size=100)
    images = np.random.default_rng(0).integers(0, 256, (3, 100, 100, 3), np.uint8)
    [logits] = runtime.InferenceSession("m.onnx").run(["logits"], {"images": images})
    expected = sod_jax.load("m.safetensors", size=100).forward(images)
    np.testing.assert_allclose(logits, expected, atol=1e-3 * max(np.abs(expected).max(), 1))


@pytest.mark.slow
@pytest.mark.skipif(not SHARED.exists(), reason="needs samples of DUTS-TR and ECSSD")
@pytest.mark.parametrize("name", [*FAMILIES, "resnet18"])
def test_a_short_run_on_real_photos_beats_the_centre_baseline(name):
    try:
        download(BACKBONES[name].repository, "model.safetensors")
    except sod_jax.SodError as error:
        pytest.skip(str(error))
    settings = [
        f"model.backbone={name}",
        "model.width=32",
        "model.size=128",
        "batch_size=8",
        "epochs=4",
    ]
    run = sod_jax.train(sod_jax.load_config("fast", settings), data=SHARED / "data/DUTS-TR-sample")
    trained, blind = (
        x.scores["s_measure"]
        for x in sod_jax.evaluate([run, "center"], SHARED / "data/ECSSD-sample")
    )
    print(f"{name}: S {trained:.3f} against {blind:.3f}")
    assert trained > blind + 0.05


def test_the_mobile_model_is_under_five_megabytes():
    model = sod_jax.load_config("mobile").model
    weights = Weights(model, random_variables(variable_shapes(build_network(model), model)))
    assert len(encode_weights(weights, int8=True)) < 5e6


def test_a_deeper_networks_weights_are_refused():
    deep, shallow = (ResNet(blocks, False, 4) for blocks in ((1, 2, 1, 1), (1, 1, 1, 1)))
    images = np.zeros((1, 32, 32, 3), np.float32)
    shapes = [jax.eval_shape(x.init, jax.random.key(0), images) for x in (deep, shallow)]
    flat = flatten_dict(random_variables(shapes[0]))
    names = torch_names._torch_names(flat, torch_names.RESNET_RENAMES)
    state = {
        names[path]: x.transpose(3, 2, 0, 1).copy() if x.ndim == 4 else x
        for path, x in flat.items()
    }
    Path("folder").mkdir()
    save_file(state | {"fc.weight": np.zeros(3)}, "folder/tiny.safetensors")
    jax.tree.map(
        np.testing.assert_array_equal,
        flatten_dict(read_pretrained("folder", "tiny", deep, shapes[0])),
        flat,
    )
    with pytest.raises(sod_jax.SodError, match=r"10 tensors, such as layer2\.1\..*no place"):
        read_pretrained("folder", "tiny", shallow, shapes[1])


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
