"""Counts over all history, or fading with `decay`, and which keys owe a report."""

from bisect import insort
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from bbstream.engine.moments import Entry, Group, Key, Moment
from bbstream.engine.segments import Subtotals, segments
from bbstream.spec.model import EveryEvents, Spec

_MOST_DEFERRED = 250_000  # past this, the memory costs more than the time saved


@dataclass(slots=True, eq=False)  # hashed by identity, which is quicker than by key
class _Tally:
    key: Key
    revision: str  # of the last report; any other than the spec's means a report is owed
    events: int = 0
    successes: float = 0
    failures: float = 0
    newest: int = 0
    reported: int = 0  # `events` at the last report

    def add_fading(self, successes: float, failures: float, time: int, halflife: int) -> None:
        newest = max(self.newest, time) if self.events else time
        old = 2 ** ((self.newest - newest) / halflife) if self.events else 0.0
        new = 2 ** ((time - newest) / halflife)
        self.successes = self.successes * old + successes * new
        self.failures = self.failures * old + failures * new
        self.newest = newest


class Totals:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._tallies: dict[Key, _Tally] = {}
        self._arms: dict[Key, list[_Tally]] = {}
        self._unreported: set[_Tally] = set()
        self._unsaved: set[_Tally] = set()
        # Counts caught in mid-batch. They are in no saved state, so they must go out first.
        self._caught: deque[Group] = deque()
        # Keys to report with the counts that they have when their turn comes.
        self._queued: deque[_Tally] = deque()
        self._deferred = Subtotals(spec)

    def __len__(self) -> int:
        """A lower bound while counts are deferred."""
        return max(len(self._tallies), self._deferred.fewest_keys)

    @property
    def is_behind(self) -> bool:
        return bool(self._caught or self._queued)

    @property
    def can_save(self) -> bool:
        return not self._caught

    @property
    def unsaved(self) -> int:
        return len(self._unsaved)

    def count(self, accepted: pl.DataFrame, room: int) -> None:
        """Up to `room` new keys may be deferred until a report or a save needs them."""
        if isinstance(self.spec.emit, EveryEvents) or self.is_behind or room <= 0:
            self._settle()
            self._tally(accepted)
        else:
            self._deferred.add(accepted)
            if self._deferred.rows > min(room, _MOST_DEFERRED):
                self._settle()

    def edit(self, spec: Spec) -> None:
        self._settle()
        self.spec = spec

    def queue(self, *, changed: bool = False, outdated: bool = False) -> None:
        """Owe a report for keys with new events, or last reported under another revision."""
        self._settle()
        owed: Collection[_Tally] = {*self._queued, *(self._unreported if changed else ())}
        if outdated:
            revision = self.spec.revision
            owed = [t for t in self._tallies.values() if t.revision != revision or t in owed]
        if self.spec.compare:
            owed = {self._arms[tally.key[:-1]][0] for tally in owed}
        self._queued = deque(sorted(owed, key=_in_order))

    def outdate(self) -> None:
        self._settle()
        for tally in self._tallies.values():
            tally.revision = ""

    def admit_prior(self) -> None:
        """With no key fields there is always one key, even before any event."""
        self._settle()
        if not self.spec.key_fields and not self._tallies:
            self._admit(_Tally((), revision=""))

    def take(self) -> Iterator[Group]:
        while self._caught:
            yield self._caught.popleft()
        while self._queued:
            yield self._report(self._queued.popleft())

    def entries(self, *, changed_only: bool) -> Iterator[Entry]:
        self._settle()
        for t in self._unsaved if changed_only else self._tallies.values():
            yield (
                ("total", t.key),
                (t.revision, t.events, t.successes, t.failures, t.newest, t.reported),
            )

    def mark_saved(self) -> None:
        self._unsaved = set()

    def restore(self, entries: Iterable[tuple[list[Any], Any]]) -> None:
        revisions: dict[str, str] = {}  # one string for all the keys that share it
        for (_, fields), (revision, events, successes, failures, newest, reported) in entries:
            key, revision = tuple(fields), revisions.setdefault(revision, revision)
            tally = self._admit(
                _Tally(key, revision, events, successes, failures, newest, reported)
            )
            if events > reported:
                self._unreported.add(tally)

    def _settle(self) -> None:
        if self._deferred.rows:
            self._tally(self._deferred.take())

    def _tally(self, accepted: pl.DataFrame) -> None:
        halflife = self.spec.halflife
        waiting: tuple[_Tally, int] | None = None
        for key, events, successes, failures, time, due in segments(
            self.spec, accepted, self._events_of
        ):
            # Several arms' segments can end at one report, which has to wait for them all.
            if waiting and waiting[1] != due:
                self._caught.append(self._report(waiting[0]))
            tally = self._tallies.get(key) or self._admit(_Tally(key, self.spec.revision))
            if halflife is None:
                tally.successes += successes
                tally.failures += failures
            else:
                tally.add_fading(successes, failures, time, halflife)
            tally.events += events
            self._unreported.add(tally)
            self._unsaved.add(tally)
            waiting = None if due is None else (tally, due)
        if waiting:
            self._caught.append(self._report(waiting[0]))

    def _events_of(self, key: Key) -> int:
        return self._tallies[key].events if key in self._tallies else 0

    def _admit(self, tally: _Tally) -> _Tally:
        self._tallies[tally.key] = tally
        if self.spec.compare:
            insort(self._arms.setdefault(tally.key[:-1], []), tally, key=_in_order)
        return tally

    def _report(self, tally: _Tally) -> Group:
        group = []
        for arm in self._arms[tally.key[:-1]] if self.spec.compare else (tally,):
            is_fresh = arm.events > arm.reported
            group.append(Moment(arm.key, arm.events, arm.successes, arm.failures, is_fresh))
            arm.reported, arm.revision = arm.events, self.spec.revision
            self._unreported.discard(arm)
            self._unsaved.add(arm)
        return group


def _in_order(tally: _Tally) -> str:
    return str(tally.key)  # as text, because None and str don't compare
