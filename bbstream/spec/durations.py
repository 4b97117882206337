"""Units and formats of durations: whole microseconds in a spec, and text in an event's field."""

SECOND = 1_000_000
UNITS = {"d": 86_400 * SECOND, "h": 3600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": 1000}

# The spellings of each unit in a field's text, largest first, with its length in nanoseconds.
FIELD_UNITS = {
    "d|days?": 86_400 * 10**9,
    "h|hrs?|hours?": 3600 * 10**9,
    "m|mins?|minutes?": 60 * 10**9,
    "s|secs?|seconds?": 10**9,
    "ms|msecs?|millis|milliseconds?": 10**6,
    "[u\u00b5\u03bc]s|microseconds?": 10**3,
    "ns|nanoseconds?": 1,
}
_AMOUNT = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
# Matches "1m30.5s" and "90 ms", with a group for the amount of each unit. It also matches "".
DURATION = f"^[-+]?{''.join(f'(?:{_AMOUNT} ?(?:{unit}) ?)?' for unit in FIELD_UNITS)}$"


def format_duration(microseconds: int) -> str:
    """Write a duration in the largest unit that divides it."""
    unit = next(unit for unit, length in UNITS.items() if microseconds % length == 0)
    return f"{microseconds // UNITS[unit]}{unit}" if microseconds else "0s"


def format_length(length: int) -> str:
    """Writes a length of time in its two largest units, such as `2d 3h`."""
    parts: list[str] = []
    for unit, size in UNITS.items():
        count, length = divmod(length, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0s"
