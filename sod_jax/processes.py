"""Ordered work on other processes, for short tasks that would make threads queue for Python."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import chdir, suppress
from functools import partial
from importlib import import_module
from itertools import chain
from multiprocessing import current_process
from pathlib import Path
from typing import Any

from sod_jax.errors import SodError
from sod_jax.heap import keep_freed_memory
from sod_jax.parallel import WORKERS, batched, map_on

_FILES_FOR_PROCESSES = 2000  # fewer are read before those would repay their start
_CHUNKS_AHEAD = 8  # for each worker
_IDLE_SECONDS = 10


def process_map[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item], chunk: int
) -> Iterator[Output]:
    """`map`, with `chunk` items to a message. Everything is pickled, so it should be small."""
    pool, run = _pool(), partial(_run, Path.cwd(), function)
    try:
        chunks = map_on(pool, run, batched(items, chunk), _CHUNKS_AHEAD * WORKERS)
        yield from chain.from_iterable(chunks)
    except BrokenExecutor as error:
        raise SodError("a worker process was killed, perhaps for want of memory") from error
    except BaseException:
        pool.shutdown(kill_workers=True)  # or the exit would wait for all that they were sent
        raise


def repay_processes(files: int) -> bool:
    """Whether to read so many files in workers. A daemonic process may have none."""
    return files >= _FILES_FOR_PROCESSES and WORKERS > 1 and not current_process().daemon


def start_workers(module: str) -> None:
    """Have the workers start and import `module`, while this process gets ready."""
    for _ in range(WORKERS):
        _pool().submit(_import, module)


def _pool() -> Any:
    from loky import get_reusable_executor

    return get_reusable_executor(
        WORKERS,
        timeout=_IDLE_SECONDS,
        initializer=_serve,
        initargs=(os.getpid(),),
        env={"OPENBLAS_NUM_THREADS": "1"},
    )


def _import(module: str) -> None:
    import_module(module)  # a module cannot be sent back


def _run[Item, Output](
    folder: Path, function: Callable[[Item], Output], items: list[Item]
) -> list[Output]:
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
