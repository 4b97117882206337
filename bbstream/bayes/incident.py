"""Whether an incident is over. docs/objectives.md has the method.

An incident is over when some suffix of its steps looks healthy. The evidence for that is convex in
the counts before the suffix, so the best suffix starts at a corner of the convex hull of failures
against events. So neighbouring steps are merged into *blocks*, each with a lower failure rate than
the last. That leaves just those corners, and a few blocks stand for an incident of any length.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from bbstream.bayes.scalars import log_likelihood_ratio, log_predictive
from bbstream.spec.durations import UNITS

Block = tuple[int, int, int]  # the time at which it starts, its successes and its failures

ODDS = 10_000
SHORTEST_RECOVERY = 5 * UNITS["m"]
_SURE = math.log(ODDS)
_SETTLED = 30 * UNITS["m"]  # a rate that holds this long is a new level, not a passing phase
_LONGEST_RECOVERY = UNITS["d"]
_MOST_BLOCKS = 16
_JEFFREYS = 0.5
_FEWEST_FAILURES = 2  # no page opens on fewer failures than this


@dataclass
class Incident:
    """The events since the trouble began. `limit` is the lowest failure rate that pages."""

    budget: float
    limit: float
    blocks: list[Block]
    longest_lull: int  # the most successes in a suffix that looked healthy until failures resumed

    @classmethod
    def found_in(cls, spans: Sequence[Block], budget: float, limit: float) -> Self:
        """Build an incident from the counts in `spans`, which all end now, shortest first.

        It starts with the span that most surely exceeds the budget. `spans[1]` is five minutes.
        """

        def evidence(place: int) -> float:
            _, successes, failures = spans[place]
            unknown = log_predictive(_JEFFREYS, _JEFFREYS, successes, failures)
            return unknown - _log_likelihood(successes, failures, budget)

        bad = [place for place, (_, s, f) in enumerate(spans) if f > limit * (s + f)]
        onset = max(bad, key=evidence, default=len(spans) - 1)
        # If no span is over the limit, the incident began earlier, and its page outlived an edit of
        # the spec. Give it a few stand-in failures, so that a recovery can be measured.
        blocks = [] if bad else [(spans[-1][0], 0, _FEWEST_FAILURES)]
        # Gaps between earlier failures are unknown, so assume the longest was the last 5 minutes.
        incident = cls(budget, limit, blocks, longest_lull=spans[1][1])
        for place in range(onset, -1, -1):
            start, successes, failures = spans[place]
            _, later_successes, later_failures = spans[place - 1] if place else (0, 0, 0)
            incident._pool((start, successes - later_successes, failures - later_failures))
        return incident

    @classmethod
    def restored(cls, saved: Sequence[Any], budget: float, limit: float) -> Self:
        blocks, longest_lull = saved
        return cls(budget, limit, [tuple(block) for block in blocks], longest_lull)

    def saved(self) -> tuple[Any, ...]:
        return self.blocks, self.longest_lull

    def add(self, start: int, successes: int, failures: int) -> None:
        """Add a step that has events."""
        lull = self._lull() if failures else 0
        self._pool((start, successes, failures))
        if lull > self.longest_lull and self._lull() < lull:
            self.longest_lull = lull
        # If an outage eases but stays bad, drop its worst block, to judge recovery from the rest.
        if len(self.blocks) > 1 and start - self.blocks[1][0] >= _SETTLED:
            _, successes, failures = _joined(self.blocks[1:])
            is_bad = failures > self.limit * (successes + failures)
            if is_bad and self._differs_from_limit(successes, failures):
                del self.blocks[0]

    def is_over(self, now: int) -> bool:
        _, all_successes, all_failures = _joined(self.blocks)
        return any(
            self._shows_recovery(now - start, s, f, before=(all_successes - s, all_failures - f))
            for start, s, f in self._suffixes()
        )

    def _suffixes(self) -> Iterator[Block]:
        """Counts of each period up to now whose failure rate is under the limit, shortest first."""
        successes = failures = 0
        for start, more_successes, more_failures in reversed(self.blocks):
            successes, failures = successes + more_successes, failures + more_failures
            if failures >= self.limit * (successes + failures):
                return
            yield start, successes, failures

    def _lull(self) -> int:
        return max((s for _, s, f in self._suffixes() if self._looks_healthy(s, f)), default=0)

    def _shows_recovery(
        self, length: int, successes: int, failures: int, before: tuple[int, int]
    ) -> bool:
        # Bursts of failures have healthy gaps (lulls) between them. A recovery must outlast those.
        may_be_lull = length < _SETTLED and successes < 2 * self.longest_lull
        if length < SHORTEST_RECOVERY or may_be_lull:
            return False
        if length >= _LONGEST_RECOVERY and failures <= self.budget * (successes + failures):
            return True
        if self._differs_from_limit(successes, failures):
            return True
        if not (before[1] and self._looks_healthy(successes, failures)):
            return False
        ongoing = log_predictive(before[0] + _JEFFREYS, before[1] + _JEFFREYS, successes, failures)
        return _log_likelihood(successes, failures, self.budget) - ongoing > _SURE

    def _looks_healthy(self, successes: int, failures: int) -> bool:
        return 2 * failures <= (self.budget + self.limit) * (successes + failures)

    def _differs_from_limit(self, successes: int, failures: int) -> bool:
        """Whether these counts are `ODDS` times likelier at their own rate than at the limit."""
        return log_likelihood_ratio(failures, successes + failures, self.limit) > _SURE

    def _pool(self, block: Block) -> None:
        blocks = self.blocks
        if not (block[1] or block[2]):
            return
        while blocks and block[2] * blocks[-1][1] >= blocks[-1][2] * block[1]:
            block = _joined([blocks.pop(), block])
        blocks.append(block)
        if len(blocks) > _MOST_BLOCKS:
            blocks[:2] = [_joined(blocks[:2])]


def _joined(blocks: Sequence[Block]) -> Block:
    starts, successes, failures = zip(*blocks, strict=True)
    return starts[0], sum(successes), sum(failures)


def _log_likelihood(successes: int, failures: int, failure_rate: float) -> float:
    return successes * math.log1p(-failure_rate) + failures * math.log(failure_rate)
