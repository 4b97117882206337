"""Configures the garbage collector and native libraries for the command. Call it before imports."""

import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # glibc's numbers for these settings
_LARGE_BLOCK = 24 * 2**20


def configure_allocators() -> None:
    # Imports and batches make many objects, which the collector would keep scanning in vain.
    gc.set_threshold(250_000)
    # No matrix here is large enough to gain from BLAS's threads, and they slow the start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.platform != "linux":
        return
    # _RJEM_MALLOC_CONF configures jemalloc, which Polars uses.
    if not _is_address_space_limited():
        # Keep freed memory for ten seconds, so each block of input reuses the previous block's.
        os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:10000")
        # Allocate and free a large block. glibc then keeps smaller freed ones for NumPy to reuse.
        bytes(_LARGE_BLOCK)
        return
    # Under `ulimit -v`, share one malloc arena, as each thread's own would use 64 MB of the limit.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "background_thread:false,narenas:1,retain:false")
    _mallopt(_M_ARENA_MAX, 1)


def keep_freed_memory() -> None:
    """For a command that soon ends, and makes arrays larger than `_LARGE_BLOCK` again and again.

    glibc would return each to the kernel, which then has to clear fresh pages for the next.
    """
    if sys.platform == "linux" and not _is_address_space_limited():
        _mallopt(_M_MMAP_MAX, 0)
        _mallopt(_M_TRIM_THRESHOLD, 2**30)


def _mallopt(setting: int, value: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(setting, value)


def _is_address_space_limited() -> bool:
    import resource  # Unix only

    limits = (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    return any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits)
