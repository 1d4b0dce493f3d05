"""A user's own network, loss, augmentation and optimiser."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import cv2
import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from PIL import Image

import sod_jax
from gcpa_jax import Backbone, ConcatAggregation, Conv, ConvBN, GCPANet, SelfRefinement, losses
from sod_jax import SodError
from sod_jax.data.scenes import draw_scene
from sod_jax.models.checkpoints import LATEST, Checkpoint, write_checkpoint
from sod_jax.models.loading import load_weights
from sod_jax.models.network import Logits, variable_shapes
from sod_jax.models.variants import Variant, gather_variant, signed
from sod_jax.models.weights import Weights, encode_weights
from sod_jax.reporting.histories import read_log
from sod_jax.training.contracts import trace_shapes
from sod_jax.training.feeding import open_sources, prepare_data
from sod_jax.training.folder import find_progress
from sod_jax.training.recipes import build_recipe, follows_schedule, step_options
from sod_jax.training.record import weights_template
from sod_jax.training.starting import find_start
from tests.helpers import (
    EXAMPLES,
    assert_same_weights,
    finish,
    pixels,
    quick_arguments,
    quick_config,
    random_variables,
    save,
    sod,
    start_python,
    write_dataset,
    write_variant,
)
from tests.test_training import s_measures, train_small


class PlainBackbone(Backbone):
    @nn.compact
    def __call__(self, x):
        return [x := ConvBN(8, stride=2)(x) for _ in range(4)]


@pytest.mark.slow
def test_variants_train_restore_and_cannot_change_unnoticed():
    network = GCPANet(PlainBackbone(), 4, refinement=None, head_attention=None, context_flow=None)
    shapes = jax.eval_shape(PlainBackbone().init, jax.random.key(0), np.zeros((1, 8, 8, 3), "f"))
    given = random_variables(shapes)
    config = quick_config("steps=2", "optimizer.backbone_rate=0", "validation.fraction=0")

    def train(power=2, gate=lambda x: x, network=network, start=given):
        def loss(logits, masks):
            return jnp.mean((jax.nn.sigmoid(gate(logits)) - masks) ** power)

        return sod_jax.train(config, network=network, loss=loss, backbone_variables=start)

    run = train()
    assert train() == run
    jax.tree.map(
        np.testing.assert_array_equal,
        load_weights(run).variables["params"]["backbone"],
        given["params"],
    )
    for change, message in (
        ({"power": 4}, "loss code was"),
        ({"gate": jax.lax.stop_gradient}, "loss code was"),
        ({"network": network.clone(width=5)}, "network code was"),
        ({"start": random_variables(shapes, 1)}, "initial weights was"),
    ):
        with pytest.raises(SodError, match=message):
            train(**change)
    with pytest.raises(SodError, match=r"variant GCPANet\(backbone=PlainBackbone\)"):
        sod_jax.load(run)
    with pytest.raises(SodError, match="has shape"):
        sod_jax.load(run, network=network.clone(width=5))
    with pytest.raises(SodError, match="no best weights"):
        sod_jax.load(run / "best", network=network)
    assert sod_jax.load(run, network=network).predict(Image.new("RGB", (9, 5))).shape == (5, 9)


def test_each_variant_gets_its_own_neighbours():
    for name in ("a", "b"):
        Path(name, "parts").mkdir(parents=True)
        Path(name, "parts/inner.py").write_text(f"def loss(): return '{name}'")
        Path(name, "helper.py").write_text("from parts.inner import loss")
        Path(name, "variant.py").write_text("from helper import loss")
    assert [gather_variant(f"{name}/variant.py").loss() for name in "aba"] == list("aba")


def test_an_import_inside_a_function_never_gets_another_variants_module():
    for name in ("a", "b"):
        Path(name).mkdir()
        Path(name, "late.py").write_text(f"NAME = '{name}'")
        Path(name, f"only_{name}.py").write_text(f"NAME = '{name}'")
        Path(name, "variant.py").write_text(
            "def loss():\n import late\n return late.NAME\n"
            f"def augment():\n import only_{name}\n return only_{name}.NAME"
        )
    first = gather_variant("a/variant.py")
    assert first.loss() == "a"
    second = gather_variant("b/variant.py")
    assert (first.augment(), second.augment()) == ("a", "b")
    for variant in (first, second):
        with pytest.raises(ImportError, match="at the top of the file"):
            variant.loss()


def test_a_neighbouring_package_keeps_its_own_relative_imports():
    for name in ("a", "b"):
        Path(name, "pieces").mkdir(parents=True)
        Path(name, "pieces/nets.py").write_text(f"NAME = '{name}'")
        code = "def loss():\n from . import nets\n return nets.NAME"
        Path(name, "pieces/__init__.py").write_text(code)
        Path(name, "variant.py").write_text("from pieces import loss")
    variants = [gather_variant(f"{name}/variant.py") for name in "aba"]
    assert [variant.loss() for variant in variants] == list("aba")


def test_a_runs_inputs_include_what_its_variant_imports():
    Path("variant.py").write_text("from terms.main import loss")
    Path("terms").mkdir()
    config = quick_config()
    data = prepare_data(config, open_sources(config), config.model.size, None)

    def digest_with(code):
        Path("terms/main.py").write_text(code)
        variant = gather_variant("variant.py")
        weights = weights_template(config, find_start(config, variant), variant, data, "random")
        return weights.provenance["inputs_digest"]

    digests = [digest_with(f"def loss(): return {x}") for x in ("1", "22", "1")]
    assert digests[0] == digests[2] != digests[1]


@pytest.mark.slow
def test_the_variant_example():
    assert len((EXAMPLES / "variant.py").read_text().splitlines()) < 40
    trained = float(finish(start_python(EXAMPLES / "variant.py")).split()[-1])
    assert trained > s_measures("center", "scenes:50")[0] + 0.1


def test_a_network_with_other_settings_or_code_is_refused(trained_run):
    run = train_small()
    same = write_variant(
        "same.py", replace=("[x] = self.backbone(images)", "x = self.backbone(images)[0]")
    )
    others = [
        write_variant("slope.py", replace=("0.1", "0.3")),
        write_variant("far.py", replace=("dilation=2", "dilation=3")),
    ]
    assert "add --variant small.py" in sod("predict", EXAMPLES, "--out=out", "--model", run, code=1)
    sod("export", run, "small.safetensors", "--int8", "--variant", same)
    for model in (run, "small.safetensors"):
        for other in others:
            with pytest.raises(SodError, match=f"with {other}.*computes something else"):
                sod_jax.load(model, variant=other)
        sod_jax.load(model, variant=[*others, same])
    stock = sod_jax.build_network(quick_config().model)
    sod_jax.load(trained_run, network=stock)
    with pytest.raises(SodError, match="the stock network"):
        sod_jax.load(trained_run, network=stock.clone(refinement=Halved))


class Halved(SelfRefinement):
    def __call__(self, x):
        return super().__call__(x) / 2


def test_a_run_records_its_variant_and_never_runs_the_copy():
    run = train_small()
    assert (run / "variant.py.txt").read_text() == Path("small.py").read_text()
    assert (
        'variant: "small.py: network Small(backbone=Encoder)"' in (run / "config.yaml").read_text()
    )
    (run / "variant.py.txt").write_text("open('ran', 'w')")
    assert "add --variant" in sod("train", "--config", run / "config.yaml", "--out=again", code=1)
    assert "add --variant" in sod("evaluate", "--model", run, "--data=scenes:1", code=1)
    assert "already finished" in sod(
        "train", "--config", run / "config.yaml", "--out", run, "--variant=small.py"
    )
    assert not Path("ran").exists()


def test_other_libraries_do_not_strand_a_run_nor_hide_another_network(monkeypatch):
    run = train_small("checkpoint_every=3", loss=lambda logits, _: logits.mean())
    shutil.rmtree(run / "checkpoints/6")
    monkeypatch.setattr("sod_jax.training.identity.version", lambda _: "99")
    monkeypatch.setattr(
        "sod_jax.training.identity.digest_program", lambda *_: "as the new JAX traces it"
    )
    arguments = {"out": run, "loss": lambda logits, _: logits.mean()}
    config = quick_config("steps=6", "data=scenes:20")
    with pytest.raises(SodError, match="the network computes something else"):
        sod_jax.train(
            config, variant=write_variant("slope.py", replace=("0.1", "0.3")), **arguments
        )
    assert (
        load_weights(sod_jax.train(config, variant="small.py", **arguments)).provenance["step"] == 6
    )


def test_a_mode_that_nothing_would_set_is_refused():
    takes_it = ("images):\n        [x]", "images, train=False):\n        [x]")
    output = sod(*quick_arguments(), "--variant", write_variant(replace=takes_it), code=1)
    assert "Small takes `train`" in output

    class Block(SelfRefinement):
        def __call__(self, x, deterministic=True):
            return x

    class Fixed(SelfRefinement):
        training: bool = False

    for block in (lambda width, name: Block(width, name=name), Fixed):
        network = GCPANet(PlainBackbone(), 4, refinement=block)
        with pytest.raises(SodError, match=r"Block takes `deterministic`|Fixed takes `training`"):
            sod_jax.train(quick_config("data=scenes:9"), network=network, out="run")


class Noisy(nn.Module):
    deterministic: bool | None = None

    def __call__(self, x, train=False, deterministic=None):
        return x


class Merging(nn.Module):
    def __call__(self, *inputs, training=False):
        return sum(inputs)


class Steady(nn.Module):
    deterministic: bool = True

    @nn.compact
    def __call__(self, x, deterministic=None):
        return Conv(1)(x)[..., 0]


def calling(layer):
    """A network that gives its input and its mode to `layer` first."""

    class Own(GCPANet):
        @nn.compact
        def __call__(self, x):
            return super().__call__(layer(x, self.is_mutable_collection("batch_stats")))

    return Own(PlainBackbone(), 4)


@pytest.mark.parametrize(
    ("network", "refusal"),
    [
        (calling(lambda x, training: Noisy()(x, training)), None),
        (calling(lambda x, training: Noisy(not training)(x, train=training)), None),
        (calling(lambda x, training: nn.Dropout(0.1, deterministic=not training)(x)), None),
        (calling(lambda x, _: nn.WeightNorm(nn.Conv(3, (1, 1)))(x)), None),
        (calling(lambda x, _: nn.Sequential([Noisy()])(x)), "Noisy takes `train`"),
        (calling(lambda x, _: Merging()(x, x)), "Merging takes `training`"),
        (Steady(), "Steady takes `deterministic`"),
        (calling(lambda x, _: nn.WeightNorm(Conv(3))(x)), "wrap Flax's own"),
    ],
)
def test_only_modules_that_cannot_work_as_meant_are_refused(network, refusal):
    config, variant = quick_config(), Variant(network)
    start = find_start(config, variant)
    with pytest.raises(SodError, match=refusal) if refusal else nullcontext():
        recipe = build_recipe(config, start, variant, 9)
        _, batch = trace_shapes(recipe, step_options(config, start.model), start, 32)
        assert batch.masks.shape == (2, 32, 32)


def test_a_misspelt_part_does_not_stop_a_model_from_loading():
    file = Path(write_variant())
    write_random_weights(gather_variant(file).build(quick_config().model))
    file.write_text(file.read_text() + "\naugmentation = print")
    assert sod_jax.load("model.safetensors", variant=file).side == 32


def test_a_checkpoint_that_holds_sown_values_is_resumed_without_them():
    variables = {"params": {"bias": np.ones(2)}, "losses": {"mean": (np.ones(1),)}}
    weights = Weights(quick_config().model, variables, "Own()")
    Path("run").mkdir()
    write_checkpoint(Path("run", LATEST), Checkpoint(1, weights, {}, {"a": np.ones(1)}, variables))
    latest = find_progress(Path("run")).latest
    assert list(latest.weights.variables) == list(latest.unaveraged) == ["params"]


def write_random_weights(network, name="model.safetensors"):
    model = quick_config().model
    variables = random_variables(variable_shapes(network, model))
    weights = signed(network, Weights(model, variables, "Own()"))
    Path(name).write_bytes(encode_weights(weights))
    return weights


def test_a_network_is_traced_anew_when_a_global_that_it_reads_has_changed():
    settings = {"dilation": 1}

    class Own(nn.Module):
        @nn.compact
        def __call__(self, x):
            return Conv(1, **settings)(x)[..., 0]

    network = Own()
    write_random_weights(network)
    mirrored = sod_jax.load("model.safetensors", network=network, flip=True)
    settings["dilation"] = 4
    with pytest.raises(SodError, match="has changed since it was loaded"):
        mirrored.predict(np.zeros((9, 9, 3), np.uint8))
    with pytest.raises(SodError, match="computes something else"):
        sod_jax.load("model.safetensors", network=network)


def test_a_teacher_with_its_own_network_is_not_made_the_student():
    write_random_weights(Unusual())
    output = sod(*quick_arguments("data=scenes:9", "teacher=model.safetensors"), code=1)
    assert "save its maps" in output


def test_stock_networks_share_a_compilation():
    model = quick_config().model
    first, second = (Logits(sod_jax.build_network(model), model, np.float32) for _ in range(2))
    assert first == second


class Gated(ConvBN):
    @nn.compact
    def __call__(self, x):
        return super().__call__(x) * self.param("gate", nn.initializers.ones, (self.features,))


class Unusual(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = Gated(4)(nn.WeightNorm(nn.Conv(4, (3, 3)))(x))  # which has slashes in a name
        self.sow("losses", "level", x.mean())
        return Conv(1, name="filters")(x)[..., 0]


def test_unusual_layers_predict_and_export_as_they_compute():
    weights, photo = write_random_weights(Unusual()), np.asarray(draw_scene(0)[0].resize((32, 32)))
    images = np.float32((photo[None] - weights.model.mean) / weights.model.std)
    [expected] = jax.nn.sigmoid(Unusual().apply(weights.variables, images))
    sod_jax.export("model.safetensors", "int8.safetensors", int8=True, network=Unusual())
    for file, tolerance in (("model.safetensors", 1e-5), ("int8.safetensors", 0.05)):
        found = sod_jax.load(file, network=Unusual()).predict(photo)
        np.testing.assert_allclose(found, expected, atol=tolerance)


def test_an_export_that_its_variant_could_not_load_is_refused():
    class Own(nn.Module):
        size: int

        @nn.compact
        def __call__(self, x):
            return Conv(1, dilation=self.size // 16)(x)[..., 0]

    write_random_weights(Own(32))
    with pytest.raises(SodError, match="another network at size 64"):
        sod_jax.export(
            "model.safetensors", "64.safetensors", size=64, network=lambda x: Own(x.size)
        )
    sod_jax.export("model.safetensors", "64.safetensors", size=64, network=Own(32))


def test_a_network_that_cannot_predict_fails_before_its_first_step(monkeypatch):
    monkeypatch.setattr("sod_jax.training.run.run_steps", None)
    drops_always = (
        "        x = nn.leaky",
        "        x = nn.Dropout(0.5, (), False)(x)\n        x = nn.leaky",
    )
    with pytest.raises(flax.errors.InvalidRngError):
        sod_jax.train(quick_config("data=scenes:9"), variant=write_variant(replace=drops_always))


@pytest.mark.slow
def test_unusual_layers_and_optimisers_train_and_resume():
    def train():
        optimizer = optax.MultiSteps(optax.adam(1e-3, mu_dtype=jnp.bfloat16), 2)
        config = quick_config("steps=4", "checkpoint_every=2", "data=scenes:20")
        return sod_jax.train(config, network=Unusual(), optimizer=optimizer, out="run")

    shutil.copytree(train(), "whole")
    shutil.rmtree("run/checkpoints/4")
    assert_same_weights(train(), "whole")


@pytest.mark.slow
def test_five_heads_on_a_plain_flax_backbone():
    class Plain(nn.Module):
        @nn.compact
        def __call__(self, x):
            return [x := nn.Conv(4, (3, 3), 2)(x) for _ in range(5)]

    def loss(logits, masks):
        heads.append(len(logits))
        return losses.bce(logits, masks)

    heads = []
    network = GCPANet(Plain(), 2, ConcatAggregation, None, None, None)
    run = sod_jax.train(quick_config("steps=2", "data=scenes:9"), network=network, loss=loss)
    assert set(heads) == {5}
    assert len(sod_jax.look_inside(sod_jax.load(run, network=network), np.zeros((9, 9))).heads) == 5


def write_edges(folder):
    for path in folder.glob("masks/*"):
        edges = cv2.morphologyEx(pixels(path), cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
        save(edges > 0, folder / "edges" / f"{path.stem}_edge.png")
    return folder


def test_targets_move_with_the_mask_and_reach_the_objective():
    folder = write_dataset("set", 8)
    for path in folder.glob("masks/*"):
        save(255 - pixels(path), folder / "ground" / path.name)

    def objective(logits, batch):
        return logits.mean(), {"gap": jnp.abs(batch.masks + batch.targets["ground"] - 1).max()}

    with pytest.raises(SodError, match="--set targets=ground"):
        train_small(data=folder, objective=objective)
    run = train_small("targets=ground", "rotation=20", data=folder, objective=objective)
    assert max(row.get("gap", -1) for row in read_log(run)) == pytest.approx(0, abs=0.005)
    (folder / "ground/3.png").unlink()
    with pytest.raises(SodError, match=r"lack a file in ground: masks/3\.png"):
        train_small("targets=ground", data=folder, objective=objective)


@pytest.mark.parametrize(
    ("dtype", "usual", "peaks", "white"),
    [
        (np.uint16, 900, (1000, 4000, 4200), 65535),
        (np.float32, 0.7, (0.9, 3.5, 9.3), 9.3),  # metres in a room
        (np.float32, 6.0, (12.5, 31.5, 80.5), 255),  # and in a street
        (np.float32, 0.004, (0.004, 0.5, 1.0), 1),
    ],
)
def test_a_deep_target_has_one_scale_in_all_its_files(dtype, usual, peaks, white):
    folder = write_dataset("set", 3)
    for path, peak in zip(sorted(folder.glob("masks/*")), peaks, strict=True):
        depth = np.full(pixels(path).shape, usual, dtype)
        depth[0, 0] = peak
        save(depth, folder / "depth" / f"{path.stem}.tif")
    config = quick_config("data=set", "targets=depth", "validation.fraction=0")
    examples = prepare_data(config, open_sources(config), 32, None).examples
    assert [x.read(0)[16, 16, 4] for x in examples] == [round(255 * usual / white)] * 3


def test_a_deep_target_leaves_those_of_8_bits_beside_it_alone():
    folder = write_dataset("set", 3)
    whites = (np.uint8(1), np.uint8(255), np.uint16(65535))
    for path, white in zip(sorted(folder.glob("masks/*")), whites, strict=True):
        save((pixels(path) > 128) * white, folder / "edges" / path.name)
    config = quick_config("data=set", "targets=edges", "validation.fraction=0")
    examples = prepare_data(config, open_sources(config), 32, None).examples
    assert [x.read(0)[..., 4].max() for x in examples] == [255] * 3


def test_ones_own_optimiser_and_augmentation_are_used_and_remembered():
    def run(rate=1.0, level=0.0):
        return train_small(
            "steps=2",
            "checkpoint_every=1",
            "log_every=1",
            optimizer=lambda schedule: optax.sgd(lambda step: rate * schedule(step)),
            augment=lambda _, example: example.at[..., 3].set(level),
            objective=lambda logits, batch: (logits.mean(), {"area": batch.masks.mean()}),
        )

    first, second = (
        load_weights(run() / f"checkpoints/{x}").variables["params"]["head"]["bias"] for x in (1, 2)
    )
    assert first - second == pytest.approx(0.01 / 2)
    assert read_log(Path("run"))[0]["area"] == 0
    assert read_log(Path("run"))[1]["learning_rate"] == pytest.approx(0.01 / 2)
    for change, message in (
        ({"rate": 2.0}, "optimiser code was"),
        ({"level": 9.0}, "augmentation code was"),
    ):
        with pytest.raises(SodError, match=message):
            run(**change)


@pytest.mark.parametrize(
    ("optimizer", "follows"),
    [
        (None, True),
        (optax.adam, True),
        (optax.inject_hyperparams(optax.adam), True),
        (optax.adam(0.1), False),
        (lambda _: optax.adam(0.1), False),
        (lambda schedule: optax.adam(schedule(100)), False),
    ],
)
def test_the_configs_rate_is_logged_only_for_an_optimiser_that_follows_it(optimizer, follows):
    assert follows_schedule(Variant(optimizer=optimizer), {"bias": jnp.ones(2)}) == follows


def test_init_keeps_the_tensors_that_fit_and_lists_the_rest():
    start = train_small(out="start")
    wider = write_variant("wider.py", replace=("Conv(8, dilation=2", "Conv(6, dilation=2"))
    still = ("steps=1", "data=scenes:20", "optimizer.rate=1e-9", "optimizer.backbone_rate=0")
    output = sod(*quick_arguments(*still), "--init", start, "--variant", wider, "--out=run")
    assert "2 layer(s) start afresh: head, mix" in output
    before, after = (load_weights(x).variables["params"] for x in (start, "run"))
    jax.tree.map(np.testing.assert_array_equal, before["backbone"], after["backbone"])
    assert np.abs(after["head"]["bias"]) < 1e-6 < np.abs(before["head"]["bias"])
    assert "add --variant small.py" in sod(*quick_arguments(), "--init", start, "--out=x", code=1)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def netwrok(model): ...", "defines none of"),
        ("import absent", "line 1: ModuleNotFoundError"),
        ("def loss(:", "SyntaxError"),
        ("network = lambda model: None", "must be a Flax module"),
        ("from flax.linen import PReLU as network", "as PReLU() is"),
        ("loss = objective = sum", "not both"),
        ("loss = lambda logits, masks: logits", "returns a scalar"),
        ("objective = lambda output, batch: output.sum()", "a dict of scalars"),
        ("augment = lambda key, example: example[..., :3]", "augment must return"),
        ("loss = optimiser = sum", "name it `optimizer`"),
        ("import random\naugment = lambda key, x: x * random.random()", "would never change"),
        ("import jax, random\naugment = jax.jit(lambda _, x: x * random.random())", "never change"),
        ("import numpy\naugment = lambda key, x: x * numpy.random.rand()", "would never change"),
        (
            "import numpy\nown = numpy.random.default_rng(0)\n"
            "augment = lambda key, x: x[::-1] if own.random() < 0.5 else x",
            "would never change",
        ),
        ("objective = lambda output, batch: (output.sum(), {'step': 1})", "named `step`"),
        ("import optax\noptimizer = optax.noisy_sgd(0.1, key=0)", "keeps a random key"),
    ],
)
def test_mistakes_in_a_variant_are_one_line(code, message):
    Path("bad.py").write_text(code)
    assert (
        message
        in sod(*quick_arguments("data=scenes:9"), "--variant=bad.py", code=1).splitlines()[-1]
    )


@pytest.mark.slow
def test_the_edge_example_from_the_command_line(trained_run):
    example, data = EXAMPLES / "edges.py", write_edges(write_dataset("set", 48))
    assert len(example.read_text().splitlines()) < 50
    command = (*quick_arguments("targets=edges"), "--data", data, "--variant", example)
    sod(*command, "--out=whole")
    shutil.rmtree(shutil.copytree("whole", "run") + "/checkpoints/120")
    assert "resuming from step 90" in sod(*command, "--out=run")
    assert_same_weights("run", "whole")
    edge_losses = [row["edge"] for row in read_log(Path("run")) if "edge" in row]
    assert edge_losses[-1] < edge_losses[0] / 2

    models = ("--model", trained_run, "--model=run", "--model", train_small(out="small"))
    sod(
        "evaluate",
        *models,
        "--data=scenes:30",
        "--variant=small.py",
        "--variant",
        example,
        "--json=r.json",
    )
    assert [x["s_measure"] > 0.7 for x in json.loads(Path("r.json").read_text())["results"]] == [
        True,
        True,
        False,
    ]
    sod("export", "run", "edges.safetensors", "--variant", example)
    model = sod_jax.load("edges.safetensors", variant=example)
    assert sod_jax.look_inside(model, EXAMPLES / "cat.jpg").outputs["edges"].shape == (1, 32, 32)
    pytest.importorskip("jax2onnx")
    sod("export", "run", "edges.onnx", "--variant", example)
