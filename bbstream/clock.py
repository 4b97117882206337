"""Clocks, and times as text. In bbstream a time is a whole number of microseconds since 1970."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

POLARS_TIMESTAMP = "%Y-%m-%dT%H:%M:%S%.fZ"  # the format that `timestamp` writes, for Polars
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


def wall_clock() -> int:
    return time.time_ns() // 1000


class Clock(NamedTuple):
    """The clocks that a pipeline reads. They are passed in so that a test can set the time."""

    now: Callable[[], int]  # The wall clock, in microseconds.
    monotonic: Callable[[], float]  # Seconds on a clock that never goes back, for timeouts.


SYSTEM_CLOCK = Clock(wall_clock, time.monotonic)


def microseconds(moment: datetime) -> int:
    """Converts a datetime to microseconds. One with no time zone is taken as UTC."""
    zoned = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (zoned - _EPOCH) // _MICROSECOND


def as_datetime(time: int) -> datetime:
    return _EPOCH + time * _MICROSECOND


def timestamp(time: int) -> str:
    """Writes a time as a report writes the end of its window: 2026-01-31T09:20:00Z."""
    text = as_datetime(time).isoformat(timespec="milliseconds")
    return text.removesuffix("+00:00").removesuffix(".000") + "Z"


def format_time(time: int) -> str:
    """Writes a time for a person, in UTC, with its seconds only if it has any: 2026-01-31 09:20."""
    text = timestamp(time).replace("T", " ").removesuffix("Z")
    return text if time % 60_000_000 else text.removesuffix(":00")


def wait_until(moment: float, clock: Clock, timeout: float) -> bool:
    """Sleep until a moment on the monotonic clock. Return False if the timeout comes first."""
    if (left := moment - clock.monotonic()) > 0:
        time.sleep(min(left, timeout))
    return left <= timeout
