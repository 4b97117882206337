"""Counts what became of every record, and logs the bad ones without flooding the log."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import add, attrgetter, sub
from typing import Self

from bbstream.clock import SYSTEM_CLOCK, Clock
from bbstream.errors import BbstreamError
from bbstream.events.model import NONE_ACCEPTED, Events, RejectedRecord
from bbstream.stored import from_stored

logger = logging.getLogger(__name__)
SHOWN_AT_ONCE = 10
_SECONDS_PER_LINE = 10
_FATES = "accepted filtered rejected tombstones"  # the names of the counts, as stored and shown
_counts = attrgetter("accepted", "filtered", "rejected", "tombstones", "partly_rejected")


@dataclass(frozen=True)
class RecordCounts:
    accepted: int = 0
    filtered: int = 0
    rejected: int = 0
    tombstones: int = 0
    partly_rejected: int = 0  # accepted records that some named outcome rejected. Not saved

    @classmethod
    def of(cls, events: Events) -> Self:
        accepted, filtered, rejected, partly = events.fates()
        sizes = accepted, filtered, rejected, events.tombstones, partly
        return cls(*(-size if events.is_retraction else size for size in sizes))

    @classmethod
    def read(cls, saved: Mapping[str, int]) -> Self:
        return from_stored(cls, _FATES, saved)

    def by_name(self) -> dict[str, int]:
        return dict(zip(_FATES.split(), _counts(self), strict=False))

    @property
    def events(self) -> int:
        return self.accepted + self.filtered

    def __add__(self, other: "RecordCounts") -> "RecordCounts":
        return RecordCounts(*map(add, _counts(self), _counts(other)))

    def __sub__(self, other: "RecordCounts") -> "RecordCounts":
        return RecordCounts(*map(sub, _counts(self), _counts(other)))

    def __str__(self) -> str:
        parts = ", ".join(f"{count} {name}" for name, count in self.by_name().items())
        total = sum(self.by_name().values())
        if self.partly_rejected:
            verb = "was" if self.partly_rejected == 1 else "were"
            parts += f". Of the accepted, {self.partly_rejected} {verb} rejected for some outcome"
        return f"{total} record{'' if total == 1 else 's'}: {parts}"

    def check(self) -> None:
        if self.rejected and not self.accepted:
            raise BbstreamError(f"{NONE_ACCEPTED}: see why above.")


class TokenBucket:
    """Lets a few log lines through at once, and then one every ten seconds."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lines = float(SHOWN_AT_ONCE)
        self._refilled = clock.monotonic()

    def take(self, wanted: int) -> int:
        now = self._clock.monotonic()
        self._lines = min(SHOWN_AT_ONCE, self._lines + (now - self._refilled) / _SECONDS_PER_LINE)
        self._refilled = now
        granted = min(wanted, int(self._lines))
        self._lines -= granted
        return granted


class RejectLog:
    def __init__(self, clock: Clock = SYSTEM_CLOCK, *, strict: bool = False) -> None:
        self._strict = strict
        self._bucket = TokenBucket(clock)
        self._has_held_back = False

    def note(self, count: int, first: Callable[[int], list[RejectedRecord]]) -> None:
        """Log some of `count` rejects. `first(n)` looks up the first n, which takes time."""
        if count and self._strict:
            raise BbstreamError(f"{_describe(first(1)[0])} (fatal under --strict)")
        shown = self._bucket.take(count)
        for reject in first(shown) if shown else ():
            logger.warning("%s (skipped)", _describe(reject))
        if shown < count and not self._has_held_back:
            self._has_held_back = True
            logger.warning(
                "Only some bad events are logged from here on. `run --rejects` keeps them all."
            )


def _describe(reject: RejectedRecord) -> str:
    origin, reason = reject
    return f"{origin.source}, {origin.position}: {reason}".replace("\n", "\\n")
