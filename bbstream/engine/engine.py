"""Evaluates a spec for every host (a pipeline, Spark and so on): events go in, reports come out.

    events → stages → limits → preaggregator → aggregator → emit policy → report batch → alerts

Lifecycle
---------
1. Make an engine, or `restore` one.
2. For as long as the input lasts, in any order:
   - `tick`, whether or not events came, and before the `feed` of the same poll;
   - `feed` a batch, unless `has_due`: reports must not fall behind the counts;
   - `edit` the spec;
   - `take` one batch of the reports that those calls have made due;
   - while `can_save`, store `changes` and then `mark_saved`. What is due then is due again after
     a restore, so a commit need not wait for the last batch;
   - `peek`, `recall`, `fork` or `snapshot`, which change nothing.
3. `finish` if the input has ended for good, or `pause` if state is saved for a later run. Then
   `take` until nothing is left.

No call blocks, and an engine is not thread-safe. After a `BbstreamError`, drop it. Hosts that
count in one place and hold keys in another use `DistributedEngine`.
"""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.engine import batching, saving
from bbstream.engine.alerts import Alerts
from bbstream.engine.batch import ReportBatch
from bbstream.engine.clock import ReportClock
from bbstream.engine.clusters import Clusters
from bbstream.engine.combiner import make_preaggregator
from bbstream.engine.counts import Forgotten, Key
from bbstream.engine.emit import Due, EmitPolicy
from bbstream.engine.frames import Report, as_dicts
from bbstream.engine.limits import MAX_KEYS, HeldSlots, WindowSlots, arm_limit, key_limit
from bbstream.engine.protocols import Aggregator, Preaggregator, Stateful
from bbstream.engine.segments import split_outcomes
from bbstream.engine.stages import apply_stages
from bbstream.engine.strata import Strata
from bbstream.engine.totals import Totals
from bbstream.engine.units import UnitCounts, Units
from bbstream.engine.watermark import EngineMetadata, Watermark
from bbstream.engine.weighing import Weighing
from bbstream.engine.windows import Windows
from bbstream.errors import BbstreamError
from bbstream.events.model import Events, key_columns
from bbstream.events.outcomes import is_wide
from bbstream.events.warnings import InputWarning
from bbstream.spec.edits import removed_outcomes
from bbstream.spec.model import Spec


class Engine:
    """Runs one spec. Closing windows as events come, and timed reports, are for live input only."""

    def __init__(
        self,
        spec: Spec,
        *,
        is_live: bool = False,
        will_resume: bool = False,
        max_keys: int = MAX_KEYS,
        metadata: EngineMetadata | None = None,
    ) -> None:
        self.spec = spec
        self._is_live = is_live
        self._checks_arms = not is_live
        self._is_endless = is_live or will_resume
        self._metadata = metadata or EngineMetadata()
        # Counts the live events that each limit has rejected, under that limit's warning text.
        self.over_limit: Counter[str] = Counter()
        self._preaggregator = make_preaggregator(
            spec, self._metadata, max_keys, self.over_limit if is_live else None
        )
        self._key_limit = key_limit(spec, max_keys)
        # A caller that reads only alert changes may set this to get far larger batches.
        self.reports_per_batch: int | None = None
        self._most_reports = batching.most_reports(spec)
        self._restored_keys = 0  # restored keys may exceed the limit, but then none may be added
        self._weighing = _weighing_of(spec, is_live=is_live)
        self._aggregator: Aggregator
        self._slots: HeldSlots | WindowSlots
        if spec.window:
            self._aggregator = Windows(spec, spec.window, self._batch_size)
            self._slots = WindowSlots(spec, spec.window, self._aggregator, self._key_limit)
        else:
            # On live input, reports are due every second, so nothing is gained by deferring sums.
            room = 0 if is_live else max_keys
            totals = Totals(spec, room, self._on_forget, self._weighing, self._batch_size)
            self._aggregator = totals
            holder = self._preaggregator.keys if isinstance(self._preaggregator, Units) else totals
            # Under `cumulative` each key has at least one series, so the series limit caps keys.
            limit = key_limit(spec, sys.maxsize if spec.is_cumulative else max_keys)
            self._slots = HeldSlots(holder, key_columns(spec), limit, arm_limit(spec))
            self._slots.edit(self.spec, self.watermark)
        self._policy = EmitPolicy(spec, self._metadata, is_live=is_live)
        self._clock = ReportClock(spec.window)
        self._alerts = Alerts(spec.alerts, self._clock)
        self._parts: list[Stateful] = [self._aggregator, *self._aggregator.parts, self._alerts]
        self._parts += [p for p in (self._preaggregator, self._slots) if isinstance(p, Stateful)]
        self._is_header_saved = self._is_mid_tick = False
        self._dropped: list[Forgotten] = []  # removed outcomes' keys, until `take` reports them
        self._renamed: dict[str, bytes | None] = {}  # migrated entries that are not yet saved
        self._reader_warnings: dict[str, InputWarning] = {}  # shared with the `EventReader`
        # Called with the trials that `per` or `cumulative` add or take back. Each row has a key,
        # `successes`, `failures` and `at`, which is the trial's time or else `NO_STAMP`.
        self.on_trials: Callable[[pl.DataFrame], None] | None = None

    @classmethod
    def restore(
        cls,
        spec: Spec,
        entries: Mapping[str, bytes],
        now: int | None = None,
        *,
        is_live: bool = False,
        will_resume: bool = False,
        max_keys: int = MAX_KEYS,
        is_migration: bool = False,
    ) -> Self:
        """Load a saved engine, to go on at `now` under `spec`, which must count the same things."""
        old = saving.saved_spec(entries)
        saving.check_same_counting(old, spec, is_migration=is_migration)
        saving.check_history(old, spec)
        with saving.reading_state():
            old, renamed = saving.naming_outcome(entries, old, spec) if is_migration else (old, {})
            if renamed:
                entries = {name: value for name, value in {**entries, **renamed}.items() if value}
            metadata = saving.read_metadata(entries)
            engine = cls(
                old, is_live=is_live, will_resume=will_resume, max_keys=max_keys, metadata=metadata
            )
            engine._alerts.editions = saving.read_editions(entries)
            saving.fill(engine._parts, entries)
        engine._restored_keys, engine._renamed = engine._key_count, renamed
        if now is not None:
            metadata.watermark.resume(now)
        engine.edit(spec)
        if is_live and isinstance(engine._aggregator, Windows):
            engine._aggregator.prepare()
        return engine

    # Counting

    def feed(self, events: Events, now: int, *, are_trials: bool = False) -> Events:
        """Count a batch. Return it with late, future and over-limit events moved to `rejected`.

        With `are_trials`, count the rows directly, and skip `per` and `cumulative`.
        """
        self._reader_warnings = events.engine_warnings
        events = apply_stages(
            self.spec,
            self._metadata,
            events,
            now,
            is_endless=self._is_endless,
            moves_watermark=self._is_live,
            checks_arms=not self._is_live,
        )
        sums = None
        if is_wide(events):
            events, sums = split_outcomes(self.spec, events, is_live=self._is_live)
        if self._is_live and not events.is_retraction:
            events = self._admit(events)
        if self._is_mid_tick:
            self._is_mid_tick = False
            self._metadata.watermark.advance(now)
        if self.spec.alerts:
            self._clock.see(events)
        if self._preaggregator is not None and not are_trials:
            # A retraction needs no handling on this path: it can only take back a half-written JSON
            # line, which was never counted.
            events = self._preaggregate(self._preaggregator, events)
        elif events.is_retraction:
            self._aggregator.retract(events.accepted)
            self._slots.edit(self.spec, self.watermark)
        else:
            if self._preaggregator is not None and self.on_trials:
                self.on_trials(events.accepted.with_columns(at=events.times()))
            self._add(events.accepted if sums is None else sums)
        self.release(self._policy.on_events())
        if self._is_live:
            self._limit_alerts()
            self._tell_reader()
        return events

    def tick(
        self,
        now: int,
        caught_up: Mapping[str, bool],
        *,
        has_events: bool = False,
        holds_timer: bool = False,
    ) -> Due:
        """Let wall time pass, so that idle partitions stop holding windows open and the report
        timer can expire.

        With `has_events`, no window closes until `feed`, as an idle partition may have new events.
        """
        if self._is_live and self.spec.has_watermark:
            self._metadata.watermark.observe(now, caught_up)
            self._is_mid_tick = has_events
            if not has_events:
                self._metadata.watermark.advance(now)
                self._advance_preaggregator()
        return self.release(self._policy.on_tick(now, self.has_due or holds_timer))

    def align_timer(self, grain: int) -> int | None:
        """Round the next timed report's time down to a multiple of `grain`, and return it."""
        if self._metadata.next_emission is not None:
            self._metadata.next_emission -= self._metadata.next_emission % grain
        return self._metadata.next_emission

    def edit(self, spec: Spec) -> None:
        """Switch to an edited spec. The edit must not change what is counted."""
        if removed := removed_outcomes(self.spec, spec):
            self._drop_outcomes(removed)
        old, self.spec, self._is_header_saved = self.spec, spec, False
        self._most_reports = batching.most_reports(spec)
        if old.has_watermark != spec.has_watermark:
            self._metadata.watermark = Watermark()
        if spec.window:
            self.release(self._policy.on_events())  # tells a restored aggregator the watermark
        if self._preaggregator is not None:
            self._preaggregator.edit(spec)
        self._slots.edit(spec, self.watermark)
        self._alerts.edit(spec.alerts)
        self._aggregator.edit(spec, self._alerts.keys())
        self.release(self._policy.on_edit(spec))

    def mute_alerts(self, before: int | None) -> None:
        """Mute alert changes dated before that time. An alert that is still firing when the muting
        ends is sent then."""
        self._alerts.muted_before = before

    def pause(self, now: int) -> Due:
        """The input has ended for now. Open windows and `emit every N` counts await more."""
        due = self._policy.on_pause(now)
        self._advance_preaggregator(is_end=True)
        self._tell_reader()
        return self.release(due)

    def finish(self) -> Due:
        """The input has ended for good, so everything unreported falls due."""
        due, watermark = self._policy.on_finish(), self._metadata.watermark
        watermark.time = due.watermark
        self._advance_preaggregator(is_end=True)
        self._tell_reader()
        watermark.time = max(due.watermark, self._aggregator.horizon)
        return self.release(due)

    def release(self, due: Due) -> Due:
        """Queue the due reports. A caller that keeps time itself calls this in place of `tick`."""
        self._aggregator.release(due)
        self._slots.advance(due.watermark)
        return due

    # Reports

    @property
    def has_due(self) -> bool:
        return self._alerts.has_ended or bool(self._dropped) or self._aggregator.has_due

    def take(self) -> ReportBatch | None:
        """The next reports that are due, if any. A batch has a bounded size."""
        if ended := self._alerts.take_ended(batching.REPORTS_PER_BATCH):
            batch = ReportBatch(self.spec, ())
            batch.changes = ended
            return batch
        if self._dropped:
            dropped, self._dropped = self._dropped, []
            return ReportBatch(self.spec, dropped)
        due = self._aggregator.take()
        if self._checks_arms and (limit := arm_limit(self.spec)):
            due = batching.within_limit(due, limit)
        return batching.next_batch(self.spec, due, self._alerts.review, self._batch_size())

    def drain(self) -> Iterator[ReportBatch]:
        return iter(self.take, None)

    def drain_dicts(self) -> list[Report]:
        return [report for batch in self.drain() for report in as_dicts(batch.frame)]

    # Queries

    def __len__(self) -> int:
        """The number of keys held. On finite input, a lower bound until a report or a save."""
        return len(self._aggregator)

    @property
    def firing(self) -> dict[str, int]:
        """For each alert, how many keys it is firing for."""
        return {alert.name: self._alerts.firing[alert.name] for alert in self.spec.alerts}

    def raised_alerts(self) -> dict[tuple[str, Key], str]:
        """By alert and key, each state that is not `ok`, or whose end `take` hasn't returned."""
        return self._alerts.raised()

    @property
    def units(self) -> UnitCounts | None:
        """Count the units that await `within` or were in several arms. This scans every unit."""
        return self._preaggregator.counts() if isinstance(self._preaggregator, Units) else None

    @property
    def watermark(self) -> int:
        return self._metadata.watermark.time

    @property
    def lagging_partition(self) -> str | None:
        """The partition that keeps windows open after the others have passed them, if any."""
        return self._metadata.watermark.lagging

    @property
    def missing_baseline(self) -> str | None:
        """An error message, if the spec names a baseline that no event has had."""
        compare = self.spec.compare
        if compare is None or compare.baseline is None or self._metadata.has_seen_baseline:
            return None
        return (
            f'No event had the baseline, {compare.field.name} "{compare.baseline}". '
            "Check its spelling and letter case."
        )

    def input_warnings(self) -> list[InputWarning]:
        """Signs of wrong counts: stray dates, falling counters, and strata that an arm lacks.

        The warnings are also passed to the `EventReader` that read the events: on live input at
        once, and on finite input at `pause` or `finish`.
        """
        strays = None if self._is_live else self._metadata.newest_times.warning(self.spec)
        falls = None if self._preaggregator is None else self._preaggregator.warning()
        totals = None if self._is_live else self._aggregator
        strata = totals.warning() if isinstance(totals, Totals) else None
        return [each for each in (strays, falls, strata) if each]

    def check_baseline(self) -> None:
        if self.missing_baseline:
            raise BbstreamError(self.missing_baseline)

    def peek(self, key: Key | None = None) -> "Engine":
        """A copy of the engine, ready to report every key or open window as it stands now.

        Given a key, only that key and the arms compared with it are copied, which is much quicker.
        """
        fork = self.fork(None if key is None or self._held else self._aggregator.group_of(key))
        fork.release(Due(all_keys=True))
        fork.finish()
        return fork

    def history(self, key: Key) -> NDArray[np.int64]:
        """A key's past counts, oldest first. Each row has its first step, its length in steps,
        successes and failures. There are no rows if the spec has no span."""
        if isinstance(self._aggregator, Windows):
            return self._aggregator.history(key)
        return np.empty((0, 4), np.int64)

    def recall(self) -> Iterator[ReportBatch]:
        """Report each key's last closed window, or its totals, again. No alert changes state."""
        groups, size = self._aggregator.recall(self._alerts.keys()), self._batch_size()
        return iter(
            partial(batching.next_batch, self.spec, groups, self._alerts.describe, size), None
        )

    def fork(self, keys: Collection[Key] | None = None) -> "Engine":
        """A copy of the engine, with all keys or only `keys`. Its input counts as finite."""
        max_keys = sys.maxsize if self._is_live else self._key_limit.most
        fork = Engine(self.spec, max_keys=max_keys, metadata=deepcopy(self._metadata))
        fork._checks_arms, fork._restored_keys = self._checks_arms, self._restored_keys
        fork._alerts.editions = dict(self._alerts.editions)
        for part, copy in zip(self._parts, fork._parts, strict=True):
            copy.restore(part.entries(keys))
        fork._held.extend(self._held)
        fork.release(fork._policy.on_events())
        return fork

    # State

    @property
    def can_save(self) -> bool:
        return self._aggregator.can_save and not self._held

    @property
    def has_held_events(self) -> bool:
        """Whether counter samples are waiting for `pause` or `finish`, to be sorted by time."""
        return bool(self._held)

    @property
    def unsaved(self) -> int:
        return self._aggregator.unsaved

    def changes(self) -> Iterator[tuple[str, bytes | None]]:
        """The entries that have changed since `mark_saved`. A value of None deletes its entry."""
        yield from self._renamed.items()
        for part in self._parts:
            yield from saving.encoded(part.changes())
        yield saving.metadata_entry(self._metadata)
        if not self._is_header_saved:
            yield saving.header_entry(self.spec, self._alerts.editions)

    def mark_saved(self) -> None:
        self._is_header_saved, self._renamed = True, {}
        for part in self._parts:
            part.mark_saved()

    def snapshot(self) -> dict[str, bytes]:
        """The whole state as entries. The header, which holds the spec, comes last."""
        if self._held:
            fork = self.fork()
            Engine._advance_preaggregator(fork, is_end=True)
            return fork.snapshot()
        keyed = (entry for part in self._parts for entry in saving.encoded(part.entries()))
        header = saving.header_entry(self.spec, self._alerts.editions)
        entries = (*keyed, saving.metadata_entry(self._metadata), header)
        return {name: value for name, value in entries if value is not None}

    # Helpers

    def _admit(self, events: Events) -> Events:
        if self.spec.key_fields:
            events = self._slots.admit(events, self.over_limit)
        return events if self._weighing is None else self._weighing.admit(events, self.over_limit)

    def _add(self, rows: pl.DataFrame) -> None:
        """Count rows that have passed the stages."""
        if rows.height:
            self._aggregator.add(rows)
        if not self._is_live and self._key_count > self._restored_keys:
            self._key_limit.check(self._key_count)

    @property
    def _key_count(self) -> int:
        return max(len(self), self._alerts.keys_per_alert)

    def _batch_size(self) -> int:
        return min(self.reports_per_batch or batching.REPORTS_PER_BATCH, self._most_reports)

    def _tell_reader(self) -> None:
        warnings = {each.text: each for each in self.input_warnings()}
        if warnings != self._reader_warnings:
            self._reader_warnings.clear()
            self._reader_warnings.update(warnings)

    def _on_forget(self, key: Key) -> None:
        if isinstance(self._preaggregator, Units):
            self._preaggregator.drop([key])
            self._slots.drop(key)

    def _drop_outcomes(self, names: Collection[str]) -> None:
        """Drop the keys of these outcomes from every part, and end their alerts."""
        index = self.spec.outcome_index
        held = (name[1] for part in self._parts for name, _ in part.entries() if name[1:])
        keys = {tuple(key) for key in held if key and key[index] in names}
        ordered = sorted(keys, key=str)
        self._aggregator.drop(keys)
        if self._preaggregator is not None:
            self._preaggregator.drop(keys)
        for key in keys:
            self._slots.drop(key)
            if self._weighing is not None:  # a unit awaiting `within` has a stratum but no total
                self._weighing.drop(key)
        self._alerts.forget(ordered, "outcome removed")
        self._dropped += map(Forgotten, ordered)

    def _limit_alerts(self) -> None:
        """Cap the keys that alerts hold, or a flood of junk keys would fill memory with alerts.

        Alerts outlive their keys' windows. Past the key limit, forget the newest alerted keys that
        have no slot. So a real key that went silent before the flood keeps its page.
        """
        if self.spec.window and (excess := self._alerts.keys_per_alert - self._key_limit.most) > 0:
            raised = dict.fromkeys(self._alerts.keys())
            gone = [key for key in reversed(raised) if key not in self._slots]
            newest = gone[: excess * len(self.spec.alerts)]
            self._alerts.forget(sorted(newest, key=str), "key forgotten")

    @property
    def _held(self) -> list[pl.DataFrame]:
        return self._preaggregator.held if self._preaggregator is not None else []

    def _preaggregate(self, preaggregator: Preaggregator, events: Events) -> Events:
        if self.on_trials:
            events = replace(events, accepted=events.accepted.with_columns(at=events.times()))
        preaggregator.on_trials = self.on_trials
        events, rows = preaggregator.apply(events)
        self._advance_preaggregator(rows)
        return events

    def _advance_preaggregator(
        self, rows: pl.DataFrame | None = None, *, is_end: bool = False
    ) -> None:
        if self._preaggregator is not None:
            self._preaggregator.on_trials = self.on_trials
            watermark = self._metadata.watermark
            time = watermark.time if self._is_live else watermark.furthest
            for added in chain(
                [] if rows is None else [rows], self._preaggregator.advance(time, is_end=is_end)
            ):
                self._add(added)


def _weighing_of(spec: Spec, *, is_live: bool) -> Weighing | None:
    if spec.stratify:
        return Strata(spec, is_live=is_live)
    return Clusters(spec, is_live=is_live) if spec.cluster else None
