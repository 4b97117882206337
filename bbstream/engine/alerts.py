"""Each alert's state for each key. Only keys that are not `ok`, or lately weren't, take memory."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np

from bbstream.bayes.arrays import Bools
from bbstream.engine.batch import ReportBatch
from bbstream.engine.clock import ReportClock
from bbstream.engine.counts import Forgotten, Key
from bbstream.engine.protocols import Entry
from bbstream.engine.transitions import Transition, in_order
from bbstream.engine.visits import Visits
from bbstream.events.model import NO_STAMP
from bbstream.spec.model import Alert
from bbstream.spec.revision import canonical

_Place = tuple[str, Key]  # an alert's name, and a key


class AlertStatus(NamedTuple):
    state: str
    streak: int  # reports in a row in which the condition held
    edition: int  # the alert's version, which each edit raises, when the streak was counted
    is_unsent: bool = False  # the alert began to fire while muted, so nobody has been told


_OK = AlertStatus("ok", 0, 0)
_NO_DATA = AlertStatus("no_data", 0, 0)
_STATES = ("ok", "pending", "firing", "no_data")


class _When(NamedTuple):
    """The report in which an alert changes."""

    row: int
    window: int | None
    time: int


_NO_REPORT = _When(0, None, NO_STAMP)


class _Judge(NamedTuple):
    """One alert, applied to one batch."""

    wakes: Bools  # the rows in which the alert may leave `ok`, or start to remember a key
    next_status: Callable[[int, Key, AlertStatus], AlertStatus]
    signs: Callable[[], list[Bools] | None]  # the columns that `next_status` reads, if known


class Alerts:
    """Moves each alert's state on with each report. The engine saves it as a `Stateful` part."""

    kinds: tuple[str, ...] = ("alert", "ended", "incident")

    def __init__(self, alerts: tuple[Alert, ...], clock: ReportClock) -> None:
        self._alerts = alerts
        self._clock = clock
        # Each alert's version. An edit raises it, which resets all its streaks with no rewrite.
        self.editions = {alert.name: 0 for alert in alerts}
        self.muted_before: int | None = None
        self.firing: Counter[str] = Counter()
        self._raised: Counter[str] = Counter()  # for each alert, how many keys are not `ok`
        self._statuses: dict[_Place, AlertStatus] = {}
        # Alerts that an edit or a forgotten key has ended, until `take_ended` returns them.
        self._ended: dict[_Place, Transition] = {}
        # What each built-in condition remembers of a key, by the alert's name.
        self._memories: defaultdict[str, dict[Key, Any]] = defaultdict(dict)
        self._unsaved: set[_Place] = set()
        self._unsaved_memories: set[_Place] = set()
        self._unsaved_ends: set[_Place] = set()

    @property
    def keys_per_alert(self) -> int:
        """The average number of keys for which an alert is not `ok`."""
        return len(self._statuses) // max(1, len(self._alerts))

    @property
    def has_ended(self) -> bool:
        return bool(self._ended)

    def raised(self) -> dict[_Place, str]:
        """The state of each alert that is not `ok`, or that ended and awaits `take_ended`."""
        ending = {place: end.previous for place, end in self._ended.items()}
        return ending | {place: status.state for place, status in self._statuses.items()}

    def keys(self) -> Iterator[Key]:
        return (key for _, key in self._statuses)

    def edit(self, alerts: tuple[Alert, ...]) -> None:
        """An unchanged alert keeps its state. A changed alert restarts its streak, but keeps its
        state until its next report, so that whoever was told `firing` hears when that ends."""
        unchanged = set(map(_meaning, self._alerts))
        for alert in alerts:
            if _meaning(alert) not in unchanged:
                self.editions[alert.name] = self.editions.get(alert.name, -1) + 1
        names = {alert.name for alert in alerts}
        removed = {alert.name: alert for alert in self._alerts if alert.name not in names}
        for name, key in sorted((p for p in self._statuses if p[0] in removed), key=str):
            self._hold(self._end(removed[name], key, "alert removed"))
        builtins = {alert.name: (alert.builtin, alert.usual_over) for alert in alerts}
        for alert in self._alerts:
            if builtins.get(alert.name) != (alert.builtin, alert.usual_over):
                for key in list(self._memories[alert.name]):
                    self._remember(alert, key, None)
        self._alerts = alerts

    def forget(self, keys: Collection[Key], reason: str = "key forgotten by hand") -> None:
        for alert in self._alerts:
            for key in keys:
                self._hold(self._end(alert, key, reason))

    def take_ended(self, most: int) -> list[Transition]:
        places = list(islice(self._ended, most))
        self._unsaved_ends.update(places)
        return [self._ended.pop(place) for place in places]

    def review(self, batch: ReportBatch) -> None:
        """Fill in the batch's alert states and changes."""
        batch.changes = in_order([t for a in self._alerts for t in self._review(a, batch)])

    def describe(self, batch: ReportBatch) -> None:
        """Fill in the batch's current alert states, without changing any."""
        for alert in self._alerts:
            statuses = (self._statuses.get((alert.name, key), _OK) for key in batch.counts.row_keys)
            batch.alert_states[alert.name] = [status.state for status in statuses]

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        if keys is None:
            yield from map(self._entry, self._statuses)
            yield from map(self._end_entry, self._ended)
        else:
            places = ((alert.name, key) for alert in self._alerts for key in keys)
            yield from (self._entry(place) for place in places if place in self._statuses)
        for name, memories in self._memories.items():
            chosen = memories if keys is None else (key for key in keys if key in memories)
            yield from (self._memory_entry((name, key)) for key in chosen)

    def changes(self) -> Iterator[Entry]:
        yield from map(self._entry, self._unsaved)
        yield from map(self._end_entry, self._unsaved_ends)
        yield from map(self._memory_entry, self._unsaved_memories)

    def mark_saved(self) -> None:
        self._unsaved, self._unsaved_ends, self._unsaved_memories = set(), set(), set()

    def restore(self, entries: Iterable[Entry]) -> None:
        for (kind, fields, name), value in entries:
            if kind == "alert":
                self._set((name, tuple(fields)), AlertStatus(*value))
            elif kind == "incident":
                self._memories[name][tuple(fields)] = value
            else:
                previous, reason, *pairs = value
                labels, annotations = (tuple(each.items()) for each in pairs)
                key = tuple(fields)
                self._hold(
                    Transition(0, name, "ok", previous, key, None, labels, annotations, reason)
                )
        self.mark_saved()

    def _review(self, alert: Alert, batch: ReportBatch) -> Iterator[Transition]:
        rows, memories = batch.counts, self._memories[alert.name]
        judge = (self._by_rule if alert.builtin else self._by_condition)(alert, batch)
        if not (self._raised[alert.name] or memories or judge.wakes.any()):  # the usual case
            batch.alert_states[alert.name] = ["ok"] * len(rows)
            return
        is_known = np.fromiter(map(memories.__contains__, rows.keys), bool)
        if self._raised[alert.name]:
            places = zip(repeat(alert.name), rows.keys)
            is_known |= np.fromiter(map(self._statuses.__contains__, places), bool)
        forgotten = deque(batch.forgotten)
        visits = Visits(rows, batch.forgotten, judge.wakes, is_known, judge.signs)
        for row in visits:
            if forgotten:
                yield from self._ends_before(row, alert, forgotten)
            key = rows.keys[rows.key_places.item(row)]
            old = self._statuses.get((alert.name, key), _OK)
            if rows.is_partial[row]:
                visits.again_at_next_row(_STATES.index(old.state))
                continue
            new = judge.next_status(row, key, old)
            is_moved = new != old or old.is_unsent
            if is_moved and (change := self._move(alert, key, old, new, self._when(batch, row))):
                yield change
            if key in memories or (is_moved and new is not _OK):
                visits.again_at_next_row(_STATES.index(new.state))
            elif new is _OK:
                visits.again_when_woken(_STATES.index(new.state))
            else:
                visits.again_when_signs_change(_STATES.index(new.state))
        yield from self._ends_before(len(rows), alert, forgotten)
        batch.alert_states[alert.name] = np.array(_STATES, object)[visits.states()].tolist()

    def _ends_before(
        self, row: int, alert: Alert, forgotten: deque[tuple[int, Forgotten]]
    ) -> Iterator[Transition]:
        while forgotten and forgotten[0][0] <= row:
            own_row, each = forgotten.popleft()
            if end := self._end(alert, each.key, "key forgotten"):
                time = self._clock.time_of(each)
                yield end._replace(
                    row=own_row, window=each.window, time=time, is_muted=self._is_old(time)
                )

    def _by_condition(self, alert: Alert, batch: ReportBatch) -> _Judge:
        assert alert.condition
        holds = batch.where(alert.condition)

        @cache
        def signs() -> list[Bools]:
            return [batch.counts.is_fresh, *_evidence(alert, batch, holds)]

        def next_status(row: int, key: Key, old: AlertStatus) -> AlertStatus:
            return self._next(alert, old, *[sign.item(row) for sign in signs()])

        return _Judge(holds, next_status, signs)

    def _by_rule(self, alert: Alert, batch: ReportBatch) -> _Judge:
        assert alert.builtin
        rule, memories = batch.rule(alert.builtin).of(alert), self._memories[alert.name]
        rule.memories, applies = memories, rule.applies(alert)
        firing = AlertStatus("firing", 1, self.editions[alert.name])

        def next_status(row: int, key: Key, old: AlertStatus) -> AlertStatus:
            is_firing, memory = False, None
            if applies[row]:
                # `no_data` is a page that opened before an edit made this alert a built-in one.
                was_firing = old.state in ("firing", "no_data")
                is_firing, memory = rule.step(row, was_firing, memories.get(key))
            self._remember(alert, key, memory)
            return firing if is_firing else _OK

        wakes = rule.needs_step & applies if batch.counts else applies
        return _Judge(wakes, next_status, rule.signs)

    def _remember(self, alert: Alert, key: Key, memory: Any) -> None:
        memories = self._memories[alert.name]
        if memory != memories.get(key):
            self._unsaved_memories.add((alert.name, key))
            if memory is None:
                del memories[key]
            else:
                memories[key] = memory

    def _when(self, batch: ReportBatch, row: int) -> _When:
        if window := batch.spec.window:  # reading one column is far quicker than building a row
            number = batch.counts.windows.item(row)
            return _When(row, number, window.end(number))
        return _When(row, (counts := batch.counts[row]).window, self._clock.time_of(counts))

    def _move(
        self, alert: Alert, key: Key, old: AlertStatus, new: AlertStatus, when: _When
    ) -> Transition | None:
        is_firing, is_old = new.state == "firing", self._is_old(when.time)
        has_turned = is_firing != (old.state == "firing")
        is_owed = is_firing and (has_turned or old.is_unsent)
        if new is not _OK and new.is_unsent != (is_owed and is_old):
            new = new._replace(is_unsent=is_owed and is_old)
        if new != old:
            self._set((alert.name, key), new)
        if new is _OK or (has_turned and not is_old):
            return _transition(alert, key, new, old, when, is_muted=is_old)
        return _transition(alert, key, new, _OK, when) if is_owed and not is_old else None

    def _is_old(self, time: int) -> bool:
        return self.muted_before is not None and time < self.muted_before

    def _next(
        self,
        alert: Alert,
        old: AlertStatus,
        is_fresh: bool,
        holds: bool,
        holds_on_events: bool,
        reads_empty: bool,
        may_end: bool,
    ) -> AlertStatus:
        if old is _OK:
            return self._step(alert, old, is_fresh) if holds else _OK
        if alert.until and old.state == "firing":
            return _OK if may_end and not holds_on_events else old
        if holds_on_events:
            return self._step(alert, old, is_fresh)
        return _NO_DATA if reads_empty else _OK

    def _entry(self, place: _Place) -> Entry:
        (name, key), status = place, self._statuses.get(place)
        return ("alert", key, name), status and status[: 3 + status.is_unsent]

    def _memory_entry(self, place: _Place) -> Entry:
        name, key = place
        return ("incident", key, name), self._memories[name].get(key)

    def _end_entry(self, place: _Place) -> Entry:
        (name, key), end = place, self._ended.get(place)
        value = end and (end.previous, end.reason, dict(end.labels), dict(end.annotations))
        return ("ended", key, name), value

    def _step(self, alert: Alert, old: AlertStatus, is_fresh: bool) -> AlertStatus:
        edition = self.editions[alert.name]
        streak = old.streak if old.edition == edition else 0
        streak = min(max(streak + is_fresh, 1), alert.reports)
        return AlertStatus("firing" if streak == alert.reports else "pending", streak, edition)

    def _end(self, alert: Alert, key: Key, reason: str) -> Transition | None:
        """Drop a key's status, and return the change that tells whoever was paged for it."""
        self._remember(alert, key, None)
        old = self._statuses.get((alert.name, key), _OK)
        if old is _OK:
            return None
        self._set((alert.name, key), _OK)
        return _transition(alert, key, _OK, old)._replace(reason=reason)

    def _hold(self, end: Transition | None) -> None:
        if end:
            self._ended[end.alert, end.key] = end
            self._unsaved_ends.add((end.alert, end.key))

    def _set(self, place: _Place, status: AlertStatus) -> None:
        old = self._statuses.pop(place, _OK)
        if status is not _OK:
            self._statuses[place] = status
        self._raised[place[0]] += (status is not _OK) - (old is not _OK)
        self.firing[place[0]] += (status.state == "firing") - (old.state == "firing")
        self._unsaved.add(place)


def _evidence(alert: Alert, batch: ReportBatch, holds: Bools) -> tuple[Bools, Bools, Bools, Bools]:
    """For each report: whether `when` holds, whether it does on events alone, whether it reads
    something empty, and whether `until` holds on events alone."""
    assert alert.condition
    is_empty = batch.reads_empty(alert.condition)
    # An empty window's measures are just the prior's, so they can't keep an alert raised.
    certain = batch.where(alert.condition, hides_empty=True) if is_empty.any() else holds
    may_end = np.zeros(len(holds), bool)
    if alert.until:
        may_end = batch.where(alert.until) & ~batch.reads_empty(alert.until)
    return holds, certain, is_empty, may_end


def _transition(
    alert: Alert,
    key: Key,
    new: AlertStatus,
    old: AlertStatus,
    when: _When = _NO_REPORT,
    *,
    is_muted: bool = False,
) -> Transition:
    row, window, time = when
    states, texts = (new.state, old.state), (alert.labels, alert.annotations)
    return Transition(row, alert.name, *states, key, window, *texts, None, time, is_muted)


def _meaning(alert: Alert) -> str:
    return canonical(replace(alert, labels=(), annotations=()))
