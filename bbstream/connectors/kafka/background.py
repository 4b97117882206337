"""Many of kafka-python's calls have no timeout, so they run on threads that we can abandon."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from kafka.errors import KafkaError, KafkaTimeoutError

from bbstream.connectors.kafka.faults import raise_if_permanent
from bbstream.connectors.protocols import Stopped

T = TypeVar("T")

# How long a call may take before it counts as slow, and may go on once a stop is requested.
GRACE_SECONDS = 3.0


def call(
    action: Callable[[], T],
    timeout: float,
    stopping: Callable[[], bool] = lambda: False,
    grace: float = GRACE_SECONDS,
    on_slow: Callable[[], None] | None = None,
) -> T:
    """Raises `KafkaTimeoutError` or `Stopped` if it gives up on `action`, which may run on."""
    outcome: Future[T] = Future()
    worker = threading.Thread(target=_run_into, args=(outcome, action), daemon=True)
    worker.start()
    started = last_wanted = time.monotonic()
    while worker.is_alive():
        now = time.monotonic()
        if not stopping():
            last_wanted = now
        if now - last_wanted > grace:
            raise Stopped
        if now - started > timeout:
            raise KafkaTimeoutError(f"no answer in {timeout:.0f} s")
        if on_slow and now - started > grace:
            on_slow()
            on_slow = None
        worker.join(0.1)
    return outcome.result()


def _run_into(outcome: Future[T], action: Callable[[], T]) -> None:
    try:
        outcome.set_result(action())
    except Exception as error:
        outcome.set_exception(error)


class PeriodicTask:
    """Runs `action` again and again, through outages, until it fails for good or is closed."""

    def __init__(self, action: Callable[[], None], doing: str, seconds: float = 1) -> None:
        self._seconds = seconds
        self._action = action
        self._doing = doing
        self._failure: Exception | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._repeat, daemon=True).start()

    def raise_if_failed(self) -> None:
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closed.set()

    def _repeat(self) -> None:
        try:
            while not self._closed.wait(self._seconds):
                try:
                    self._action()
                except KafkaError as error:
                    raise_if_permanent(error, self._doing)
        except Exception as error:
            self._failure = error
