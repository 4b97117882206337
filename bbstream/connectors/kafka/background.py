"""Threads: calls that can be abandoned, and tasks that repeat."""

import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from kafka.errors import KafkaError, KafkaTimeoutError

from bbstream.connectors.kafka.faults import raise_if_permanent
from bbstream.connectors.protocols import Stopped

T = TypeVar("T")

# A Kafka call counts as slow after this long. It also gets this long to finish when we shut down.
GRACE_SECONDS = 3.0
_MOST_IDLE_THREADS = 32

_Job = tuple[Callable[[], Any], Future[Any]]
_idle_threads: list[SimpleQueue[_Job]] = []  # the queue that each idle thread waits on
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_idle_threads.clear)  # threads don't survive a fork


def call(
    action: Callable[[], T],
    timeout: float,
    stopping: Callable[[], bool] = lambda: False,
    grace: float = GRACE_SECONDS,
    on_slow: Callable[[], None] | None = None,
) -> T:
    """Run `action` on a thread, because many of kafka-python's calls have no timeout.

    Raises `KafkaTimeoutError` or `Stopped` on giving up, when the action may still be running.
    """
    outcome = _start(action)
    started = last_wanted = time.monotonic()
    while not _is_done(outcome, 0.1):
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
    return outcome.result()


def _start(action: Callable[[], T]) -> Future[T]:
    """Run `action` on a thread that won't keep the process from ending.

    Threads are used again, since starting one costs as much as a small request.
    """
    outcome: Future[T] = Future()
    try:
        inbox = _idle_threads.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    inbox.put((action, outcome))
    return outcome


def _serve(inbox: SimpleQueue[_Job]) -> None:
    while True:
        _run(*inbox.get())
        if len(_idle_threads) >= _MOST_IDLE_THREADS:
            return
        _idle_threads.append(inbox)


def _run(action: Callable[[], T], outcome: Future[T]) -> None:
    try:
        outcome.set_result(action())
    except Exception as error:
        outcome.set_exception(error)


def _is_done(outcome: Future[T], seconds: float) -> bool:
    with suppress(TimeoutError):
        outcome.exception(seconds)
    return outcome.done()


class PeriodicTask:
    """Repeats `action` on a thread, through outages, until it fails for good or is closed."""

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
            # Wake at multiples of the period, so all tasks wake together and interrupt work once.
            while not self._closed.wait(self._seconds - time.monotonic() % self._seconds):
                try:
                    self._action()
                except KafkaError as error:
                    raise_if_permanent(error, self._doing)
        except Exception as error:
            self._failure = error
