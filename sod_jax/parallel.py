"""Ordered parallel work in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor

from tqdm import tqdm

from sod_jax.runtime import CORES

WORKERS = min(CORES, 16)


def parallel_map[Item, Output](
    function: Callable[[Item], Output],
    items: Iterable[Item],
    *,
    workers: int = WORKERS,
    ahead: int = 2,
    weigh: Callable[[Item], int] = lambda _: 0,
    limit: int = 0,
) -> Iterator[Output]:
    """`map` on threads, at most `ahead` items a worker ahead of its reader.

    The items under way together `weigh` at most `limit`, unless one alone does.
    """
    pool = ThreadPoolExecutor(workers)
    try:
        yield from map_on(pool, function, items, ahead * workers, weigh, limit)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_on[Item, Output](
    pool: Executor,
    function: Callable[[Item], Output],
    items: Iterable[Item],
    under_way: int,
    weigh: Callable[[Item], int] = lambda _: 0,
    limit: int = 0,
) -> Iterator[Output]:
    """`parallel_map` on any pool, with at most `under_way` items begun and not yet read."""
    pending: deque[tuple[Future[Output], int]] = deque()
    for item in items:
        weight = weigh(item)
        while weight and pending and weight + sum(x[1] for x in pending) > limit:
            yield pending.popleft()[0].result()
        pending.append((pool.submit(function, item), weight))
        if len(pending) >= under_way:
            yield pending.popleft()[0].result()
    while pending:
        yield pending.popleft()[0].result()


def batched[Item](
    items: Iterable[Item], size: int, *, weigh: Callable[[Item], int] = lambda _: 0, limit: int = 0
) -> Iterator[list[Item]]:
    """Lists of `size` items. One ends early once its items `weigh` over `limit`."""
    batch: list[Item] = []
    weight = 0
    for item in items:
        batch.append(item)
        weight += weigh(item)
        if len(batch) == size or weight > limit:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch


def progress[Item](
    items: Iterable[Item], total: int, label: str, unit: str = "images"
) -> Iterable[Item]:
    """Show a bar on a terminal, for work that takes over a second."""
    return tqdm(items, label, total, leave=False, unit=f" {unit}", disable=None, delay=1)
