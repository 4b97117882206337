"""The period of time that a backtest is about."""

from typing import NamedTuple, Self

from bbstream.clock import format_time
from bbstream.spec.model import Window

FOREVER = 2**62


class Period(NamedTuple):
    """From `start` up to `end`, in microseconds since the epoch."""

    start: int = -FOREVER
    end: int = FOREVER

    @classmethod
    def between(cls, since: int | None, until: int | None) -> Self:
        return cls(-FOREVER if since is None else since, FOREVER if until is None else until)

    @property
    def length(self) -> int:
        return max(0, self.end - self.start)

    def within(self, other: "Period") -> "Period":
        return Period(max(self.start, other.start), min(self.end, other.end))

    def in_steps(self, window: Window) -> "Period":
        """Moves both ends back to the start of their steps. Adjacent periods stay adjacent."""
        return Period(*(t if abs(t) == FOREVER else window.start(window.step_of(t)) for t in self))

    def __str__(self) -> str:
        return f"{format_time(self.start)} to {format_time(self.end)} UTC"
