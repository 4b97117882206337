"""Keeps native libraries from reserving memory that they won't use. Call before importing them."""

import ctypes
import os
import sys

_M_ARENA_MAX = -8


def economise() -> None:
    # No matrix here is large enough for BLAS's threads, which cost start-up time too.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.platform == "linux" and _is_address_space_limited():
        # Each thread's own arena reserves 64 MB or more, which `ulimit -v` counts as used.
        os.environ.setdefault("_RJEM_MALLOC_CONF", "background_thread:false,narenas:1,retain:false")
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # glibc's alone
            mallopt(_M_ARENA_MAX, 1)


def _is_address_space_limited() -> bool:
    import resource  # Unix only

    limits = (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    return any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits)
