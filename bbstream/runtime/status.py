"""What a pipeline shows of itself to metrics, to a terminal and to its pager."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bbstream.clock import SYSTEM_CLOCK, Clock
from bbstream.connectors.protocols import Progress
from bbstream.engine import UnitCounts
from bbstream.runtime.records import RecordCounts
from bbstream.text import printable

TROUBLE_SECONDS = 120  # the receivers are told of trouble that lasts this long
CATCH_UP_SECONDS = 300  # how long a newly started pipeline is given to read its backlog
LIMIT_SECONDS = 300  # `is_over_limit` stays true this long after a limit rejects an event
_STUCK_COMMIT_SECONDS = 5
_STUCK_LOOP_SECONDS = 30
_LONGEST_FAILURE = 500  # characters
_NOT_POLLED = Progress({})


class Stall(NamedTuple):
    partition: str
    seconds: float

    def __str__(self) -> str:
        return f"No window has closed for {self.seconds:.0f} s. {self.partition} holds time back"


class Trouble(NamedTuple):
    """A reason why a pipeline might miss an outage."""

    cause: str  # "failed", "unreachable", "stalled", "behind" or "rejecting"
    text: str
    seconds: float = 0  # how long the trouble has lasted, or 0 if that is unknown


@dataclass
class Status:
    """A pipeline's health and totals. Fields are replaced whole, so any thread may read them.

    Times are on the monotonic clock.
    """

    clock: Clock = SYSTEM_CLOCK
    is_ready: bool = False  # the state is restored, and the input is open
    ready_at: float = math.inf
    has_caught_up: bool = False  # whether the backlog has been cleared once since `ready_at`
    stepped_at: float = math.inf
    failure: str | None = None
    records: RecordCounts = field(default_factory=RecordCounts)  # read by this run
    earlier_records: RecordCounts | None = None  # read by earlier runs
    progress: Progress = _NOT_POLLED
    keys: int = 0
    firing: dict[str, int] = field(default_factory=dict)
    input_warnings: Sequence[str] = ()  # signs that the spec doesn't fit the input
    stall: Stall | None = None
    still_seconds: float = 0  # how long event time has stood still while events arrive
    behind: Trouble | None = None
    unread_seconds: float = 0  # how long the oldest unread record has waited
    rejecting: Trouble | None = None
    over_limit: str | None = None  # the message of the limit that last rejected an event
    over_limit_at: float = -math.inf
    over_limit_events: int = 0
    units: UnitCounts = field(default_factory=UnitCounts)
    pages_open: int = 0  # includes pages whose alerts have since gone `pending` or `no_data`
    pages_owed: int = 0
    pages_dropped: int = 0
    is_receiver_failing: bool = False  # also true if pages are late, or were just dropped
    commits: int = 0
    commit_seconds: float = 0.0
    commit_began: float = math.inf  # when the current commit began, or infinity if there is none
    unsaved_since: float = math.inf  # when the first commit since the last successful one began

    @property
    def is_working(self) -> bool:
        """Whether the pipeline is ready and can reach its input. A stuck commit counts as an
        outage, because `progress` is not updated during a commit."""
        is_stuck = self.clock.monotonic() - self.commit_began > _STUCK_COMMIT_SECONDS
        return self.is_ready and self.progress.reachable and not is_stuck

    @property
    def is_catching_up(self) -> bool:
        """Whether the pipeline is still reading the backlog that it found when it started."""
        return self.is_working and not self.has_caught_up and bool(self.progress.lag)

    @property
    def is_over_limit(self) -> bool:
        return self.clock.monotonic() - self.over_limit_at < LIMIT_SECONDS

    @property
    def trouble(self) -> Trouble | None:
        if failure := self.failure:
            return Trouble("failed", f"the pipeline has failed: {one_line(failure)}")
        if not self.is_working:
            why = self.progress.why or "the pipeline can't reach its input or its saved state"
            return Trouble("unreachable", one_line(why))
        if self.clock.monotonic() - self.unsaved_since > _STUCK_COMMIT_SECONDS:
            return Trouble("unreachable", "the pipeline's commits keep failing")
        if self.clock.monotonic() - self.stepped_at > _STUCK_LOOP_SECONDS:
            # Leave `seconds` at 0, or a frozen process would alert the moment that it resumed.
            return Trouble("stalled", "the pipeline has stopped reading")
        if stall := self.stall:
            text = f"{stall.partition} holds time back, so no window closes"
            return Trouble("stalled", text, stall.seconds)
        return self.behind or self.rejecting

    @property
    def is_healthy(self) -> bool:
        """Whether an outage in the input would page every receiver now."""
        is_behind = self.progress is _NOT_POLLED or self.is_catching_up
        return not (is_behind or self.trouble or self.is_over_limit or self.is_receiver_failing)


def one_line(failure: str) -> str:
    return printable(" ".join(failure.split())[:_LONGEST_FAILURE])
