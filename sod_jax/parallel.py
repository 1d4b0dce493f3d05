"""Ordered parallel work in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Output = TypeVar("Output")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
WORKERS = min(_CORES or 1, 16)


def parallel_map(
    function: Callable[[Item], Output],
    items: Iterable[Item],
    *,
    workers: int = WORKERS,
    ahead: int = 2,
) -> Iterator[Output]:
    """`map` on threads, at most `ahead` items a worker ahead of its reader."""
    pending: deque[Future[Output]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= ahead * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of `size` items; the last may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def progress(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    """Show a bar on a terminal, for work that takes over a second."""
    return tqdm(items, label, total, leave=False, unit=" images", disable=None, delay=1)
