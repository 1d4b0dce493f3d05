import os

import pytest

import sod_jax
from sod_jax import runtime
from tests.helpers import ROOT, finish, start_python


def test_importing_the_api_changes_nothing_and_prints_nothing():
    code = """
import logging, os, jax
from PIL import Image
def snapshot():
    cache = jax.config.jax_compilation_cache_dir
    return dict(os.environ), cache, Image.MAX_IMAGE_PIXELS, list(logging.root.handlers)
before = snapshot()
import sod_jax
for name in dir(sod_jax):
    getattr(sod_jax, name)
assert snapshot() == before
"""
    assert finish(start_python("-c", code)) == ""


@pytest.mark.parametrize("script", ["train.py", "evaluate.py"])
def test_help_imports_nothing_heavy(script):
    output = finish(start_python("-X", "importtime", ROOT / script, "--help"))
    assert "--data" in output
    assert not {"jax", "numpy", "pydantic"} & set(output.split())


def test_an_idle_nvidia_card_is_mentioned_once(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(runtime, "NVIDIA_DEVICE", tmp_path)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [])
    sod_jax.configure()
    sod_jax.configure()
    assert caplog.text.count("jax[cuda13]") == 1
    assert "XLA_FLAGS" not in os.environ


@pytest.mark.parametrize(
    ("variables", "code"),
    [
        ({"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "7"}, ""),
        ({}, "jax.config.update(name, 7); "),
    ],
)
def test_configure_keeps_a_users_minimum_compile_time(variables, code):
    script = (
        f"import jax, sod_jax; name = 'jax_persistent_cache_min_compile_time_secs'; {code}"
        "sod_jax.configure(); print(float(jax.config.values[name]))"
    )
    assert finish(start_python("-c", script, **variables)) == "7.0\n"


def test_child_processes_keep_the_users_python_path(monkeypatch, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/dependency.py").write_text("print('found')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"))
    assert finish(start_python("-c", "import dependency, sod_jax")) == "found\n"
