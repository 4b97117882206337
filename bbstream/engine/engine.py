"""The one evaluator: events in, reports out.

Feeding only counts. Reports are then taken in chunks of bounded size, and state may be saved
between chunks whenever `counts.can_save`: what is still owed is owed again after a restore.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

import polars as pl

from bbstream.engine.alerts import Alerts
from bbstream.engine.moments import Entry, Group
from bbstream.engine.reports import Report, Reports, as_dicts
from bbstream.engine.sheet import Sheet
from bbstream.engine.totals import Totals
from bbstream.engine.watermark import Watermark
from bbstream.engine.windows import Windows
from bbstream.errors import BbstreamError
from bbstream.events.model import Events, key_columns
from bbstream.spec.model import SECOND, EveryEvents, EveryInterval, Spec

MAX_KEYS = 1_000_000
_MAX_TRIALS = 9 * 10**18  # so that every count fits 64 bits
TOO_MANY_TRIALS = "The counts add up to more than 9e18 trials, the limit."
_MAX_AHEAD = 3600 * SECOND
_REPORTS_PER_CHUNK = 10_000
_NUMBERS_PER_CHUNK = 1_000_000


@dataclass
class Course:
    """What a pipeline remembers apart from its keys."""

    watermark: Watermark = field(default_factory=Watermark)
    next_emission: int | None = None
    aggregated_trials: int = 0
    has_seen_baseline: bool = False


class Engine:
    def __init__(self, spec: Spec, *, is_live: bool = False, max_keys: int = MAX_KEYS) -> None:
        self.spec = spec
        self.is_live = is_live
        self.course = Course()
        self.counts = Windows(spec, spec.window) if spec.window else Totals(spec)
        self.alerts = Alerts(spec.alerts)
        self._max_keys = max_keys

    def feed(self, events: Events, now: int) -> Events:
        """Count a batch. Return it with its late and future-dated events moved to `rejected`."""
        if self.is_live and self.spec.is_timed:
            events = _without_future(events, now)
        self._check_trials(events.accepted)
        if isinstance(self.counts, Windows):
            late = self.counts.count(events.accepted, self._watermarks(events, now))
            events = _rejecting(events, late, "is late: its windows have closed")
            self.counts.close_until(self.course.watermark.time)
        elif events.accepted.height:
            # Live, reports are due every second anyway.
            room = 0 if self.is_live else self._max_keys - len(self.counts)
            self.counts.count(events.accepted, room)
        self._check_keys()
        self._look_for_baseline(events.accepted)
        return events

    def tick(self, now: int, caught_up: Mapping[str, bool]) -> None:
        """Let wall time pass: idle partitions release windows, and timed reports fall due."""
        if isinstance(self.counts, Windows):
            if self.is_live:
                self.course.watermark.tick(now, caught_up)
                self.counts.close_until(self.course.watermark.time)
        elif interval := self._emission_interval():
            due = self.course.next_emission
            is_due = due is not None and now >= due and not self.counts.is_behind
            if is_due:
                self.counts.queue(changed=True)
            # The last case is a shorter interval after an edit, or a clock set back.
            if is_due or due is None or due > now + interval:
                self.course.next_emission = now + interval

    def edit(self, spec: Spec) -> None:
        """Go on under a spec that counts the same things."""
        self.counts.edit(spec)
        self.spec = spec
        self.alerts.edit(spec.alerts)
        if self.is_live and isinstance(self.counts, Totals):
            self.counts.queue(outdated=True)

    def finish(self) -> None:
        """The input has ended for good, so everything unreported falls due."""
        if isinstance(self.counts, Windows):
            watermark = self.course.watermark
            watermark.time = max(watermark.time, self.counts.close_all(watermark.furthest))
        else:
            self.counts.admit_prior()
            self.counts.queue(changed=True, outdated=True)

    def pause(self, now: int) -> None:
        """The input has ended for now. Open windows and partial `every N` counts wait for more."""
        if isinstance(self.counts, Windows):
            watermark = self.course.watermark
            if not self.is_live:
                watermark.time = max(watermark.time, min(watermark.furthest, now))
            self.counts.close_until(watermark.time)
        else:
            self.counts.admit_prior()
            self.counts.queue(changed=not isinstance(self.spec.emit, EveryEvents), outdated=True)

    def take(self) -> Reports | None:
        """The next chunk of reports that are due, if any."""
        room = self._chunk_size()
        groups: list[Group] = []
        for group in self.counts.take():
            groups.append(group)
            room -= len(group)
            if room <= 0:
                break
        if not groups:
            return None
        sheet = Sheet(self.spec, groups)
        return Reports(sheet, self.alerts.review(sheet))

    def drain(self) -> Iterator[Reports]:
        return iter(self.take, None)

    def drain_dicts(self) -> list[Report]:
        return [report for chunk in self.drain() for report in as_dicts(chunk.frame)]

    def entries(self, *, changed_only: bool) -> Iterator[Entry]:
        parts = (self.counts, self.alerts)
        return chain.from_iterable(part.entries(changed_only=changed_only) for part in parts)

    def mark_saved(self) -> None:
        self.counts.mark_saved()
        self.alerts.mark_saved()

    def _emission_interval(self) -> int | None:
        if isinstance(self.spec.emit, EveryInterval):
            return self.spec.emit.duration
        return SECOND if self.spec.emit is None and self.is_live else None

    def _chunk_size(self) -> int:
        width = sum(
            value
            for item in self.spec.report
            for name, value in item.measure.arguments
            if name == "M" and isinstance(value, int)
        )
        return min(_REPORTS_PER_CHUNK, _NUMBERS_PER_CHUNK // (width + 1) + 1)

    def _watermarks(self, events: Events, now: int) -> pl.Series:
        """Move time on by a batch, and return the watermark as of each accepted event."""
        watermark, accepted = self.course.watermark, events.accepted
        timed = accepted.select("row", "time")
        if events.filtered.height:
            passing = events.filtered.select("row", "time").drop_nulls()
            if self.is_live:
                passing = passing.filter(pl.col("time") <= now + _MAX_AHEAD)
            timed = pl.concat([timed, passing], how="vertical_relaxed")
        if not self.is_live:
            if timed.height:
                watermark.note(int(timed["time"].to_numpy().max()))
            return pl.Series([watermark.time]).new_from_index(0, accepted.height)
        rows, times = timed["row"].to_numpy(), timed["time"].to_numpy()
        order = rows.argsort(kind="stable")
        marks = times.copy()
        marks[order] = watermark.follow(rows[order], times[order], events.partitions, now)
        return pl.Series(marks[: accepted.height])

    def _check_trials(self, accepted: pl.DataFrame) -> None:
        if self.spec.counts:
            for column in ("successes", "failures"):
                self.course.aggregated_trials += int(accepted[column].cast(pl.Int128).sum())
            if self.course.aggregated_trials > _MAX_TRIALS:
                raise BbstreamError(TOO_MANY_TRIALS)

    def _check_keys(self) -> None:
        if max(len(self.counts), self.alerts.keys_per_alert) > self._max_keys:
            fields = ", ".join(field.name for field in self.spec.key_fields)
            raise BbstreamError(
                f"`by {fields}` has made more than {self._max_keys:,} keys, the limit. "
                "A field that differs in every event, such as an ID, is no use as a key. "
                "If there really are that many, raise --max-keys (max_keys in Python)."
            )

    def _look_for_baseline(self, accepted: pl.DataFrame) -> None:
        if self.spec.compare and self.spec.compare.baseline is not None:
            arms = accepted[key_columns(self.spec)[-1]]
            self.course.has_seen_baseline |= (arms == self.spec.compare.baseline).any()


def _without_future(events: Events, now: int) -> Events:
    is_ahead = events.accepted["time"] > now + _MAX_AHEAD
    if not is_ahead.any():
        return events
    return _rejecting(
        events, events.accepted.filter(is_ahead), "is more than 1h ahead of the clock"
    )


def _rejecting(events: Events, rows: pl.DataFrame, complaint: str) -> Events:
    if rows.is_empty():
        return events
    time = pl.from_epoch("time", "us").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
    rejected = rows.select("row", reason=pl.lit("time ") + time + f" {complaint}")
    return replace(
        events,
        accepted=events.accepted.join(rows, on="row", how="anti", maintain_order="left"),
        rejected=pl.concat([events.rejected, rejected], how="vertical_relaxed").sort("row"),
    )
