"""Whether a key's silence is unusual. docs/objectives.md has the method.

A key's past is one bit for each minute, which says whether it had events. Counting such *active*
minutes, and not events, keeps a burst from passing for a high pace. A silence is unusual when it
is very unlikely at the key's recent pace, and neither the time of day nor a habit of pausing
accounts for it. An unusual silence was probably an outage, so it must recur several times before
it counts as a habit. All times here are whole minutes since the epoch.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from bbstream.bayes.scalars import log_predictive

DAY = 1_440
CHANCE = 1e-7  # a silence is unusual only if it is less likely than this, at the key's recent pace
FEWEST_MINUTES, FEWEST_STEPS = 15, 10  # a key is judged once 15 minutes and 10 steps had events
PACE_MINUTES = 60  # a key's pace of events is estimated from its latest 60 minutes that had any
KEPT_DAYS = 15
SHORTEST = 4  # minutes. A shorter silence is ignored, however busy the key is

# To ask if a key is usually quiet now, look at a period a little shorter than its silence, at this
# time (± an hour) on an earlier day. That period was quiet if fewer minutes than this had events.
_BUSY_MINUTES = 6
_SHIFTS = sorted(range(-60, 61, 5), key=abs)
_MOST_SLACK = 120
_FADING = 20  # if a new key's traffic is fading, allow a silence 20 times a long recent gap

# A silence that has ended is kept as a `Pause` if it was this unlikely, at a normally busy time.
PAUSE_CHANCE = 1e-5
_MOST_PAUSES = 16
_OVERNIGHT = 360  # minutes. A longer past pause, such as a night, doesn't excuse a short silence
_OUTAGE_WEIGHT = 0.5  # in `_often_pauses`, a past silence that was judged unusual counts half


class _Cycle(NamedTuple):
    """A daily or weekly cycle: the earlier days to check for quiet at the same time of day."""

    ages: Sequence[int]  # how many days ago each of them was
    share: float  # the share of those earlier days that must have been quiet at this time
    # Past silences that were judged unusual may have been outages. They count as a cycle only if
    # they recurred on this many `days`, or total this many `minutes`, as a weekend does.
    days: int
    minutes: int


_CYCLES = (_Cycle(range(1, 8), 0.5, 3, 12 * 60), _Cycle((7, 14), 1, 2, 22 * 60))


class Pause(NamedTuple):
    minutes: int
    end: int  # the last minute of the pause
    was_unusual: bool

    @property
    def start(self) -> int:
        return self.end - self.minutes + 1


class Silence(NamedTuple):
    """How long a key has had no events. Before that, `active` of `among` minutes had some."""

    minutes: int
    active: int
    among: int


@dataclass(slots=True)
class Activity:
    """A key's past: `bits` has a 1 per minute with events, from the start of `first`'s day."""

    first: int  # nothing is known of earlier minutes
    last: int  # the latest minute that had events
    steps: int = 0  # how many steps have had events. Counting stops at `FEWEST_STEPS`
    is_unusual: bool = False  # whether the current silence was judged unusual. Events reset it
    pauses: list[Pause] = field(default_factory=list)
    unseen: int = 0  # the minutes since `last` for which the source had no data, as in a scrape gap
    bits: int = 0
    _gaps: list[int] | None = field(default=None, compare=False)

    @property
    def days(self) -> range:
        return range(self.first // DAY, self.last // DAY + 1)

    @property
    def has_pace(self) -> bool:
        return self.steps >= FEWEST_STEPS and self.bits.bit_count() >= FEWEST_MINUTES

    def bits_of(self, day: int) -> int:
        return self._between(day * DAY, DAY) if day in self.days else 0

    def add(self, first: int, last: int, bits: int = 1, steps: int = 1) -> None:
        """Add steps with events, which reach from the minute `first` into the minute `last`.

        `bits` has a 1 for each of those minutes with events. Gaps in it must be under `SHORTEST`.
        """
        if first - self.last > SHORTEST and (self.is_unusual or not self.unseen):
            self._note_pause(first - self.last - 1)
        if (kept := last // DAY - KEPT_DAYS) > self.first // DAY:
            self.bits >>= (kept - self.first // DAY) * DAY
            self.first = kept * DAY
        shift = first - self.first // DAY * DAY
        self.bits |= bits << shift if shift >= 0 else bits >> -shift
        self.last, self.steps = last, min(self.steps + steps, FEWEST_STEPS)
        self.is_unusual, self.unseen, self._gaps = False, 0, None

    def turns_unusual(self, now: int) -> bool:
        """Judge the silence up to the minute `now`. True only when it first becomes unusual."""
        minutes = now - self.last - 1
        if self.is_unusual or not self._can_judge(minutes):
            return False
        self.is_unusual = not self._often_pauses(minutes) and self._is_too_long(minutes)
        return self.is_unusual

    def first_unusual(self, nows: Sequence[int]) -> int:
        """The index in sorted `nows` at which the silence turns unusual, or else `len(nows)`."""
        if not self._is_too_long(nows[-1] - self.last - 1):
            return len(nows)
        place = bisect_left(nows, True, key=lambda now: self._is_too_long(now - self.last - 1))
        while place < len(nows) and not self.turns_unusual(nows[place]):
            place += 1
        return place

    def silence(self, now: int) -> Silence | None:
        """The silence up to the start of the minute `now`, if it has been found unusual."""
        if not self.is_unusual:
            return None
        gaps = self._recent_gaps()
        return Silence(now - self.last - 1, len(gaps) + 1, len(gaps) + 1 + sum(gaps))

    def _can_judge(self, minutes: int) -> bool:
        return minutes >= SHORTEST and (self._gaps is not None or self.has_pace)

    def _is_too_long(self, minutes: int) -> bool:
        """Whether the silence is unusual, ignoring `_often_pauses`. Any longer one then is too."""
        return (
            self._can_judge(minutes)
            and self._chance(minutes) < CHANCE
            and not self._may_be_first_night(minutes)
            and not self._is_quiet_time(minutes)
        )

    def _chance(self, minutes: int) -> float:
        """The chance of so many empty minutes in a row, at the recent pace.

        The longest gap is left out, so that an overnight gap doesn't make the key seem slow.
        """
        gaps = self._recent_gaps()
        return math.exp(log_predictive(len(gaps) + 1, sum(gaps) - max(gaps) + 0.5, 0, minutes))

    def _recent_gaps(self) -> list[int]:
        """The lengths of the gaps between the latest minutes with events, newest first.

        A gap that was judged unusual has length 0, so that outages don't make the key seem slow.
        """
        if self._gaps is None:
            length, width = self.bits.bit_length(), 4 * PACE_MINUTES
            while width < length and (self.bits >> (length - width)).bit_count() < PACE_MINUTES:
                width *= 4
            newest_first = f"{self.bits >> max(0, length - width):b}"
            self._gaps = list(map(len, newest_first.split("1", PACE_MINUTES)[1:-1]))
            if outages := {pause.start for pause in self.pauses if pause.was_unusual}:
                start = self.last + 1
                for place, gap in enumerate(self._gaps):
                    start -= gap + 1
                    if start in outages:
                        self._gaps[place] = 0
        return self._gaps

    def _may_be_first_night(self, minutes: int) -> bool:
        """Whether the key is under a day old and was slowing down, so this may be its night."""
        if self.last - self.first >= DAY:
            return False
        *latest, _ = sorted(self._recent_gaps()[:FEWEST_MINUTES])
        mean_gap = (self.last - self.first + 1) / self.bits.bit_count() - 1
        is_fading = sum(latest) > len(latest) * mean_gap
        return is_fading and minutes < _FADING * (latest[-1] + 1)

    def _is_quiet_time(self, minutes: int) -> bool:
        """Whether this time was quiet on half of the last seven days, or on this weekday."""
        for cycle in _CYCLES:
            starts = [at for age in cycle.ages if (at := self.last + 1 - age * DAY) >= self.first]
            quiet = [start for start in starts if self._was_quiet(start, minutes)]
            is_common = len(quiet) >= cycle.share * len(starts)
            if is_common and sum(self._weight(start, cycle) for start in quiet) >= 1:
                return True
        return False

    def _weight(self, start: int, cycle: _Cycle) -> float:
        """Evidence for a cycle from a quiet time at `start`: 1, or less for a possible outage."""
        near = [
            pause
            for pause in self.pauses
            if pause.was_unusual and pause.start - _MOST_SLACK <= start <= pause.end + _MOST_SLACK
        ]
        alike = (pause.minutes for pause in near if abs(pause.start - start) <= _MOST_SLACK)
        return max(1 / cycle.days, max(alike, default=0) / cycle.minutes) if near else 1

    def _was_quiet(self, start: int, minutes: int) -> bool:
        length = minutes - min(minutes // 4, _MOST_SLACK)
        earliest = max(start + min(_SHIFTS), self.first)
        nearby, mask = self._between(earliest, length + 2 * max(_SHIFTS)), (1 << length) - 1
        offsets = (start + shift - earliest for shift in _SHIFTS)
        return any((nearby >> at & mask).bit_count() < _BUSY_MINUTES for at in offsets if at >= 0)

    def _often_pauses(self, minutes: int) -> bool:
        """Whether the key came back from a similar silence twice in the last day, or three times in
        two weeks and not all in one day. A similar silence is at least a third as long."""
        like = [
            (self.last - end, _OUTAGE_WEIGHT if was_unusual else 1)
            for length, end, was_unusual in self.pauses
            if minutes <= 3 * length <= max(3 * _OVERNIGHT, 9 * minutes)
            and self.last - end < 14 * DAY
        ]
        if sum(weight for age, weight in like if age < DAY) >= 2:
            return True
        return sum(weight for _, weight in like) >= 3 and max(like)[0] - min(like)[0] >= DAY

    def _note_pause(self, minutes: int) -> None:
        if not self._can_judge(minutes) or minutes > KEPT_DAYS * DAY:
            return
        is_unlikely = self._chance(minutes) < PAUSE_CHANCE
        if self.is_unusual or (is_unlikely and not self._is_quiet_time(minutes)):
            new = Pause(minutes, self.last + minutes, self.is_unusual)
            recent = (pause for pause in self.pauses if new.end - pause.end < 14 * DAY)
            self.pauses = sorted([*recent, new])[-_MOST_PAUSES:]

    def _between(self, start: int, length: int) -> int:
        return self.bits >> (start - self.first // DAY * DAY) & (1 << length) - 1


@lru_cache(maxsize=1_024)
def spread(events: int, width: int) -> int:
    """Guesses which minutes of a step had events, as bits: as many as random arrivals would fill,
    evenly spaced. The last is always set, so that a silence is counted from the step's end."""
    active = max(1, round(-width * math.expm1(-events / width)))
    return sum(1 << (width - 1 - place * width // active) for place in range(active))
