from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sod_jax import SodError, load_config
from sod_jax.config import SHIPPED, dump_config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_editors_save_them(encoding):
    text = "extends: fast\r\ndata: données\r\noptimizer:\r\n  rate: 1e-3 # peak\r\n"
    Path("mine.yaml").write_bytes(text.encode(encoding))
    config = load_config("mine.yaml")
    assert (config.name, config.data, config.optimizer.rate) == ("mine", "données", 0.001)
    assert (config.optimizer.name, config.model.width, config.model.size) == ("adamw", 64, 320)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modle: {}", "unknown key modle"),
        ("model: {widht: 3}", r"unknown key model\.widht"),
        ("batch_size: -1", "batch_size cannot be -1"),
        ("batch_size: true", "batch_size cannot be True"),
        ("optimizer: {rate: .nan}", r"optimizer\.rate cannot be nan"),
        ("loss: dice", "loss cannot be 'dice'"),
        ("seed: 1\nseed: 2", "line 2.*duplicate"),
        ("model:\n\twidth: 3", "line 2"),
        ("epochs: 1\nsteps: 2", "both epochs and steps"),
        ("extends: bad.yaml", "extends itself"),
        ("name: ..", "name cannot be"),
        ("", "key: value"),
        ("foreground: #ff0000", "quote colours"),
        ("foreground: 1, #F00", "quote colours"),
        ("foreground:\n  - red\n  - #00ff00\n", "quote colours"),
        ("model: {backbone: vgg}", "choose from .*swin-tiny"),
        ("unlabelled: photos", "need a teacher"),
        ("model: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}", "by 255"),
        ("scales: []", "scales cannot be"),
    ],
)
def test_mistakes_are_named_on_one_line(text, message):
    Path("bad.yaml").write_text(text)
    with pytest.raises(SodError, match=message) as caught:
        load_config("bad.yaml")
    assert "\n" not in str(caught.value)


@given(st.floats(1e-12, 1e3), st.sampled_from(["{!r}", "{:.17e}", "{:.17E}"]))
def test_numbers_in_any_notation(value, notation):
    assert (
        load_config("smoke", [f"optimizer.rate={notation.format(value)}"]).optimizer.rate == value
    )


@pytest.mark.parametrize("text", ["1.10", "007", "2024_01", "1e3", "2027-01-09"])
def test_names_and_paths_keep_their_spelling(text):
    Path("a.yaml").write_text(f"name: {text}\ndata: [{text}, b]\nvalidation: {{data: {text}}}")
    overrides = [f"name={text}", f"data=[{text}, b]", f"validation.data={text}"]
    for config in (load_config("a.yaml"), load_config("smoke", overrides)):
        assert (config.name, config.data, config.validation.data) == (text, (text, "b"), text)


def test_dotted_keys_empty_sections_and_none():
    lines = "optimizer.rate: 1e-4", "optimizer: {ema: 0.9}", "model:", "teacher: none"
    Path("a.yaml").write_text("\n".join(("extends: fast", *lines)))
    expected = ["name=a", "optimizer.rate=1e-4", "optimizer.ema=0.9", "pretrained=null"]
    assert load_config("a.yaml", "pretrained=None") == load_config("fast", expected)


def test_overrides():
    with pytest.raises(SodError, match="KEY=VALUE"):
        load_config("paper", ["pretrained="])
    assert load_config("smoke", ["epochs=2"]).steps is None
    assert load_config("paper", "steps=1e3").steps == 1000
    for typed, read in (("#ff0000", "#ff0000"), ("[1, 2]", "1,2"), ("1,2", "1,2"), ("2", "2")):
        assert load_config("smoke", [f"foreground={typed}"]).foreground == read


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_state_their_command_and_survive_a_round_trip(path):
    assert f"python train.py --config {path.stem}" in path.read_text()
    Path("copy.yaml").write_text(dump_config(load_config(path.stem)))
    assert load_config("copy.yaml").model_dump() == load_config(path.stem).model_dump()


def test_quoted_colours_and_comments_are_read():
    Path("mine.yaml").write_text("foreground: '#ff0000'  # red\nseed: 1 #abc")
    assert load_config("mine.yaml").foreground == "#ff0000"
    assert load_config("smoke", ["foreground=red, #00ff00"]).foreground == "red, #00ff00"


def test_scales_are_factors_or_sides():
    for typed, sides in (
        ("0.75,1,1.25", [288, 384, 480]),
        ("[256, 1]", [256, 384]),
        ("0.01", [32]),
    ):
        assert load_config("smoke", [f"scales={typed}"]).training_sides(384) == sides
