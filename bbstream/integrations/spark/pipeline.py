"""The driver's part. A step counts some records, evaluates, sends, and commits, in that order.

A step that fails is done again from the last commit. So counts are exact, a file is cut back to its
committed length, and Kafka may get some messages twice.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce

import polars as pl
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from bbstream.clock import wall_clock
from bbstream.engine import saving
from bbstream.engine.engine import Engine
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.fields import Fields
from bbstream.events.model import Events
from bbstream.integrations.outputs import REJECTS
from bbstream.integrations.spark import rows
from bbstream.integrations.spark.checkpoint import START_AFRESH, Checkpoint, Commit
from bbstream.integrations.spark.outlets import Outlet
from bbstream.integrations.spark.records import Records
from bbstream.integrations.spark.rows import Summary
from bbstream.integrations.spark.tally import Tally, combine
from bbstream.integrations.spark.tasks import REJECTS_SHOWN, Evaluation, Release, Task
from bbstream.runtime.endpoints import Endpoints
from bbstream.runtime.ledger import RejectLog
from bbstream.runtime.options import Options
from bbstream.spec.edits import EditKind, classify_edit
from bbstream.spec.model import EveryEvents, Spec


def check_spec(spec: Spec) -> None:
    if isinstance(spec.emit, EveryEvents):
        raise UsageError(
            "`emit every event` and `emit every N events` need the events in order, and Spark "
            "counts them in parallel. Use `emit every 10s`, or the local engine."
        )


class Pipeline:
    """Whoever makes one fills `outlets`, by kind of row, once the saved state is known to fit."""

    def __init__(
        self,
        spark: SparkSession,
        spec: Spec,
        options: Options,
        endpoints: Endpoints,
        checkpoint: Checkpoint | None,
        *,
        is_live: bool,
    ) -> None:
        self.spark = spark
        self.spec = spec
        self.checkpoint = checkpoint
        self.commit = checkpoint.load() if checkpoint else Commit()
        self.outlets: dict[str, Outlet] = {}
        self.summary = Summary()  # of this run
        self._options = options
        self._endpoints = endpoints
        self._is_live = is_live
        self._reject_log = RejectLog(strict=options.strict)
        # It never has a key. It carries the watermark and the alerts' editions.
        self._engine = self._restored() if self.commit.shared else Engine(spec)
        self.commit.shared = self.commit.shared or _shared(self._engine)
        self._engine.course.watermark.resume(wall_clock())
        self._engine.course.watermark.caught_up_since.clear()
        self._owes_reports = self.commit.keys > 0  # as the spec may have been edited

    def step(self, inputs: Sequence[Records], release: Release) -> None:
        """What the caller has changed in `commit` is committed with the step."""
        as_json = frozenset(kind for kind, outlet in self.outlets.items() if outlet.takes_json)
        task, summary = Task(self.spec, self._endpoints, as_json, wall_clock()), Summary()
        with ExitStack() as stack:
            cache = partial(_cached, stack)
            watermark = self._engine.course.watermark.time
            tally = Tally(task, watermark, self._is_live, self._width, cache)
            made = [frame for records in inputs for frame in tally.of(records, summary)]
            self._account_for(summary, made)
            if release in (Release.PAUSE, Release.FINISH):
                self._check_fit()
            has_closed_windows = self._advance(summary.newest, task.now)
            if self._has_work(summary, release, has_closed_windows):
                self._keep_and_send(cache(self._evaluated(task, made, release)))
        self._commit()

    def check_baseline(self) -> None:
        compare, ledger = self.spec.compare, self.commit.ledger
        is_missed = not self._engine.course.has_seen_baseline and ledger.accepted + ledger.filtered
        if compare and compare.baseline is not None and is_missed:
            raise BbstreamError(
                f'No event had the baseline, {compare.field.name} "{compare.baseline}". '
                "Check its spelling and letter case."
            )

    def _restored(self) -> Engine:
        entries, spec = _encoded(self.commit.shared), self.spec
        old = saving.saved_spec(entries)
        source = spec.source if self._options.inputs else old.source or spec.source
        edit = classify_edit(replace(old, source=source, to=spec.to), spec)
        if edit.kind in (EditKind.RECOUNT, EditKind.NEW_PIPELINE):
            changed = ", ".join(f"`{statement}`" for statement in edit.statements)
            raise UsageError(
                f"{changed} changed, so the saved counts no longer apply. Undo the edit. "
                + START_AFRESH
            )
        return saving.restore(spec, entries)

    @property
    def _width(self) -> int:
        return int(self.spark.sparkContext.defaultParallelism)

    def _account_for(self, summary: Summary, made: list[DataFrame]) -> None:
        shown = summary.first_rejects[:REJECTS_SHOWN]
        rejected = pl.DataFrame({"row": range(len(shown)), "reason": [why for _, why in shown]})
        none = pl.DataFrame()
        self._reject_log.note(Events(none, none, rejected, lambda at: [shown[i][0] for i in at]))
        if REJECTS in summary.kinds:
            self.outlets[REJECTS].send(rows.of_kind(self._union(made), REJECTS))
        self.summary.add(Summary(summary.ledger, summary.seen))
        self.commit.ledger += summary.ledger

    def _check_fit(self) -> None:
        """Final reports would mislead if the spec doesn't fit the input."""
        if self.commit.ledger.accepted > self.summary.ledger.accepted:
            return  # earlier runs did find events, and this one may have had few
        fields, ledger = Fields(self.spec), self.summary.ledger
        fields.saw(self.summary.seen)
        if ledger.accepted or ledger.filtered or ledger.rejected:
            fields.check_all_seen()
        self.commit.ledger.check()

    def _advance(self, newest: Mapping[str, int], now: int) -> bool:
        """Move the watermark on, and say whether it passed the end of a window."""
        watermark, window = self._engine.course.watermark, self.spec.window
        if window is None:
            return False
        before = watermark.time
        if self._is_live:
            for source, latest in newest.items():
                watermark.newest[source] = min(
                    max(latest, watermark.newest.get(source, latest)), now
                )
            watermark.tick(now, {source: source not in newest for source in watermark.newest})
        else:
            for latest in newest.values():
                watermark.note(latest)
            self._engine.pause(now)
        lag = window.size + window.grace
        return (before - lag) // window.step != (watermark.time - lag) // window.step

    def _has_work(self, summary: Summary, release: Release, has_closed_windows: bool) -> bool:
        """A quiet stream's steps cost no more than looking for events."""
        has_events = summary.ledger.accepted > 0
        is_due = self._owes_reports and release is not Release.NOTHING
        self._owes_reports = (self._owes_reports or has_events) and release is Release.NOTHING
        is_last = release in (Release.PAUSE, Release.FINISH)
        return has_events or is_due or is_last or (has_closed_windows and self.commit.keys > 0)

    def _evaluated(self, task: Task, made: list[DataFrame], release: Release) -> DataFrame:
        counts = combine(self.spec, rows.of_kind(self._union(made), rows.COUNT), ["kind"], [])
        # With no rows there would be no task, and so no report of the prior.
        given = [counts.coalesce(self._width), self.spark.range(0, 1, 1, 1).select()]
        if self.checkpoint and self.commit.counts:
            saved = self.spark.read.schema(rows.schema(self.spec))
            given.append(saved.parquet(self.checkpoint.counts(self.commit.counts)))
        shared = _encoded(self.commit.shared)
        watermark, is_saved = self._engine.course.watermark, self.checkpoint is not None
        work = Evaluation(task, self._options, shared, watermark, release, is_saved)
        # The arms of a comparison must meet in one task.
        group = sql.slice("key", 1, len(self.spec.by))
        together = self._union(given).repartition(self._width if self.spec.by else 1, group)
        return together.mapInArrow(task.run(work), rows.schema(self.spec))

    def _keep_and_send(self, evaluated: DataFrame) -> None:
        summary, course = rows.summary_of(evaluated), self._engine.course
        if self._options.max_keys and summary.keys > self._options.max_keys:
            raise BbstreamError(f"There are {summary.keys:,} keys, more than --max-keys allows.")
        course.aggregated_trials += summary.trials
        course.has_seen_baseline |= summary.has_seen_baseline
        self.summary.verdict = self.summary.verdict or summary.verdict
        self.commit.keys = summary.keys
        if self.checkpoint:
            self.commit.counts = self.checkpoint.name_counts(self.commit.number + 1)
            entries = rows.of_kind(evaluated, rows.ENTRY).select("kind", "key", "name", "value")
            entries.write.parquet(self.checkpoint.counts(self.commit.counts))
        for kind in sorted(summary.kinds & self.outlets.keys(), reverse=True):
            self.outlets[kind].send(rows.of_kind(evaluated, kind))

    def _commit(self) -> None:
        for outlet in self.outlets.values():
            self.commit.lengths |= outlet.sync()
        if self.checkpoint:
            self.commit.number += 1
            self.commit.shared = _shared(self._engine)
            self.checkpoint.save(self.commit)

    def _union(self, frames: list[DataFrame]) -> DataFrame:
        columns = (sql.lit(None).cast(f.dataType).alias(f.name) for f in rows.schema(self.spec))
        empty = self.spark.range(0).select(*columns)
        return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), frames, empty)


def _cached(stack: ExitStack, frame: DataFrame) -> DataFrame:
    stack.callback(frame.unpersist)
    return frame.persist()


def _shared(engine: Engine) -> dict[str, str]:
    return {name: value.decode() for name, value in saving.snapshot(engine).items()}


def _encoded(shared: Mapping[str, str]) -> dict[str, bytes]:
    return {name: value.encode() for name, value in shared.items()}
