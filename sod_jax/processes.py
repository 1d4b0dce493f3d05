"""Ordered work on other processes, for short tasks that would make threads queue for Python."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import chdir, suppress
from itertools import chain
from pathlib import Path

from sod_jax.errors import SodError
from sod_jax.heap import keep_freed_memory
from sod_jax.parallel import WORKERS, Item, Output, batched

_CHUNKS_IN_A_ROUND = 256  # joblib never waits for its reader, so this bounds the memory
_IDLE_SECONDS = 10


def process_map(
    function: Callable[[Item], Output], items: Iterable[Item], chunk: int
) -> Iterator[Output]:
    """`map`, with `chunk` items to a message. Everything is pickled, so it should be small."""
    from joblib import Parallel, delayed

    options = {
        "initializer": _serve,
        "initargs": (os.getpid(),),
        "idle_worker_timeout": _IDLE_SECONDS,
    }
    try:
        for chunks in batched(batched(items, chunk), _CHUNKS_IN_A_ROUND):
            pool = Parallel(WORKERS, "loky", "generator", batch_size=1, **options)
            yield from chain.from_iterable(
                pool(delayed(_run)(Path.cwd(), function, x) for x in chunks)
            )
    except BrokenExecutor as error:
        raise SodError("a worker process was killed, perhaps for want of memory") from error


def _run(folder: Path, function: Callable[[Item], Output], items: list[Item]) -> list[Output]:
    with chdir(folder):  # a worker is reused, and its parent may have moved since
        return list(map(function, items))


def _serve(parent: int) -> None:
    """Leave messages and Ctrl-C to the parent, and end with it."""
    from psutil import STATUS_ZOMBIE, NoSuchProcess, Process

    def end_with_parent() -> None:
        # Whoever killed it may wait for our output to close before collecting its status.
        with suppress(NoSuchProcess):
            while Process(parent).status() != STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.filterwarnings("ignore", module="PIL")
    threading.Thread(target=end_with_parent, daemon=True).start()
