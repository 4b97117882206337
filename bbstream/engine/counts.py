"""What an aggregator hands over when a report is due."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from bbstream.bayes.silence import Silence
from bbstream.bayes.usual import Usual

Key = tuple[str | None, ...]
Tally = tuple[int, int, int]  # events, successes, failures
NOTHING = (0, 0, 0)
FAR_FUTURE = 2**62  # later than any window or time, and its negative is earlier than any


class Effective(Protocol):
    """A key's counts, reweighted for `stratify` or `cluster`. The object is immutable."""

    @property
    def successes(self) -> float: ...

    @property
    def failures(self) -> float: ...

    @property
    def bunch(self) -> float:
        """The mean size of the cluster that a trial is in, or 1 without `cluster`."""

    @property
    def left_out(self) -> tuple[float, float]:
        """The successes and failures that count for nothing, as another arm lacks their stratum."""

    def plus(self, successes: float, failures: float) -> "Effective":
        """A copy with more trials, put in whichever stratum or cluster gives them most effect."""


class KeyCounts(NamedTuple):
    """The counts behind one report."""

    key: Key
    events: int
    successes: float
    failures: float
    is_fresh: bool  # false if the key is reported again with no new events
    window: int | None = None
    row: int | None = None  # under `emit every N events`, the row that triggered the report
    is_tail: bool = False  # true if the window ends after the step of the key's newest event
    spans: tuple[Tally, ...] = ()  # one for each of `Spec.spans`
    steps: NDArray[np.int64] | None = None  # for `change`: each step's number, successes, failures
    # Set if the key's newest step came late and first shows in this report. It is the number of the
    # window that ends with that step, which had already closed.
    missed: int | None = None
    # True if the window runs past the input's last step, so some of its events may be missing.
    is_partial: bool = False
    added: Tally = NOTHING  # the counts added to the spans since the last report, late ones too
    silence: Silence | None = None  # for `gone quiet`: the key's silence, if it is unusual
    usual: tuple[Usual | None, ...] = ()  # for each of `Spec.usual_spans`, the key's usual rate
    effective: Effective | None = None

    @property
    def evidence(self) -> tuple[float, float]:
        """The successes and failures that measures read: the effective ones, if there are any."""
        counts = self if self.effective is None else self.effective
        return counts.successes, counts.failures


class Forgotten(NamedTuple):
    """A dropped key. It is passed along in order with the reports, so that its alerts end."""

    key: Key
    window: int | None = None


# Counts that are reported together: the arms of one comparison, or a key alone.
Group = list[KeyCounts]


def plus(left: Tally, right: Tally) -> Tally:
    return left[0] + right[0], left[1] + right[1], left[2] + right[2]
