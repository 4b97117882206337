"""Time, which is everywhere a whole number of microseconds since the epoch."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple


def wall_clock() -> int:
    return time.time_ns() // 1000


class Clock(NamedTuple):
    now: Callable[[], int]  # the wall clock
    monotonic: Callable[[], float]  # in seconds, for timeouts


SYSTEM_CLOCK = Clock(wall_clock, time.monotonic)


def microseconds(moment: datetime) -> int:
    """No zone means UTC."""
    zoned = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (zoned - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
