"""What the two kinds of counting, totals and windows, have in common."""

from typing import Any, NamedTuple

Key = tuple[str | None, ...]
# An entry of saved state. Its name starts with its kind, and a value of None deletes it.
Entry = tuple[tuple[Any, ...], Any]


class Moment(NamedTuple):
    """A key's counts at the moment that a report is due."""

    key: Key
    events: int
    successes: float
    failures: float
    is_fresh: bool  # false for a re-report with no new events
    window: int | None = None


# Moments that are reported together: the arms of one comparison, or a key alone.
Group = list[Moment]
