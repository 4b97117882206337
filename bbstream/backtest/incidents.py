"""Incidents, and how those of two specs are matched.

An incident is one alert of one key, from the report in which it fires to the first in which it is
`ok` again. `no_data` and `pending` don't end it, just as they don't end a page.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from operator import attrgetter

from bbstream.backtest.period import FOREVER, Period
from bbstream.engine import Key


class Change(StrEnum):
    """How an incident's start compares with that of the same incident under the old spec."""

    NEW = "new"
    GONE = "gone"
    EARLIER = "earlier"
    LATER = "later"
    SAME = "same"


@dataclass(frozen=True, slots=True)
class Incident:
    fields: tuple[str, ...]  # the names of the key's fields
    key: Key
    alert: str
    start: int
    end: int | None = None
    reason: str | None = None  # why the incident ended, if no report ended it
    # The events and failures in the windows reported during the incident. An event counts once.
    n: int = 0
    failures: int = 0
    change: Change | None = None
    was: tuple["Incident", ...] = ()  # the old spec's incidents that overlap this one, in order
    is_split_off: bool = False  # whether `was[0]` also overlaps an earlier incident of this key

    @property
    def period(self) -> Period:
        return Period(self.start, FOREVER if self.end is None else self.end)

    @property
    def named_key(self) -> dict[str, str | None]:
        return dict(zip(self.fields, self.key, strict=True))


def in_order(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda each: (each.start, str(each.key), each.alert))


def time_open(incidents: Iterable[Incident], period: Period) -> int:
    """For how much of the period at least one of the incidents was open."""
    total, reached = 0, period.start
    for each in sorted(incident.period for incident in incidents):
        total += each.within(Period(reached, period.end)).length
        reached = max(reached, each.end)
    return total


def compared(
    new: Sequence[Incident], old: Sequence[Incident], shared_fields: Sequence[str]
) -> Iterator[Incident]:
    """Yields each new incident with its `change`, and then the old ones that are gone.

    Two incidents are the same if they overlap, are of one alert, and agree in the shared fields.
    Both lists are in order of start.
    """

    def subject(incident: Incident) -> tuple[str | None, ...]:
        return incident.alert, *map(incident.named_key.get, shared_fields)

    # Group old incidents by alert and shared fields, then by key, as old keys may have more fields.
    by_subject: dict[Key, dict[Key, list[Incident]]] = defaultdict(lambda: defaultdict(list))
    for each in old:
        by_subject[subject(each)][each.key].append(each)
    matched: dict[Incident, set[Key]] = defaultdict(set)  # the new keys that matched each old one
    for each in new:
        candidates = by_subject[subject(each)].values()
        was = in_order(found for own in candidates for found in _overlapping(own, each.period))
        is_split_off = bool(was) and each.key in matched[was[0]]
        for found in was:
            matched[found].add(each.key)
        yield replace(each, change=_change(each, was), was=tuple(was), is_split_off=is_split_off)
    yield from (replace(each, change=Change.GONE) for each in old if each not in matched)


def _overlapping(incidents: Sequence[Incident], period: Period) -> Iterator[Incident]:
    """The incidents that overlap the period. `incidents` must be of one key and alert, in order."""
    place = bisect_right(incidents, period.start, key=attrgetter("period.end"))
    while place < len(incidents) and incidents[place].start < period.end:
        yield incidents[place]
        place += 1


def _change(incident: Incident, was: Sequence[Incident]) -> Change:
    if not was:
        return Change.NEW
    if incident.start == was[0].start:
        return Change.SAME
    return Change.EARLIER if incident.start < was[0].start else Change.LATER
