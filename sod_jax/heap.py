"""When glibc's allocator keeps freed memory, and when it gives that back."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h
_LARGEST_BLOCK = 1 << 27  # keeping larger ones, as a train step has, would fragment the heap
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Reuse large blocks, unless the user has tuned the allocator.

    XLA asks for its scratch space anew on each call, and fresh pages take a sixth of the time.
    Only the first arena holds such blocks, so all threads must share it.
    """
    if _GLIBC and not any(x.startswith(("MALLOC_", "GLIBC_TUNABLES")) for x in os.environ):
        _GLIBC.mallopt(_ARENA_MAX, 1)
        _GLIBC.mallopt(_MMAP_THRESHOLD, _LARGEST_BLOCK)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_BLOCK)


def release_freed_memory() -> None:
    """Return to the system what is kept, which after compiling can be a gigabyte."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
