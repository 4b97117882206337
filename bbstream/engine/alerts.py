"""Each alert's state for each key. Only keys that are not `ok` take memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from bbstream.engine.moments import Entry, Key, Moment
from bbstream.engine.sheet import Sheet
from bbstream.spec.model import Alert


class Transition(NamedTuple):
    row: int
    alert: str
    state: str
    previous: str


class _Mark(NamedTuple):
    state: str
    streak: int  # reports in a row in which the condition held
    edition: int


_OK = _Mark("ok", 0, 0)


class Alerts:
    def __init__(self, alerts: tuple[Alert, ...]) -> None:
        self._alerts = alerts
        # An edit raises an alert's edition, which ends all its streaks without rewriting them.
        self.editions = {alert.name: 0 for alert in alerts}
        self.firing: Counter[str] = Counter()
        self._marks: dict[tuple[str, Key], _Mark] = {}
        self._unsaved: set[tuple[str, Key]] = set()

    @property
    def keys_per_alert(self) -> int:
        """How many keys are not `ok`, on average. They outlive their windows."""
        return len(self._marks) // max(1, len(self._alerts))

    def edit(self, alerts: tuple[Alert, ...]) -> None:
        """An unchanged alert goes on. A changed one counts afresh, but its last state stands
        until its next report, so that whoever was told `firing` hears when that ends."""
        unchanged = {repr(alert) for alert in self._alerts}
        for alert in alerts:
            if repr(alert) not in unchanged:
                self.editions[alert.name] = self.editions.get(alert.name, -1) + 1
        self._alerts = alerts
        names = {alert.name for alert in alerts}
        for place in [place for place in self._marks if place[0] not in names]:
            self._set(place, _OK)

    def review(self, sheet: Sheet) -> list[Transition]:
        """Fill in the sheet's alert states, and return the changes to or from `firing`."""
        transitions = []
        has_silence = (
            any(_is_silence(moment) for moment in sheet.moments) if self._alerts else False
        )
        for alert in self._alerts:
            holds = sheet.holds(alert.condition)
            # In an empty window, measures only echo the prior. They can't sustain an alert.
            certain = sheet.holds(alert.condition, on_counts_alone=True) if has_silence else holds
            states = sheet.alert_states[alert.name] = []
            for row, moment in enumerate(sheet.moments):
                old = self._marks.get((alert.name, moment.key), _OK)
                if old is not _OK and _is_silence(moment) and not certain[row]:
                    new = _Mark("no_data", 0, 0)
                else:
                    new = self._step(alert, old, moment.is_fresh) if holds[row] else _OK
                if new != old:
                    self._set((alert.name, moment.key), new)
                    if (old.state == "firing") != (new.state == "firing"):
                        transitions.append(Transition(row, alert.name, new.state, old.state))
                states.append(new.state)
        return sorted(transitions)

    def entries(self, *, changed_only: bool) -> Iterator[Entry]:
        for name, key in self._unsaved if changed_only else self._marks:
            mark = self._marks.get((name, key))
            yield ("alert", key, name), tuple(mark) if mark else None

    def mark_saved(self) -> None:
        self._unsaved = set()

    def restore(self, entries: Iterable[tuple[list[Any], Any]]) -> None:
        for (_, fields, name), mark in entries:
            self._set((name, tuple(fields)), _Mark(*mark))
        self.mark_saved()

    def _step(self, alert: Alert, old: _Mark, is_fresh: bool) -> _Mark:
        edition = self.editions[alert.name]
        streak = old.streak if old.edition == edition else 0
        streak = min(max(streak + is_fresh, 1), alert.reports)
        return _Mark("firing" if streak == alert.reports else "pending", streak, edition)

    def _set(self, place: tuple[str, Key], mark: _Mark) -> None:
        old = self._marks.pop(place, _OK)
        if mark is not _OK:
            self._marks[place] = mark
        self.firing[place[0]] += (mark.state == "firing") - (old.state == "firing")
        self._unsaved.add(place)


def _is_silence(moment: Moment) -> bool:
    return moment.window is not None and moment.events == 0
