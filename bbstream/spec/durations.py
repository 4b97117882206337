"""Durations are whole microseconds."""

SECOND = 1_000_000
UNITS = {"d": 86_400 * SECOND, "h": 3600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": 1000}


def format_duration(microseconds: int) -> str:
    """In the largest unit that divides it."""
    unit = next(unit for unit, length in UNITS.items() if microseconds % length == 0)
    return f"{microseconds // UNITS[unit]}{unit}" if microseconds else "0s"
