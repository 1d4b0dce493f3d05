import os
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import sod_jax
from sod_jax import programs, runtime
from sod_jax.blas import one_blas_thread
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


def test_a_stored_program_is_used_again_unless_it_is_damaged_or_its_code_changed(monkeypatch):
    monkeypatch.setenv("SOD_CACHE", "cache")
    traced = []

    @programs.storable
    def scale(factor, tree):
        traced.append(factor)
        return {"y": factor * tree["x"]}

    def run(factor=2, size=3):
        programs._program.cache_clear()  # as in a new process
        with programs.stored_programs():
            assert scale(factor, {"x": np.ones(size, np.float32)})["y"].tolist() == [factor] * size
        return len(traced)

    assert [run(), run(), run(factor=3), run(size=4), run()] == [1, 1, 2, 3, 3]
    for path in Path("cache/traced").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert [run(), run()] == [4, 4]
    monkeypatch.setattr(programs, "_describe_code", lambda: "edited")
    assert run() == 5


def test_hpca_gives_the_process_its_blas_threads_back():
    def threads():
        return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}

    import scipy.linalg  # noqa: F401

    with threadpool_limits(2, "blas"):
        before = threads()
        with one_blas_thread():
            sod_jax.load("hpca").predict(np.zeros((9, 9, 3), np.uint8))
            assert 1 in threads()
        assert threads() == before
