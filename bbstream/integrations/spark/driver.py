"""Runs steps on Spark's driver. A step counts some records, evaluates, sends, and then commits.

A step that fails is redone from the last commit, so counts are exact. Output files are cut to their
committed length, but Kafka may get some messages twice.
"""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Literal

from pyspark.sql import DataFrame, SparkSession

from bbstream.clock import wall_clock
from bbstream.engine import DistributedEngine, Due, Engine, key_of, saved_spec
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.warnings import Warnings
from bbstream.integrations.hosts import check_source, warn_of_blame
from bbstream.integrations.spark import rows
from bbstream.integrations.spark.checkpoint import START_AFRESH, CheckpointFolder, Commit
from bbstream.integrations.spark.executors import Counting, Evaluation, Numbering
from bbstream.integrations.spark.inputs import Input
from bbstream.integrations.spark.outputs import SparkOutputs
from bbstream.integrations.spark.rows import Summary
from bbstream.integrations.spark.state import KeyedState
from bbstream.runtime.io.endpoints import ALERTS, REJECTS, REPORTS
from bbstream.runtime.io.outputs import KAFKA_MAX_BYTES
from bbstream.runtime.monitors.reports import log_units
from bbstream.runtime.options import Options
from bbstream.runtime.pipeline import log_history
from bbstream.runtime.records import RejectLog
from bbstream.spec.edits import classify_edit
from bbstream.spec.model import EveryEvents, EveryInterval, Spec
from bbstream.spec.statements import EditKind

_MOST_BUCKETS, _EVENTS_PER_TASK = 64, 1_000_000
# Makes a step's input, given the files that have turned out not to be splittable.
InputMaker = Callable[[Collection[str]], Input]


def check_spec(spec: Spec, *, is_files: bool, goes_on: bool) -> None:
    """Refuse what Spark can't run. A run `goes_on` if it is a stream, or saves state for later."""
    check_source(spec.source, "Spark")
    warn_of_blame(spec, "Spark")
    if spec.has_memory and goes_on:
        raise UsageError(
            "Spark counts `per` and `cumulative` only in one batch, since its checkpoint keeps no "
            "units or counters. For a stream or --state, use the local engine."
        )
    if spec.line_format == "cri" and not is_files:
        raise UsageError(
            "`parse as cri` joins lines in order, which Spark can do only on files that it opens "
            "itself. Use `bbstream run --engine spark FILES`, or the local engine."
        )
    if spec.requirements:
        raise UsageError(
            "Spark can't judge `require`, as no one machine sees every key. Use an alert and "
            "--fail-on-alert, or the local engine."
        )
    if isinstance(spec.emit, EveryEvents):
        raise UsageError(
            "`emit every event` and `emit every N events` need the events in order, and Spark "
            "counts them in parallel. Use `emit every 10s`, or the local engine."
        )


class Driver:
    outputs: SparkOutputs  # the caller sets this, once the saved state is known to fit

    def __init__(
        self,
        spark: SparkSession,
        spec: Spec,
        options: Options,
        checkpoint: CheckpointFolder | None,
        *,
        is_live: bool,
    ) -> None:
        self.spark = spark
        # With no `emit`, a stream reports at every micro-batch.
        self.spec = spec if spec.emit or spec.window else replace(spec, emit=EveryInterval(1))
        self.checkpoint = checkpoint
        self.commit = checkpoint.load() if checkpoint else Commit()
        self.summary = Summary()  # what this run has read, without earlier runs
        self._options = options
        self._is_live = is_live
        self._state = checkpoint and KeyedState(spark, spec, checkpoint.counts)
        self._reject_log = RejectLog(strict=options.strict)
        self._warnings = Warnings()
        self.commit.shared = self.commit.shared or Engine(spec).snapshot()
        self._check_edit(spec)
        # The driver's engine holds no counts. It keeps only the entries that have no key.
        self.engine = DistributedEngine.restore(
            self.spec,
            self.commit.shared,
            wall_clock(),
            is_live=is_live,
            will_resume=checkpoint is not None,
        )
        self.engine.start_timers(wall_clock())
        # The shards (hashes of keys) with counts not yet reported, or None for all. A restart
        # begins with None, because the spec may have been edited.
        self._unreported: set[int] | None = None if self.commit.segments else set()
        self._has_read_all = False

    def step(self, make_input: InputMaker | None, end: Literal["pause", "finish", None]) -> None:
        """Run one step. Any change that the caller has made to `commit` is committed with it."""
        now = wall_clock()
        with ExitStack() as stack:
            counted, summary = self._count(make_input, now, stack)
            due = self.engine.advance(summary.observations, now)
            if end:
                self.summary.warnings |= dict.fromkeys(self.engine.input_warnings())
                self._log_input_warnings()
                self._check_fit()
                last = self.engine.pause(now) if end == "pause" else self.engine.finish()
                due = last._replace(concerns_quiet_keys=True)
            shards = self._shards_needed(due, summary.shards)
            is_judged = end == "pause" and self._options.has_gate
            if is_judged:
                shards = None
            if shards is None or shards or due.prior:
                self._evaluate(counted, len(summary.shards), shards, due, is_judged, stack)
        self.commit.lengths |= self.outputs.on_driver.sync()
        if self.checkpoint:
            self.commit.number += 1
            entries = self.engine.snapshot().items()
            self.commit.shared = {name: value for name, value in entries if key_of(name) is None}
            self.checkpoint.save(self.commit)

    def check_baseline(self) -> None:
        if self.commit.records.events:
            self.engine.check_baseline()

    def _check_edit(self, spec: Spec) -> None:
        old = saved_spec(self.commit.shared)
        source = spec.source if self._options.inputs else old.source or spec.source
        edit = classify_edit(replace(old, source=source, to=spec.to), spec)
        if edit.kind in (EditKind.RECOUNT, EditKind.NEW_PIPELINE):
            changed = ", ".join(f"`{statement}`" for statement in edit.statements)
            raise UsageError(
                f"{changed} changed, so the saved counts no longer apply. Undo the edit. "
                + START_AFRESH
            )
        log_history(old, spec)

    def _count(
        self, make_input: InputMaker | None, now: int, stack: ExitStack
    ) -> tuple[DataFrame | None, Summary]:
        if make_input is None:
            return None, Summary()
        combiner = self.engine.combiner()
        counting = Counting(
            self.spec,
            combiner,
            now,
            self._is_live,
            REJECTS in self.outputs,
            self._options.limits_rejects,
            min(_MOST_BUCKETS, rows.most_tasks(self.spark)),
        )
        whole: set[str] = set()
        while True:
            counted = _cached(counting.of(make_input(whole)), stack)
            if not (summary := rows.summary_of(counted)).cut_files:
                break
            whole |= summary.cut_files
        self._account_for(summary, counted)
        if rows.RELATED in summary.kinds:
            tasks = min(counting.buckets, summary.records.accepted // _EVENTS_PER_TASK + 1)
            related = rows.of_kind(counted, rows.RELATED).repartition(tasks, "shard")
            newest = max(summary.observations.newest.values(), default=0)
            counted = _cached(counting.of_related(related.select("value"), newest), stack)
            summary.add(rows.summary_of(counted))
            self.summary.warnings |= summary.warnings
            log_units(summary.units)
        return counted, summary

    def _account_for(self, summary: Summary, counted: DataFrame) -> None:
        for warning in summary.warnings:
            self._warnings.add(warning.text)
        numbering, encoding = Numbering(summary.lengths), self.outputs.encoding
        first = [numbering.of(*each) for each in summary.first_rejects]
        self._reject_log.note(
            max(len(first), summary.records.rejected), lambda count: first[:count]
        )
        if rows.SKIPPED in summary.kinds:
            max_bytes = KAFKA_MAX_BYTES if REJECTS in encoding.as_json else None
            messages = partial(numbering.messages, self.spec.name, max_bytes)
            skipped = rows.of_kind(counted, rows.SKIPPED).select("value")
            made = rows.mapped(self.spec, skipped, lambda given, _: encoding.rows(messages(given)))
            self.outputs.send(REJECTS, rows.of_kind(made, REJECTS))
        # Leave out the parts that concern only this step, which would grow for ever in a stream.
        self.summary.add(replace(summary, shards=set(), lengths={}, first_rejects=[]))
        if self._is_live:
            self._log_input_warnings()
        self.commit.records += summary.records

    def _log_input_warnings(self) -> None:
        for warning in self.summary.input_warnings():
            self._warnings.add(warning.text)

    def _check_fit(self) -> None:
        """Fail if the spec doesn't fit the input, because the final reports would mislead."""
        records = self.summary.records
        if self.commit.records.accepted > records.accepted:
            return  # earlier runs accepted events, so the spec fits even if this run read few
        if errors := self.summary.judge_missing()[0]:
            raise BbstreamError(errors[0])
        self.commit.records.check()

    def _shards_needed(self, due: Due, changed: set[int]) -> set[int] | None:
        """Choose the shards to evaluate, or None for all.

        A run's first step reads every shard, since the spec may have been edited between runs.
        """
        needed: set[int] | None = changed
        if due.changed:
            needed = None if self._unreported is None else self._unreported | changed
            self._unreported = set()
        elif self._unreported is not None and not self.spec.window:
            self._unreported |= changed
        concerns_quiet_keys = self.spec.has_watermark and due.concerns_quiet_keys
        may_add_prior = due.prior and not self.spec.by
        if self.commit.segments and (
            concerns_quiet_keys or may_add_prior or not self._has_read_all
        ):
            needed = None
        self._has_read_all = True
        return needed

    def _evaluate(
        self,
        counted: DataFrame | None,
        changed: int,
        shards: set[int] | None,
        due: Due,
        is_judged: bool,
        stack: ExitStack,
    ) -> None:
        commit, state = self.commit, self._state
        # Start from one placeholder row, or empty input would run no task to report the prior.
        given = rows.placeholder(self.spark, self.spec)
        if counted is not None:
            given = given.union(rows.of_kind(counted, rows.SUM))
        if state and commit.segments:
            given = given.unionByName(state.read(commit.segments, shards), True)
        tasks = rows.tasks_for(self.spark, commit.keys + changed, shards) if self.spec.by else 1
        due = due._replace(outdated=due.changed)
        encoding, has_all = self.outputs.encoding, shards is None or not commit.segments
        work = Evaluation(
            self.spec, self._options, encoding, commit.shared, due, bool(state), has_all, is_judged
        )
        evaluated = _cached(rows.mapped(self.spec, given.repartition(tasks, "shard"), work), stack)
        summary = rows.summary_of(evaluated)
        commit.keys += summary.new_keys
        self.summary.verdict = self.summary.verdict or summary.verdict
        if self._options.max_keys and commit.keys > self._options.max_keys:
            raise BbstreamError(f"There are {commit.keys:,} keys, more than --max-keys allows.")
        if state:
            entries = rows.of_kind(evaluated, rows.ENTRY)
            older = [] if has_all else commit.segments
            commit.segments = state.append(older, entries, summary.entries)
        for output in (REPORTS, ALERTS):
            if output in summary.kinds:
                self.outputs.send(output, rows.of_kind(evaluated, output), tasks)


def _cached(frame: DataFrame, stack: ExitStack) -> DataFrame:
    stack.callback(frame.unpersist)
    return frame.persist()
