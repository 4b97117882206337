"""Each alert's state for each key. Only keys that are not `ok` take memory."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from bbstream.engine.batch import ReportBatch, Transition
from bbstream.engine.counts import Key, KeyCounts
from bbstream.engine.protocols import Entry
from bbstream.spec.model import Alert
from bbstream.spec.revision import canonical


class AlertStatus(NamedTuple):
    state: str
    streak: int  # reports in a row in which the condition held
    edition: int


_OK = AlertStatus("ok", 0, 0)


class Alerts:
    """A `Stateful` part, which moves on with each report that is made."""

    kinds: tuple[str, ...] = ("alert",)

    def __init__(self, alerts: tuple[Alert, ...]) -> None:
        self._alerts = alerts
        # An edit raises an alert's edition, which ends all its streaks without rewriting them.
        self.editions = {alert.name: 0 for alert in alerts}
        self.firing: Counter[str] = Counter()
        self._statuses: dict[tuple[str, Key], AlertStatus] = {}
        self._unsaved: set[tuple[str, Key]] = set()

    @property
    def keys_per_alert(self) -> int:
        """How many keys are not `ok`, on average. They outlive their windows."""
        return len(self._statuses) // max(1, len(self._alerts))

    def edit(self, alerts: tuple[Alert, ...]) -> None:
        """An unchanged alert goes on. A changed one counts afresh, but its last state stands
        until its next report, so that whoever was told `firing` hears when that ends."""
        unchanged = {canonical(alert) for alert in self._alerts}
        for alert in alerts:
            if canonical(alert) not in unchanged:
                self.editions[alert.name] = self.editions.get(alert.name, -1) + 1
        self._alerts = alerts
        names = {alert.name for alert in alerts}
        for place in [place for place in self._statuses if place[0] not in names]:
            self._set(place, _OK)

    def forget(self, keys: Collection[Key]) -> None:
        for place in ((alert.name, key) for alert in self._alerts for key in keys):
            self._set(place, _OK)

    def review(self, batch: ReportBatch) -> None:
        """Fill in the batch's alert states and transitions."""
        transitions = []
        has_silence = any(_is_silence(counts) for counts in batch.counts) if self._alerts else False
        for alert in self._alerts:
            holds = batch.holds(alert.condition)
            # An empty window's measures are just the prior's, so they can't keep an alert raised.
            certain = batch.holds(alert.condition, hides_empty=True) if has_silence else holds
            states = batch.alert_states[alert.name] = []
            for row, counts in enumerate(batch.counts):
                old = self._statuses.get((alert.name, counts.key), _OK)
                if old is not _OK and _is_silence(counts) and not certain[row]:
                    new = AlertStatus("no_data", 0, 0)
                else:
                    new = self._step(alert, old, counts.is_fresh) if holds[row] else _OK
                if new != old:
                    self._set((alert.name, counts.key), new)
                    if (old.state == "firing") != (new.state == "firing"):
                        transitions.append(Transition(row, alert.name, new.state, old.state))
                states.append(new.state)
        batch.transitions = sorted(transitions)

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        if keys is None:
            return map(self._entry, self._statuses)
        places = ((alert.name, key) for alert in self._alerts for key in keys)
        return (self._entry(place) for place in places if place in self._statuses)

    def changes(self) -> Iterator[Entry]:
        return map(self._entry, self._unsaved)

    def mark_saved(self) -> None:
        self._unsaved = set()

    def restore(self, entries: Iterable[Entry]) -> None:
        for (_, fields, name), status in entries:
            self._set((name, tuple(fields)), AlertStatus(*status))
        self.mark_saved()

    def _entry(self, place: tuple[str, Key]) -> Entry:
        (name, key), status = place, self._statuses.get(place)
        return ("alert", key, name), status and (status.state, status.streak, status.edition)

    def _step(self, alert: Alert, old: AlertStatus, is_fresh: bool) -> AlertStatus:
        edition = self.editions[alert.name]
        streak = old.streak if old.edition == edition else 0
        streak = min(max(streak + is_fresh, 1), alert.reports)
        return AlertStatus("firing" if streak == alert.reports else "pending", streak, edition)

    def _set(self, place: tuple[str, Key], status: AlertStatus) -> None:
        old = self._statuses.pop(place, _OK)
        if status is not _OK:
            self._statuses[place] = status
        self.firing[place[0]] += (status.state == "firing") - (old.state == "firing")
        self._unsaved.add(place)


def _is_silence(counts: KeyCounts) -> bool:
    return counts.window is not None and counts.events == 0
