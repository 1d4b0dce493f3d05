import os
import tempfile

import pytest
from hypothesis import settings

import sod_jax

# Set before JAX starts. Subprocesses inherit these, and so share one compilation cache.
_CACHE = tempfile.TemporaryDirectory(prefix="sod-tests-")
os.environ.setdefault("SOD_CACHE", _CACHE.name)
os.environ["TFDS_DATA_DIR"] = _CACHE.name + "/tfds"

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    # The other tests compare bit for bit, and start many processes that would share one card.
    if config.option.markexpr != "gpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    sod_jax.configure()


def pytest_ignore_collect(collection_path, config):
    """A card's machine need not have the libraries that the other tests compare with."""
    is_other = collection_path.match("test_*.py") and collection_path.name != "test_gpu.py"
    return True if is_other and config.option.markexpr == "gpu" else None


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """A finished run of the real loop. Tests that change it must copy it first."""
    from tests.helpers import quick_config

    return sod_jax.train(quick_config(), out=tmp_path_factory.mktemp("run"))
