"""Each alert's state for each key. Only keys that are, or lately were, not `ok` are stored."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import compress, islice, repeat
from operator import attrgetter, is_, is_not, ne
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bbstream.bayes.arrays import Bools, Ints
from bbstream.engine.batch import ReportBatch
from bbstream.engine.clock import ReportClock
from bbstream.engine.counts import Key
from bbstream.engine.protocols import Entry
from bbstream.engine.rows import Rows
from bbstream.engine.rule import Rule
from bbstream.engine.timelines import Timelines
from bbstream.engine.transitions import Transition, in_order
from bbstream.spec.model import Alert
from bbstream.spec.revision import canonical

_Place = tuple[str, Key]  # an alert's name, and a key


class AlertStatus(NamedTuple):
    state: str
    streak: int  # reports in a row in which the condition held
    edition: int  # the alert's version when `streak` was counted. An edit to the alert raises it
    is_unsent: bool = False  # the alert began to fire while muted, so nobody has been told


_OK = AlertStatus("ok", 0, 0)
_NO_DATA = AlertStatus("no_data", 0, 0)
_STATES = np.array(["ok", "pending", "firing", "no_data"], object)
_CODES = {state: code for code, state in enumerate(_STATES)}
_FIRING = _CODES["firing"]


class _Course(NamedTuple):
    """One alert's state for each key, either before or after a batch's `Timelines`."""

    codes: NDArray[np.int8]  # indexes `_STATES`. Before: one per timeline. After: one per position
    statuses: list[AlertStatus]
    memories: list[Any]


class Alerts:
    """Moves each alert's state on with each report. The engine saves it as a `Stateful` part."""

    kinds: tuple[str, ...] = ("alert", "ended", "incident")

    def __init__(self, alerts: tuple[Alert, ...], clock: ReportClock) -> None:
        self._alerts = alerts
        self._clock = clock
        # Each alert's version. An edit raises it, which voids old streaks without rewriting them.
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
        self._unsaved_memories: defaultdict[str, set[Key]] = defaultdict(set)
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
                keys = list(self._memories[alert.name])
                self._remember(alert.name, keys, [None] * len(keys))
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
            chosen = memories if keys is None else [key for key in keys if key in memories]
            yield from self._memory_entries(name, chosen)

    def changes(self) -> Iterator[Entry]:
        yield from map(self._entry, self._unsaved)
        yield from map(self._end_entry, self._unsaved_ends)
        for name, keys in self._unsaved_memories.items():
            yield from self._memory_entries(name, keys)

    def mark_saved(self) -> None:
        self._unsaved, self._unsaved_ends = set(), set()
        self._unsaved_memories.clear()

    def restore(self, entries: Iterable[Entry]) -> None:
        for (kind, fields, name), value in entries:
            if kind == "alert":
                self._set(name, [tuple(fields)], [AlertStatus(*value)])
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

    def _review(self, alert: Alert, batch: ReportBatch) -> list[Transition]:
        rows, name, memories = batch.counts, alert.name, self._memories[alert.name]
        rule = batch.rule(alert.builtin).of(alert) if alert.builtin and rows else None
        wakes = np.zeros(0, bool)
        if rule:
            wakes = rule.wakes() & (applies := rule.applies(alert))
        elif alert.condition:
            wakes = batch.where(alert.condition)
        if not (self._raised[name] or memories or wakes.any()):  # usually all keys stay `ok`
            batch.alert_states[name] = ["ok"] * len(rows)
            return []

        statuses = list(map(self._statuses.get, zip(repeat(name), rows.keys), repeat(_OK)))
        is_known = _flags(map(is_not, statuses, repeat(_OK)))
        if memories:
            is_known |= _flags(map(memories.__contains__, rows.keys))
        lines = Timelines(rows, batch.forgotten, wakes, is_known)
        olds = lines.firsts(statuses, _OK)
        before = _Course(_codes(olds), olds, lines.firsts(list(map(memories.get, rows.keys)), None))
        changes, after = [], before
        if lines.keys:
            after = (
                self._by_rule(alert, rule, lines, before, applies[lines.rows[lines.starts]])
                if rule
                else self._by_condition(alert, batch, lines, before, wakes)
            )
            changes = self._announce(alert, batch, lines, before, after)
        ends = self._keep(alert, batch, lines, before, after)
        batch.alert_states[name] = self._states(name, rows, lines.rows, after.codes, ends)
        return changes + ends

    def _by_condition(
        self, alert: Alert, batch: ReportBatch, lines: Timelines, before: _Course, holds: Bools
    ) -> _Course:
        """Follow an alert that has a plain condition. To save time in Python, once a status stops
        changing, skip ahead to the next report whose inputs to `_next` differ."""
        columns = batch.counts.is_fresh, *_evidence(alert, batch, holds)
        signs = np.array([column[lines.rows] for column in columns])
        wakes, every = lines.wakes.tobytes(), b"\1" * len(lines.rows)
        changes = np.diff(signs, prepend=False).any(axis=0).tobytes()

        def step(position: int, old: AlertStatus) -> tuple[AlertStatus, int, bytes]:
            new = self._next(alert, old, *signs[:, position].tolist())
            return new, _CODES[new.state], wakes if new is _OK else changes if new == old else every

        return _Course(*lines.walk(before.statuses, step), before.memories)

    def _by_rule(
        self, alert: Alert, rule: Rule, lines: Timelines, before: _Course, applies: Bools
    ) -> _Course:
        # Treat `no_data` as firing: its page opened before an edit gave the alert a built-in rule.
        was_firing, memories = applies & (before.codes >= _FIRING), list(before.memories)
        for line in np.flatnonzero(~applies).tolist():
            memories[line] = None
        is_firing, memories = rule.follow(lines, was_firing, memories)
        either = _OK, AlertStatus("firing", 1, self.editions[alert.name])
        statuses = list(map(either.__getitem__, is_firing[lines.lasts].tolist()))
        return _Course(is_firing * np.int8(_FIRING), statuses, memories)

    def _announce(
        self, alert: Alert, batch: ReportBatch, lines: Timelines, before: _Course, after: _Course
    ) -> list[Transition]:
        """The transitions to send. Also sets `is_unsent` in the statuses of `after`."""
        codes, previous = after.codes, lines.before(after.codes, before.codes)
        is_firing, is_muted = codes == _FIRING, np.zeros(len(codes), bool)
        if self.muted_before is not None:
            is_muted = self._clock.times_of(batch.counts, lines.rows) < self.muted_before
        has_turned = is_firing != (previous == _FIRING)
        was_unsent = _flags(map(attrgetter("is_unsent"), before.statuses))
        is_unsent = lines.latch(is_firing & is_muted & has_turned, is_firing & is_muted, was_unsent)
        for line in np.flatnonzero(was_unsent | is_unsent[lines.lasts]).tolist():
            if (status := after.statuses[line]) is not _OK:
                after.statuses[line] = status._replace(is_unsent=is_unsent.item(lines.lasts[line]))

        # An alert that began while muted and still fires afterwards is sent as if it began now.
        is_late = is_firing & lines.before(is_unsent, was_unsent)
        has_ended = (codes == 0) & (previous != 0)
        told = np.flatnonzero(has_ended | ((has_turned | is_late) & ~is_muted))
        if not len(told):
            return []
        rows = lines.rows[told]
        columns = (
            rows.tolist(),
            repeat(alert.name),
            _STATES[codes[told]].tolist(),
            _STATES[np.where(is_late, 0, previous)[told]].tolist(),
            lines.keys_at(told),
            batch.counts.windows[rows].tolist() if batch.spec.window else repeat(None),
            *map(repeat, (alert.labels, alert.annotations, None)),
            self._clock.times_of(batch.counts, rows).tolist(),
            is_muted[told].tolist(),
        )
        return list(map(Transition._make, zip(*columns, strict=False)))

    def _keep(
        self, alert: Alert, batch: ReportBatch, lines: Timelines, before: _Course, after: _Course
    ) -> list[Transition]:
        """Store each key's new state, and return transitions that end forgotten keys' alerts."""
        ends, is_open = [], np.ones(len(lines.keys), bool)
        for (row, each), line in zip(batch.forgotten, lines.cut_short, strict=True):
            if line is not None and is_open[line]:
                is_open[line] = False
                self._set(alert.name, [each.key], [after.statuses[line]])
            if end := self._end(alert, each.key, "key forgotten"):
                time = self._clock.time_of(each)
                is_muted = self.muted_before is not None and time < self.muted_before
                ends.append(end._replace(row=row, window=each.window, time=time, is_muted=is_muted))
        for store, olds, news in (
            (self._set, before.statuses, after.statuses),
            (self._remember, before.memories, after.memories),
        ):
            if any(is_new := (is_open & _flags(map(ne, olds, news))).tolist()):
                store(alert.name, list(compress(lines.keys, is_new)), list(compress(news, is_new)))
        return ends

    def _states(
        self, name: str, rows: Rows, judged: Ints, codes: NDArray[np.int8], ends: list[Transition]
    ) -> list[str]:
        """The alert's state in each report. A partial window shows the key's previous state."""
        by_row = np.zeros(len(rows), np.int8)
        by_row[judged] = codes
        states: list[str] = _STATES[by_row].tolist()
        ended = {end.key: end for end in ends}
        for row in np.flatnonzero(rows.is_partial).tolist():
            end = ended.get(key := rows.keys[rows.key_places.item(row)])
            is_ended_later = end and end.row > row
            status = self._statuses.get((name, key), _OK)
            states[row] = end.previous if end and is_ended_later else status.state
        return states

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

    def _memory_entries(self, name: str, keys: Collection[Key]) -> Iterator[Entry]:
        names = zip(repeat("incident"), keys, repeat(name))
        return zip(names, map(self._memories[name].get, keys), strict=True)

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
        """Reset a key's alert to `ok`, and return the transition that ends any page for it."""
        if key in self._memories[alert.name]:
            self._remember(alert.name, [key], [None])
        old = self._statuses.get((alert.name, key), _OK)
        if old is _OK:
            return None
        self._set(alert.name, [key], [_OK])
        texts = alert.labels, alert.annotations
        return Transition(0, alert.name, "ok", old.state, key, None, *texts, reason)

    def _hold(self, end: Transition | None) -> None:
        if end:
            self._ended[end.alert, end.key] = end
            self._unsaved_ends.add((end.alert, end.key))

    def _set(self, name: str, keys: list[Key], statuses: list[AlertStatus]) -> None:
        places, raised = list(zip(repeat(name), keys)), len(self._statuses)
        olds = [old.state for old in map(self._statuses.pop, places, repeat(_OK))]
        is_raised = map(is_not, statuses, repeat(_OK))
        self._statuses.update(compress(zip(places, statuses, strict=True), is_raised))
        self._raised[name] += len(self._statuses) - raised
        self.firing[name] += [new.state for new in statuses].count("firing") - olds.count("firing")
        self._unsaved.update(places)

    def _remember(self, name: str, keys: list[Key], memories: list[Any]) -> None:
        """Store what a built-in rule remembers of each key. None deletes the key's memory."""
        own = self._memories[name]
        own.update(zip(keys, memories, strict=True))
        for key in compress(keys, map(is_, memories, repeat(None))):
            del own[key]
        self._unsaved_memories[name].update(keys)


def _flags(values: Iterable[bool]) -> Bools:
    return np.fromiter(values, bool)


def _codes(statuses: list[AlertStatus]) -> NDArray[np.int8]:
    return np.fromiter(map(_CODES.__getitem__, map(attrgetter("state"), statuses)), np.int8)


def _evidence(alert: Alert, batch: ReportBatch, holds: Bools) -> tuple[Bools, Bools, Bools, Bools]:
    """Four flags for each report: `when` holds; `when` holds without relying on an empty window or
    span; `when` reads an empty one; and `until` holds and reads no empty one."""
    assert alert.condition
    is_empty = batch.reads_empty(alert.condition)
    # An empty window's measures are just the prior's, so they can't keep an alert raised.
    certain = batch.where(alert.condition, hides_empty=True) if is_empty.any() else holds
    may_end = np.zeros(len(holds), bool)
    if alert.until:
        may_end = batch.where(alert.until) & ~batch.reads_empty(alert.until)
    return holds, certain, is_empty, may_end


def _meaning(alert: Alert) -> str:
    return canonical(replace(alert, labels=(), annotations=()))
