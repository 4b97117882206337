"""Configures native libraries' allocators for the command. Call it before they are imported."""

import ctypes
import os
import sys

# glibc's names for mallopt's settings
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def configure_allocators() -> None:
    # No matrix here is large enough for BLAS's threads, which cost start-up time too.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.platform != "linux" or not (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        return
    if _is_address_space_limited():
        # Each thread's own arena reserves 64 MB or more, which `ulimit -v` counts as used.
        os.environ.setdefault("_RJEM_MALLOC_CONF", "background_thread:false,narenas:1,retain:false")
        mallopt(_M_ARENA_MAX, 1)
    else:
        # Reuse each block's buffers. Faulting in fresh pages took a sixth of the time on files.
        os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:10000")  # Polars' allocator
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def _is_address_space_limited() -> bool:
    import resource  # Unix only

    limits = (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    return any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits)
