"""Notices when the whole process has been frozen, as by SIGSTOP or a paused virtual machine.

Another copy may have taken its pipelines over meanwhile, which takes some seconds to find out.
Until then the thawed process's notifications are suspect: one could end a page that has reopened.
"""

import math
import os
import threading
import time
from collections.abc import Callable
from functools import cache

_BEAT_SECONDS = 1
_FROZEN_SECONDS = 5  # if `beat` is not called for this long, the process was frozen
_THAW_SECONDS = 8  # send nothing this long after a freeze, to learn if another copy took over


class FreezeWatch:
    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self._beat_at, self._thawed_at = monotonic(), -math.inf
        self._lock = threading.Lock()

    def beat(self) -> bool:
        """Note that the process is running, and return whether it was frozen a moment ago."""
        with self._lock:
            now = self._monotonic()
            if now - self._beat_at > _FROZEN_SECONDS:
                self._thawed_at = now
            self._beat_at = now
            return now - self._thawed_at < _THAW_SECONDS

    def keep_beating(self) -> None:
        while True:
            self.beat()
            time.sleep(_BEAT_SECONDS)


def start_watching() -> None:
    """Call this before reading any stored page, since an earlier freeze would go unnoticed."""
    _watch_of(os.getpid())


def has_just_thawed() -> bool:
    """Whether the process was frozen so recently that it should send nothing yet."""
    return _watch_of(os.getpid()).beat()


@cache
def _watch_of(_process: int) -> FreezeWatch:
    """A forked process has lost its parent's threads, so it gets a watch of its own."""
    watch = FreezeWatch()
    threading.Thread(target=watch.keep_beating, name="bbstream-freezes", daemon=True).start()
    return watch
