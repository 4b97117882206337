"""The event time that a report stands for."""

import numpy as np

from bbstream.bayes.arrays import Ints
from bbstream.engine.counts import Forgotten, KeyCounts
from bbstream.engine.rows import Rows
from bbstream.events.model import NO_STAMP, Events
from bbstream.spec.model import Window


class ReportClock:
    """A report's time is its window's end, or else the time of the event that triggered it."""

    def __init__(self, window: Window | None) -> None:
        self._window = window
        self._times = np.zeros(0, np.int64)  # of the last batch's events, by row
        self._newest = NO_STAMP

    def see(self, events: Events) -> None:
        if self._window or events.accepted.is_empty():
            return
        times, rows = events.times(), events.accepted["row"].to_numpy()
        self._times = np.full(rows.max() + 1, NO_STAMP)
        self._times[rows] = times
        self._newest = int(times.max())

    def time_of(self, report: KeyCounts | Forgotten) -> int:
        """The report's time. If that is unknown, `NO_STAMP`, which is later than any real time."""
        if self._window:
            return int(self._window.end(report.window))
        row = report.row if isinstance(report, KeyCounts) else None
        if row is not None and 0 <= row < len(self._times):
            return int(self._times[row])
        return self._newest

    def times_of(self, reports: Rows, rows: Ints) -> Ints:
        if self._window:  # reading one column is far quicker than building the reports
            return np.asarray(self._window.end(reports.windows[rows]))
        return np.array([self.time_of(reports[row]) for row in rows.tolist()], np.int64)
