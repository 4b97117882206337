"""Counts over all history, or fading with `decay`, and which keys owe a report."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from bbstream.engine.moments import Entry, Group, Key, Moment, grouped
from bbstream.engine.segments import segments
from bbstream.spec.model import Spec


@dataclass(slots=True)
class _Tally:
    revision: str  # of the last report; any other than the spec's means a report is owed
    events: int = 0
    successes: float = 0
    failures: float = 0
    newest: int = 0
    reported: int = 0  # `events` at the last report

    def add(self, successes: float, failures: float) -> None:
        self.successes += successes
        self.failures += failures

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
        self._arms: dict[Key, list[Key]] = {}
        self._unreported: set[Key] = set()
        self._unsaved: set[Key] = set()
        # Counts caught in mid-batch. They are in no saved state, so they must go out first.
        self._caught: deque[Group] = deque()
        # Keys to report with the counts that they have when their turn comes.
        self._queued: deque[Key] = deque()

    def __len__(self) -> int:
        return len(self._tallies)

    @property
    def is_behind(self) -> bool:
        return bool(self._caught or self._queued)

    @property
    def can_save(self) -> bool:
        return not self._caught

    @property
    def unsaved(self) -> int:
        return len(self._unsaved)

    def count(self, accepted: pl.DataFrame) -> None:
        halflife = self.spec.halflife
        waiting: tuple[Key, int] | None = None
        for key, events, successes, failures, time, due in segments(
            self.spec, accepted, self._events_of
        ):
            # Several arms' segments can end at one report, which has to wait for them all.
            if waiting and waiting[1] != due:
                self._caught.append(self._report(waiting[0]))
            tally = self._tallies.get(key) or self._admit(key, _Tally(self.spec.revision))
            if halflife is None:
                tally.add(successes, failures)
            else:
                tally.add_fading(successes, failures, time, halflife)
            tally.events += events
            self._unreported.add(key)
            self._unsaved.add(key)
            waiting = None if due is None else (key, due)
        if waiting:
            self._caught.append(self._report(waiting[0]))

    def queue(self, *, changed: bool = False, outdated: bool = False) -> None:
        """Owe a report for keys with new events, or last reported under another revision."""
        keys = {*self._queued, *(self._unreported if changed else ())}
        if outdated:
            revision = self.spec.revision
            keys.update(key for key, tally in self._tallies.items() if tally.revision != revision)
        self._queued = deque(arms[0] for arms in grouped(keys, self.spec.compare is not None))

    def outdate(self) -> None:
        for tally in self._tallies.values():
            tally.revision = ""

    def admit_prior(self) -> None:
        """With no key fields there is always one key, even before any event."""
        if not self.spec.key_fields and not self._tallies:
            self._admit((), _Tally(revision=""))

    def take(self) -> Iterator[Group]:
        while self._caught:
            yield self._caught.popleft()
        while self._queued:
            yield self._report(self._queued.popleft())

    def entries(self, *, changed_only: bool) -> Iterator[Entry]:
        for key in self._unsaved if changed_only else self._tallies:
            t = self._tallies[key]
            yield (
                ("total", key),
                (t.revision, t.events, t.successes, t.failures, t.newest, t.reported),
            )

    def mark_saved(self) -> None:
        self._unsaved = set()

    def restore(self, entries: Iterable[tuple[list[Any], Any]]) -> None:
        revisions: dict[str, str] = {}  # one string for all the keys that share it
        for (_, fields), (revision, events, successes, failures, newest, reported) in entries:
            key, revision = tuple(fields), revisions.setdefault(revision, revision)
            self._admit(key, _Tally(revision, events, successes, failures, newest, reported))
            if events > reported:
                self._unreported.add(key)

    def _events_of(self, key: Key) -> int:
        return self._tallies[key].events if key in self._tallies else 0

    def _admit(self, key: Key, tally: _Tally) -> _Tally:
        self._tallies[key] = tally
        if self.spec.compare:
            self._arms.setdefault(key[:-1], []).append(key)
        return tally

    def _report(self, key: Key) -> Group:
        group = []
        for arm in sorted(self._arms[key[:-1]], key=str) if self.spec.compare else (key,):
            tally = self._tallies[arm]
            is_fresh = tally.events > tally.reported
            group.append(Moment(arm, tally.events, tally.successes, tally.failures, is_fresh))
            tally.reported, tally.revision = tally.events, self.spec.revision
            self._unreported.discard(arm)
            self._unsaved.add(arm)
        return group
