"""The allocator's settings, each in a process of its own."""

import platform
import subprocess
import sys

import pytest

from benchmarks.timing import child_environment

CODE = """
import resource
from concurrent.futures import ThreadPoolExecutor
import psutil
from sod_jax import heap

def fresh_pages():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 80_000_000
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

heap.keep_freed_memory()
first, second = (ThreadPoolExecutor().submit(fresh_pages).result() for _ in range(2))
held = psutil.Process().memory_info().rss
heap.release_freed_memory()
print(second < first / 2, held - psutil.Process().memory_info().rss > 50e6)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
@pytest.mark.parametrize(("tuning", "is_kept"), [({}, True), ({"MALLOC_ARENA_MAX": "4"}, False)])
def test_a_threads_large_block_is_reused_unless_the_user_has_tuned_that(tuning, is_kept):
    inherited = {k: v for k, v in child_environment({}).items() if not k.startswith("MALLOC_")}
    printed = subprocess.check_output([sys.executable, "-c", CODE], env=inherited | tuning)
    assert printed.decode().split() == [str(is_kept)] * 2
