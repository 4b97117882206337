"""What the pictures need from the events, gathered in one pass without keeping them."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from bbstream.bayes import Arms, Posterior, PosteriorSet
from bbstream.bayes.arrays import Floats
from bbstream.charts.firing import FiringPeriods
from bbstream.engine import Engine, Key, KeyCounts, KeyPriors
from bbstream.errors import UsageError
from bbstream.events.model import Events, key_columns
from bbstream.runtime.offline import report_batches
from bbstream.spec.model import AtEnd, Spec, Window
from bbstream.spec.priors import Prior

# As many lines as colour can tell apart. With more keys, nobody's history is kept.
MAX_LINES = 8
_POINTS = 600
_POINTS_PER_DECADE = 100
_COUNTS = ("successes", "failures")


class History(NamedTuple):
    """A key's counts as they stood at each place: a time in µs, or else a number of events."""

    places: Floats
    successes: Floats
    failures: Floats


class PlotData:
    """`other_priors` are drawn beside the spec's own, each under its name."""

    def __init__(
        self, spec: Spec, batches: Iterable[Events], other_priors: Mapping[str, Prior] = {}
    ) -> None:
        if len(other_priors) >= MAX_LINES:
            raise UsageError(f"At most {MAX_LINES - 1} more priors can be told apart.")
        self.spec = spec
        self.other_priors = other_priors
        self.firing = FiringPeriods(spec)
        # Only alerts depend on how often a key is reported.
        emit = spec.emit if spec.window or spec.alerts else AtEnd()
        engine = Engine(replace(spec, report=(), emit=emit))
        if spec.window:
            self.latest, self.histories = _by_window(self._counts(engine, batches), spec.window)
        elif spec.has_memory:  # what its events add is known only to the engine
            self.latest, self.histories = _last_of_each(self._counts(engine, batches)), {}
        else:
            tracker = _Fading(spec.halflife) if spec.halflife else _Growing()
            self.latest = _last_of_each(self._counts(engine, _watched(spec, batches, tracker)))
            keys = [report.key for report in self.latest if report.successes + report.failures]
            is_few = len(self.latest) <= MAX_LINES
            self.histories = {key: tracker.history(key) for key in keys} if is_few else {}
        if self.latest:
            engine.check_baseline()

    @property
    def is_by_time(self) -> bool:
        """Whether a history's places are times."""
        return bool(self.spec.window or self.spec.halflife)

    def palette(self, group: list[KeyCounts]) -> list[KeyCounts]:
        """The keys that share out the colours. A key keeps its colour from panel to panel."""
        return self.latest if len(self.latest) <= MAX_LINES else group

    def objectives(self, reports: Sequence[KeyCounts]) -> list[float]:
        """One for each report, or none."""
        found = (self.posterior(report).objective for report in reports)
        return [objective for objective in found if objective is not None]

    def _counts(self, engine: Engine, batches: Iterable[Events]) -> Iterator[KeyCounts]:
        for batch in report_batches(engine, batches):
            self.firing.note(batch)
            yield from batch.counts

    def posterior(self, report: KeyCounts) -> Posterior:
        counts = np.array([[report.successes], [report.failures]], float)
        return KeyPriors(self.spec, [report.key]).of(0, counts[0], counts[1])

    def posteriors(
        self, reports: Sequence[KeyCounts], arms: Arms | None = None
    ) -> Posterior | PosteriorSet:
        counts = np.array([(report.successes, report.failures) for report in reports], float)
        priors = KeyPriors(self.spec, [report.key for report in reports])
        return priors.posterior(counts[:, 0], counts[:, 1], arms)


class _Growing:
    """Running totals, kept at steps that are even on a logarithmic axis."""

    def __init__(self) -> None:
        self._totals: dict[Key, Floats] = defaultdict(lambda: np.zeros((1, 2)))

    def add(self, key: Key, events: pl.DataFrame) -> None:
        kept = self._totals[key]
        running = kept[-1] + events.select(_COUNTS).to_numpy().cumsum(axis=0, dtype=float)
        totals = np.vstack([kept, running])
        step = np.floor(np.log10(totals[:, 0] + totals[:, 1] + 1) * _POINTS_PER_DECADE)
        self._totals[key] = totals[np.append(step[1:] != step[:-1], True)]

    def history(self, key: Key) -> History:
        successes, failures = self._totals[key][1:].T
        return History(successes + failures, successes, failures)


class _Fading:
    """Faded counts in slices of time, which merge as the span grows."""

    def __init__(self, halflife: int) -> None:
        self._halflife = halflife
        self._slices: dict[Key, list[pl.DataFrame]] = defaultdict(list)

    def add(self, key: Key, events: pl.DataFrame) -> None:
        time, counts = pl.col("time"), pl.col(_COUNTS)
        frame = pl.concat([*self._slices[key], events.select(time, counts.cast(pl.Float64))])
        width = 2 ** int(np.ptp(frame["time"].to_numpy()) // _POINTS).bit_length()
        faded = counts * 2.0 ** ((time - time.max()) / self._halflife)
        merged = frame.group_by(slice=time // width).agg(time.max(), faded.sum())
        self._slices[key] = [merged.drop("slice").sort("time")]

    def history(self, key: Key) -> History:
        table = self._slices[key][0].to_numpy(writable=True)
        for earlier, later in pairwise(table):
            later[1:] += earlier[1:] * 2 ** ((earlier[0] - later[0]) / self._halflife)
        return History(*table.T)


def _last_of_each(reports: Iterable[KeyCounts]) -> list[KeyCounts]:
    return list({report.key: report for report in reports}.values())


def _watched(
    spec: Spec, batches: Iterable[Events], tracker: _Growing | _Fading
) -> Iterator[Events]:
    columns = key_columns(spec)
    keys: set[Key] = set()
    for events in batches:
        accepted = events.accepted
        if columns and len(keys) <= MAX_LINES:
            keys.update(accepted.select(columns).unique().head(MAX_LINES + 1).iter_rows())
        if accepted.height and len(keys) <= MAX_LINES:
            parts = accepted.partition_by(columns, as_dict=True) if columns else {(): accepted}
            for key, part in parts.items():
                tracker.add(key, part)
        yield events


def _by_window(
    reports: Iterable[KeyCounts], window: Window
) -> tuple[list[KeyCounts], dict[Key, History]]:
    """Each key's fullest window that holds its last event, and its history."""
    recent: dict[Key, deque[KeyCounts]] = defaultdict(
        lambda: deque(maxlen=window.size // window.step)
    )
    rows: dict[Key, list[tuple[float, float, float]]] = defaultdict(list)
    for report in reports:
        if report.window is not None and report.successes + report.failures:
            recent[report.key].append(report)
            if len(recent) <= MAX_LINES:
                end = window.end(report.window)
                rows[report.key].append((end, report.successes, report.failures))
    # The windows after that one reach past the key's events, and only hold fewer of them.
    ends = {key: len(row) - len(recent[key]) + 1 for key, row in rows.items()}
    latest = [last[0] for last in recent.values()]
    if len(latest) > MAX_LINES:
        return latest, {}
    return latest, {key: _thinned(np.array(row[: ends[key]], float)) for key, row in rows.items()}


def _thinned(table: Floats) -> History:
    """The best and the worst of each run of windows, so that no outage is dropped."""
    odds = (table[:, 1] + 1) / (table[:, 2] + 1)
    runs = np.array_split(np.arange(len(table)), min(len(table), _POINTS))
    kept = np.unique([run[[odds[run].argmin(), odds[run].argmax()]] for run in runs])
    return History(*table[kept].T)
