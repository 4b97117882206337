"""Time, which is everywhere a whole number of microseconds since the epoch."""

import time
from datetime import UTC, datetime, timedelta


def wall_clock() -> int:
    return time.time_ns() // 1000


def microseconds(moment: datetime) -> int:
    """No zone means UTC."""
    zoned = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (zoned - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
