"""What an aggregator hands over when a report is due."""

from typing import NamedTuple

Key = tuple[str | None, ...]


class KeyCounts(NamedTuple):
    """The counts behind one report."""

    key: Key
    events: int
    successes: float
    failures: float
    is_fresh: bool  # false if the key is reported again with no new events
    window: int | None = None
    row: int | None = None  # under `emit every N events`, that of the event that set it off
    is_tail: bool = False  # the window ends after the step of the key's newest event


# Counts that are reported together: the arms of one comparison, or a key alone.
Group = list[KeyCounts]
