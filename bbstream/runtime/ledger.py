"""Accounts for every record, and tells of bad ones without flooding the log."""

import logging
import time
from dataclasses import astuple, dataclass
from typing import Self

from bbstream.errors import BbstreamError
from bbstream.events.model import Events

logger = logging.getLogger(__name__)
_SHOWN_AT_ONCE = 10
_SECONDS_PER_LINE = 10


@dataclass(frozen=True)
class Ledger:
    accepted: int = 0
    filtered: int = 0
    rejected: int = 0
    tombstones: int = 0

    @classmethod
    def of(cls, events: Events) -> Self:
        return cls(
            len(events.accepted), len(events.filtered), len(events.rejected), events.tombstones
        )

    def __add__(self, other: "Ledger") -> "Ledger":
        return Ledger(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __sub__(self, other: "Ledger") -> "Ledger":
        return self + Ledger(*(-count for count in astuple(other)))

    def __str__(self) -> str:
        parts = ", ".join(f"{count} {name}" for name, count in vars(self).items())
        total = sum(astuple(self))
        return f"{total} record{'' if total == 1 else 's'}: {parts}"

    def check(self) -> None:
        if self.rejected and not self.accepted:
            raise BbstreamError("No event was accepted, and some were rejected: see why above.")


class Allowance:
    """Lets a few lines through at once, and then one every ten seconds."""

    def __init__(self) -> None:
        self._lines = float(_SHOWN_AT_ONCE)
        self._refilled = time.monotonic()

    def take(self, wanted: int) -> int:
        now = time.monotonic()
        self._lines = min(_SHOWN_AT_ONCE, self._lines + (now - self._refilled) / _SECONDS_PER_LINE)
        self._refilled = now
        granted = min(wanted, int(self._lines))
        self._lines -= granted
        return granted


class RejectLog:
    def __init__(self, *, strict: bool = False) -> None:
        self._strict = strict
        self._allowance = Allowance()
        self._has_held_back = False

    def note(self, events: Events) -> None:
        count = events.rejected.height
        if count and self._strict:
            raise BbstreamError(f"{_describe(events, 1)[0]} (fatal under --strict)")
        shown = self._allowance.take(count)
        for line in _describe(events, shown) if shown else ():
            logger.warning("%s (skipped)", line)
        if shown < count and not self._has_held_back:
            self._has_held_back = True
            logger.warning(
                "Only some bad events are logged from here on. --rejects keeps them all."
            )


def _describe(events: Events, count: int) -> list[str]:
    first = events.rejected.head(count)
    origins = events.origins(first["row"].to_list())
    return [
        f"{origin.source}, {origin.position}: {reason}".replace("\n", "\\n")
        for origin, reason in zip(origins, first["reason"], strict=True)
    ]
