"""Traced programs on disk. JAX's own cache saves compiling, but not the tracing before it."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, wraps
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from sod_jax.errors import SodError
from sod_jax.outputs.writing import write_bytes
from sod_jax.runtime import cache_folder

_folder: Path | None = None


@contextmanager
def stored_programs(wanted: bool = True) -> Iterator[None]:
    """Within this, `storable` functions are traced once for each state of the package's files.

    No other code is watched, so it suits only a command that runs none of the user's.
    """
    global _folder
    with suppress(OSError):  # `configure` has already said that there is no cache
        # A card's programs call libraries that an exported one may not name.
        _folder = cache_folder("traced") if wanted and jax.default_backend() == "cpu" else None
    try:
        yield
    finally:
        _folder = None


def storable(function: Callable[..., Any], **jit_options: Any) -> Callable[..., Any]:
    """`jax.jit` with a static first argument, whose `repr` must say all that it is."""
    jitted, lock = jax.jit(function, static_argnums=0, **jit_options), threading.Lock()

    @wraps(function)
    def call(static: Any, *arrays: Any) -> Any:
        # Threads would each compile it. A compiled one returns at once, and computes afterwards.
        with lock:
            if _folder is None:
                return jitted(static, *arrays)
            leaves, structure = jax.tree.flatten(arrays)
            shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
            return _program(_folder, function, static, structure, shapes)(*leaves)

    return call


def digest_program(function: Callable[..., Any], *shapes: Any) -> str:
    """A digest of what a function computes. Unlike its source, it covers its helpers."""
    traced = jax.jit(lambda *inputs: function(*inputs)).trace(*shapes)
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@lru_cache(maxsize=64)
def _program(folder: Path, function: Any, static: Any, structure: Any, shapes: Any) -> Any:
    described = repr((_describe_code(), function.__qualname__, static, structure, shapes))
    path = folder / hashlib.sha256(described.encode()).hexdigest()[:32]
    content = path.read_bytes() if path.exists() else b""
    if hashlib.sha256(content[32:]).digest() != content[:32]:
        flat = jax.jit(lambda *leaves: function(static, *jax.tree.unflatten(structure, leaves)))
        serialized = bytes(jax.export.export(flat)(*shapes).serialize())
        content = hashlib.sha256(serialized).digest() + serialized
        with suppress(SodError):  # a full cache must not stop a prediction
            write_bytes(path, content)
    return jax.jit(jax.export.deserialize(bytearray(content[32:])).call)


@cache
def _describe_code() -> Any:
    packages = [Path(__file__).parent.with_name(x) for x in ("gcpa_jax", "hpca_jax", "sod_jax")]
    files = sorted(path for package in packages for path in package.rglob("*.py"))
    sources = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    return sources, jax.__version__, version("flax"), sorted(jax.config.values.items())
