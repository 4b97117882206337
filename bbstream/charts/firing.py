"""When each alert fired, in the places of a history: times, or else numbers of events."""

import math
from collections import defaultdict

from bbstream.engine import Key, ReportBatch
from bbstream.spec.model import Spec

Period = tuple[float, float]  # its end is infinite if it is still firing


class FiringPeriods:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._periods: dict[tuple[Key, str], list[Period]] = defaultdict(list)

    def note(self, batch: ReportBatch) -> None:
        for change in batch.changes:
            if "firing" not in (change.state, change.previous):
                continue
            periods, place = self._periods[change.key, change.alert], float(change.time)
            if not (self._spec.window or self._spec.halflife):
                # A key that is forgotten has no report to say how many events it had.
                counts = None if change.reason else batch.counts[change.row]
                place = counts.successes + counts.failures if counts else periods[-1][0]
            if change.state == "firing":
                periods.append((place, math.inf))
            else:
                periods[-1] = periods[-1][0], place

    def of(self, key: Key) -> dict[str, list[Period]]:
        """The alerts that ever fired for the key, in the spec's order."""
        names = (alert.name for alert in self._spec.alerts)
        return {name: self._periods[key, name] for name in names if (key, name) in self._periods}

    def at_end(self, key: Key) -> list[str]:
        return [name for name, periods in self.of(key).items() if periods[-1][1] == math.inf]
