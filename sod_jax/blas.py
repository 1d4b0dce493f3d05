"""Keeping BLAS to one thread for a while. Its idle threads spin, and take the cores from XLA's."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock, _limit, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The process's own setting comes back when the last thread leaves."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401, since JAX calls its BLAS, and only a loaded one is found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
