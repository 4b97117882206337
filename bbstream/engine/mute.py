"""Tells which reports are too old for their alerts to be news."""

import numpy as np

from bbstream.engine.counts import Forgotten, KeyCounts
from bbstream.events.model import NO_STAMP, Events
from bbstream.spec.model import Window


class Mute:
    """A report's time is its window's end, or else that of the event that set it off."""

    def __init__(self, before: int, window: Window | None) -> None:
        self._before = before
        self._window = window
        self._times = np.zeros(0, np.int64)  # of the last batch, by row
        self._newest: int | None = None

    def see(self, events: Events) -> None:
        if self._window or events.accepted.is_empty():
            return
        rows = events.accepted["row"].to_numpy()
        self._times = np.full(rows.max() + 1, NO_STAMP)
        if "time" in events.accepted:
            self._times[rows] = events.accepted["time"].to_numpy()
        elif events.stamps is not None:
            self._times[rows] = events.stamps[rows]
        self._newest = int(self._times[rows].max())

    def is_old(self, report: KeyCounts | Forgotten) -> bool:
        time = self._newest
        if self._window:
            time = self._window.end(report.window)
        elif isinstance(report, KeyCounts) and report.row is not None:
            time = int(self._times[report.row])
        return time is not None and time < self._before
