"""When each key's alerts began to fire, and when they ended."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import orjson

from bbstream.engine import Key
from bbstream.runtime.alerting.notifications import fired_at
from bbstream.runtime.checkpoint import OPEN_PAGE

_MOST_ENDED = 1000  # how many ended incidents are kept, for all of a pipeline's keys together


class Incident(NamedTuple):
    """The time from an alert's `firing` to its next `ok`, which is as long as a page lasts."""

    alert: str
    start: int | None  # None if it began before this process did, and no page recorded when
    end: int | None = None


class Incidents:
    """Each key's open and recent incidents. Not thread-safe: `ReportCache` holds its own lock."""

    def __init__(self) -> None:
        self._open: dict[Key, dict[str, int | None]] = {}
        self._ended: deque[tuple[Key, Incident]] = deque(maxlen=_MOST_ENDED)

    def move(self, key: Key, states: Mapping[str, str], time: int, *, is_recalled: bool) -> None:
        """Take in a key's alert states as of `time`. An alert that is left out has ended."""
        starts = self._open.pop(key, {})
        for alert in [alert for alert in starts if states.get(alert, "ok") == "ok"]:
            self._ended.append((key, Incident(alert, starts.pop(alert), time)))
        for alert, state in states.items():
            if state == "firing":
                starts.setdefault(alert, None if is_recalled else time)
        if starts:
            self._open[key] = starts

    def date_from_pages(self, entries: Mapping[str, bytes]) -> None:
        """Date restored incidents from their open pages, since alerts are saved without times."""
        for name in entries if self._open else ():
            if name.startswith(OPEN_PAGE):
                page = orjson.loads(entries[name])[0]
                starts = self._open.get(tuple(page["message"]["key"].values()), {})
                if starts.get(alert := page["message"]["alert"], 0) is None:
                    starts[alert] = fired_at(page)

    def starts(self, key: Key) -> dict[str, int | None]:
        """When each of the key's open incidents began, by alert."""
        return dict(self._open.get(key, {}))

    def of(self, key: Key) -> list[Incident]:
        """The key's open incidents, and then its ended ones, the most recently ended first."""
        ended = (incident for own, incident in reversed(self._ended) if own == key)
        return [*(Incident(*each) for each in self.starts(key).items()), *ended]
