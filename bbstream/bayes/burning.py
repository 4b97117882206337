"""Whether an error budget is surely being spent too fast. docs/objectives.md has the method.

The pairs of spans and their burn rates are those of the standard multi-window alert. A *budget*
here is the share of events that may fail.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from bbstream.bayes.arrays import Bools, Floats, Ints
from bbstream.bayes.mixture import rate_tails
from bbstream.bayes.tail_bounds import MARGIN, least_tails

Counts = tuple[Floats, Floats]  # successes and failures

# The prior's mean is the budget, and it is worth this many failures. Sizing it in failures, not
# in events, makes the rules behave at 99.999% as they do at 99.9%, on 100 times the traffic.
_PRIOR_FAILURES = 0.01
_LEAST_PRIOR_EVENTS = 10  # with a weaker prior, a few failures would breach a loose objective
_FEW_ROWS = 16  # with this many rows or fewer, exact tails are as quick as trying bounds first


class Burn(NamedTuple):
    """A rule that holds if the error budget burns too fast over both a long and a short span."""

    factor: float  # the failure rate must be over this many times the budget
    certainty: float  # how sure that must be over the long span
    long: int  # `long` and `short` are indexes into the built-in condition's list of spans
    short: int

    def limit(self, budget: Floats) -> Floats:
        """The failure rate above which the rule holds, capped so that a total outage exceeds it."""
        return np.minimum(self.factor * budget, (1 + budget) / 2)

    def holds(self, counts: Callable[[int], Counts], budget: Floats) -> Bools:
        """`counts(i)` gives span i's counts. The long span is read only if the short looks bad."""
        holds, events = np.zeros(len(budget), bool), counts(self.short)
        if len(rows := np.flatnonzero(events[1])):
            short, limit = _Rate.of(events, budget, rows, 0), self.limit(budget[rows])
            near = np.flatnonzero(short.is_near(limit))
            if len(near):
                successes, failures = (each[rows[near]] for each in counts(self.long))
                near = near[
                    (failures > 1) & self.is_sure((successes, failures), budget[rows[near]])
                ]
                holds[rows[near]] = short.take(near).is_over(limit[near], 0.5)
        return holds

    def is_sure(self, counts: Counts, budget: Floats) -> Bools:
        """Whether the long span's failure rate is over the limit, with the rule's `certainty`."""
        is_sure, rows = np.zeros(len(budget), bool), np.flatnonzero(counts[1])
        rate = _Rate.of(counts, budget, rows, _LEAST_PRIOR_EVENTS)
        is_sure[rows] = rate.is_over(self.limit(budget[rows]), self.certainty)
        return is_sure

    def is_likely(self, counts: Counts, budget: Floats) -> Bools:
        """Whether the long span's failure rate is over the limit with a chance of 50% or more."""
        return self._replace(certainty=math.nextafter(0.5, 0)).is_sure(counts, budget)


FAST_BURNS = (Burn(14.4, 0.9, long=3, short=1), Burn(6, 0.95, long=4, short=2))
SLOW_BURN = Burn(1, 0.99, long=1, short=0)


class _Rate(NamedTuple):
    """The Beta posterior of the failure rate, for each of some rows."""

    alpha: Floats
    beta: Floats

    @classmethod
    def of(cls, counts: Counts, budgets: Floats, rows: Ints, least_prior_events: int) -> Self:
        successes, failures, budget = (column[rows] for column in (*counts, budgets))
        events = np.maximum(_PRIOR_FAILURES / budget, least_prior_events)
        return cls(failures + budget * events, successes + (1 - budget) * events)

    def take(self, rows: Ints) -> "_Rate":
        return _Rate(self.alpha[rows], self.beta[rows])

    def is_near(self, limit: Floats) -> Bools:
        """A quick first test: whether the failure rate's median may be over the limit.

        The median is within one event of the mean, and under it if failures are the rarer outcome.
        """
        slack = np.maximum(self.alpha, 1) >= self.beta
        return np.asarray(self.alpha + slack > limit * (self.alpha + self.beta))

    def is_over(self, limit: Floats, certainty: float) -> Bools:
        """Whether P(rate > limit) exceeds `certainty`, which must be about 0.5 or more.

        Cheap bounds on that chance decide most rows. The rest need the incomplete beta function.
        """
        is_over, rows = np.zeros(len(limit), bool), np.flatnonzero(self.is_near(limit))
        if len(rows) > _FEW_ROWS:
            below, above = least_tails(*self.take(rows), limit[rows])
            is_over[rows] = above > certainty + MARGIN
            rows = rows[~is_over[rows] & (1 - below > certainty - MARGIN)]
        if len(rows):
            is_over[rows] = rate_tails(*self.take(rows), limit[rows])[1] > certainty
        return is_over
