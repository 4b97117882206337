"""Turns at the CPU, for the pipelines that share a process."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

# If the thread whose turn it is blocks, as on a dead Schema Registry, the next waits this long.
_LONGEST_TURN_SECONDS = 1.0


class Turns:
    """Lets one thread at a time do heavy work, so that each does it at full speed.

    Python runs one thread at a time anyway. Two busy threads swap at each call of Polars or NumPy,
    and the swap costs more than the call. With dozens, the threads that talk to Kafka get so
    little time that a healthy broker looks unreachable, and no window closes.

    Turns go in the order in which they were asked for, except that all who are waiting to do the
    same `stage` of work follow one another. That stage's code then stays in the CPU's cache.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queue: deque[tuple[threading.Lock, str]] = deque()  # the head has the turn
        self._began = 0.0

    @contextmanager
    def take(self, stage: str) -> Iterator[None]:
        mine = threading.Lock()
        with self._lock:
            self._queue.append((mine, stage))
            if len(self._queue) == 1:
                self._began = time.monotonic()
            else:
                mine.acquire()
        while not mine.acquire(timeout=_LONGEST_TURN_SECONDS / 2):
            with self._lock:
                if self._queue and time.monotonic() - self._began > _LONGEST_TURN_SECONDS:
                    self._pass_on()
        try:
            yield
        finally:
            with self._lock:
                if self._queue and self._queue[0][0] is mine:
                    self._pass_on()

    def _pass_on(self) -> None:
        _, last_stage = self._queue.popleft()
        self._began = time.monotonic()
        if not self._queue:
            return
        turn, stage = self._queue[0]
        if stage != last_stage:
            self._queue = deque(sorted(self._queue, key=lambda each: each[1] != stage))
        turn.release()
