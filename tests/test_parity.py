"""Against what the authors' PyTorch network computes in float64, on seeded weights."""

from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import sod_jax
from gcpa_jax import GCPANet, ResNet, torch_names
from gcpa_jax.losses import bce
from gcpa_jax.ops import REPLICAS, normalize
from sod_jax.imaging.reading import read_photo
from sod_jax.imaging.resizing import resize_photo
from sod_jax.models.loading import load_weights
from sod_jax.models.state_dicts import read_state_dict
from tests.helpers import EXAMPLES
from tests.parity.seeded_state import seeded_state

EXPECTED = np.load(Path(__file__).parent / "parity" / "expected.npz")
NETWORK = GCPANet(ResNet())


@pytest.fixture(scope="module")
def images():
    return normalize(EXPECTED["images"], mean=torch_names.AUTHORS_MEAN, std=torch_names.AUTHORS_STD)


@pytest.fixture(scope="module")
def state():
    return seeded_state()


@pytest.fixture(scope="module")
def shapes(images):
    return jax.eval_shape(NETWORK.init, jax.random.key(0), images)


@pytest.fixture(scope="module")
def variables(state, shapes):
    return torch_names.from_authors(state, shapes)


def test_logits(variables, images):
    logits = jax.jit(NETWORK.apply)(variables, images)
    np.testing.assert_allclose(logits, EXPECTED["logits"], atol=1e-3)


def test_training_loss_and_gradients(variables, state, shapes, images):
    def loss(params):
        logits, _ = NETWORK.apply({**variables, "params": params}, images, mutable=["batch_stats"])
        return bce(logits, EXPECTED["masks"].astype(np.float32))

    # As one replica, so that the train step's own gradients are the ones tested.
    in_a_step = jax.vmap(jax.value_and_grad(loss), None, axis_name=REPLICAS, axis_size=1)
    value, gradients = jax.tree.map(lambda x: x[0], jax.jit(in_a_step)(variables["params"]))
    assert value == pytest.approx(float(EXPECTED["train_loss"]), abs=1e-4)

    # Send each expected norm through the name mapping, as a tensor filled with it.
    norms = dict(zip(EXPECTED["gradient_names"], EXPECTED["gradient_norms"], strict=True))
    filled = {k: np.broadcast_to(norms.get(k, np.nan), v.shape) for k, v in state.items()}
    expected = jax.tree.leaves(torch_names.from_authors(filled, shapes)["params"])
    pairs = [
        (g, e.flat[0])
        for g, e in zip(jax.tree.leaves(gradients), expected, strict=True)
        if g.ndim == 4
    ]
    assert len(pairs) == len(norms)
    for gradient, norm in pairs:
        assert np.linalg.norm(gradient) == pytest.approx(norm, rel=0.01)


def test_parameter_count_is_the_authors_less_the_absorbed_biases(shapes):
    assert sum(x.size for x in jax.tree.leaves(shapes["params"])) == 67_056_196 - 21 * 256


@pytest.mark.slow
def test_authors_file_predicts_with_their_preprocessing(state, variables):
    save_file({f"module.{name}": x for name, x in state.items()}, "theirs.safetensors")
    photo = resize_photo(read_photo(EXAMPLES / "cat.jpg"), 320)
    image = (photo - np.array([124.55, 118.90, 102.94])) / np.array([56.77, 55.97, 57.50])
    logits = jax.jit(NETWORK.apply)(variables, image[None].astype(np.float32))[0, 0]
    saliency = sod_jax.load("theirs.safetensors").predict(photo)
    np.testing.assert_allclose(saliency, jax.nn.sigmoid(logits), atol=1e-5)


def test_missing_and_misshapen_tensors_are_named(state, shapes):
    with pytest.raises(torch_names.TensorError, match=r"fam34\.bn2\.bias is missing"):
        torch_names.from_authors({k: v for k, v in state.items() if k != "fam34.bn2.bias"}, shapes)
    with pytest.raises(torch_names.TensorError, match=r"linear2\.weight has shape \(1, 9, 3, 3\)"):
        torch_names.from_authors({**state, "linear2.weight": np.zeros((1, 9, 3, 3))}, shapes)


@pytest.mark.parametrize("zipped", [True, False])
def test_pytorch_files_load(state, variables, zipped):
    torch = pytest.importorskip("torch")
    tensors = {name: torch.tensor(x) for name, x in state.items()}
    torch.save(tensors, "model-30", _use_new_zipfile_serialization=zipped)
    jax.tree.map(np.testing.assert_array_equal, load_weights("model-30").variables, variables)


def test_the_old_format_gives_the_values_that_pytorch_saved():
    torch = pytest.importorskip("torch")
    grid = torch.arange(-12.0, 12).reshape(4, 6)
    kinds = ("float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")
    tensors = {kind: grid.abs().to(getattr(torch, kind)) for kind in kinds}
    tensors |= {"turned": grid.T, "part": grid[1:, 1::2], "one": grid[2, 3], "none": torch.zeros(0)}
    tensors |= torch.nn.BatchNorm2d(3).state_dict(keep_vars=True)
    torch.save({"epoch": 3, "state_dict": tensors}, "old.pt", _use_new_zipfile_serialization=False)
    expected = {name: x.detach().float().numpy() for name, x in tensors.items()}
    jax.tree.map(
        partial(np.testing.assert_array_equal, strict=True),
        read_state_dict(Path("old.pt")),
        expected,
    )


@pytest.mark.parametrize("zipped", [True, False])
def test_the_state_dict_is_found_in_a_training_checkpoint(zipped):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(3, 2)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1).state_dict()
    write = partial(torch.save, f="saved.pt", _use_new_zipfile_serialization=zipped)
    for prefix in ("", "model.", "_orig_mod.module."):
        write({"epoch": 3, "net": layer.state_dict(prefix=prefix), "optimizer": optimizer})
        found = read_state_dict(Path("saved.pt"))
        assert {k: v.tolist() for k, v in found.items()} == {
            k: v.tolist() for k, v in layer.state_dict().items()
        }
    write({"net": layer.state_dict(), "ema": layer.state_dict()})
    with pytest.raises(sod_jax.SodError, match="several state dicts, net, ema"):
        read_state_dict(Path("saved.pt"))


def test_the_old_format_is_refused_wherever_it_is_cut_short():
    torch = pytest.importorskip("torch")
    torch.save(torch.nn.Linear(3, 2).state_dict(), "old.pt", _use_new_zipfile_serialization=False)
    whole = Path("old.pt").read_bytes()
    for length in range(len(whole)):
        Path("cut.pt").write_bytes(whole[:length])
        with pytest.raises(sod_jax.SodError, match=r"cut\.pt is"):
            read_state_dict(Path("cut.pt"))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_cannot_run_code(zipped):
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran").resolve(),)

    torch = pytest.importorskip("torch")
    torch.save({"weight": Payload()}, "bad.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(sod_jax.SodError, match="never run"):
        sod_jax.load("bad.pt")
    assert not Path("ran").exists()
