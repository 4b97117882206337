"""The two stages of a step, which run on Spark's executors."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from itertools import count, repeat
from operator import itemgetter

import polars as pl
from pyspark import TaskContext
from pyspark.sql import DataFrame

from bbstream.engine import MAX_KEYS, Combiner, DistributedEngine, Due
from bbstream.errors import GateClosed
from bbstream.events.model import Events, RejectedRecord, key_columns, keys_of
from bbstream.events.reader import EventReader
from bbstream.integrations.spark import rows
from bbstream.integrations.spark.inputs import Input, gathered
from bbstream.integrations.spark.outputs import Encoding
from bbstream.integrations.spark.rows import Part, Summary, TaggedRows
from bbstream.integrations.spark.state import entry_rows
from bbstream.runtime.gates import Gates
from bbstream.runtime.gates.rejects import RejectShares
from bbstream.runtime.io.outputs import Routed, reject_messages, report_messages
from bbstream.runtime.options import Options
from bbstream.runtime.records import SHOWN_AT_ONCE, RecordCounts
from bbstream.spec.model import Spec

_MOST_SUMS_HELD = 500_000


@dataclass(frozen=True)
class Counting:
    """The first stage, which turns records into sums."""

    spec: Spec
    combiner: Combiner  # an empty combiner, which is copied for each partition
    now: int
    is_live: bool
    keeps_rejects: bool
    limits_rejects: bool
    buckets: int  # how many shards the events of `per` and `cumulative` are hashed into

    def of(self, given: Input) -> DataFrame:
        read = given.read  # `given` also holds a DataFrame, which can't go to the executors

        def work(batches: Iterator[pl.DataFrame], summary: Summary) -> TaggedRows:
            reader = EventReader(self.spec)
            summary.condition_watch = reader.condition_watch
            summary.reject_shares = RejectShares(self.spec)
            yield from self._count(read(batches, reader, summary), summary)
            summary.seen_fields = set(reader.fields.columns) - reader.fields.unseen
            for text in reader.counters.messages():
                reader.warnings.add(text)
            summary.warnings = dict.fromkeys(reader.warnings)
            if summary.records != RecordCounts():
                summary.missing_fields = reader.fields.missing()
                summary.needs = reader.fields.needs
                summary.field_warnings = reader.fields.warnings()

        return rows.mapped(self.spec, given.frame, work)

    def _count(self, batches: Iterator[tuple[Part, Events]], summary: Summary) -> TaggedRows:
        combiners: dict[str, Combiner] = defaultdict(lambda: deepcopy(self.combiner))
        task = TaskContext.get()
        order = zip(repeat(task.partitionId() if task else 0), count())
        for part, events in batches:
            combiner = combiners[part.source if self.is_live else ""]
            events = combiner.check(events, self.now)
            if self.spec.has_memory:
                yield from self._related(events.accepted, combiner.related_by, next(order))
            else:
                combiner.add(events)
            summary.records += RecordCounts.of(events)
            if self.limits_rejects and summary.reject_shares:
                summary.reject_shares.see(events)
            first = events.rejects(SHOWN_AT_ONCE - len(summary.first_rejects))
            summary.first_rejects += ((part, _without_bytes(reject)) for reject in first)
            if self.keeps_rejects and events.rejected.height:
                yield rows.SKIPPED, rows.pickled((part, events.rejects()))
            if len(combiner) > _MOST_SUMS_HELD:
                yield rows.SUM, self._sums(combiner, summary)
        for partition, combiner in combiners.items():
            summary.observations.add(combiner.observations(partition))
            if len(combiner):
                yield rows.SUM, self._sums(combiner, summary)

    def of_related(self, related: DataFrame, time: int) -> DataFrame:
        """Sum the events of `per` or `cumulative`, after a shuffle by unit or counter.

        `time` is the time of the newest event.
        """

        def work(batches: Iterator[pl.DataFrame], summary: Summary) -> TaggedRows:
            parts = sorted(
                (pickle.loads(v) for b in batches for v in b["value"]), key=itemgetter(0)
            )
            combiner = deepcopy(self.combiner)
            summary.units = combiner.add_related(gathered(map(itemgetter(1), parts)), time)
            summary.warnings = dict.fromkeys(combiner.input_warnings())
            summary.observations.trials = combiner.observations("").trials
            if len(combiner):
                yield rows.SUM, self._sums(combiner, summary)

        return rows.mapped(self.spec, related, work)

    def _related(self, accepted: pl.DataFrame, by: list[str], order: tuple[int, int]) -> TaggedRows:
        shard = (pl.struct(by).hash(0) % self.buckets if by else pl.lit(0)).cast(pl.Int64)
        for (number,), part in accepted.with_columns(shard=shard).group_by("shard"):
            # Adding "" copies the text, or the whole batch's buffer would be pickled with it.
            own = part.drop("shard").with_columns(pl.col(pl.String) + "")
            yield rows.RELATED, rows.pickled((order, own)).with_columns(shard=number)

    def _sums(self, combiner: Combiner, summary: Summary) -> pl.DataFrame:
        sums = combiner.take()
        shards = rows.shards_of(self.spec, keys_of(sums, key_columns(self.spec)))
        summary.shards.update(shards.to_list())
        return sums.with_columns(shards)


class Numbering:
    """Turns a record's number within one task's part of a file into its number in the whole."""

    def __init__(self, lengths: Mapping[Part, int]) -> None:
        self._before, total = {}, Counter[str]()
        for part, length in sorted(lengths.items()):
            self._before[part] = total[part.source]
            total[part.source] += length

    def of(self, part: Part, reject: RejectedRecord) -> RejectedRecord:
        number = reject.origin.number + self._before.get(part, 0)
        return reject._replace(origin=reject.origin._replace(number=number))

    def messages(
        self, spec_name: str, max_bytes: int | None, skipped: Iterator[pl.DataFrame]
    ) -> Routed:
        for part, rejects in (pickle.loads(value) for each in skipped for value in each["value"]):
            yield from reject_messages(
                spec_name, (self.of(part, each) for each in rejects), max_bytes
            )


def _without_bytes(reject: RejectedRecord) -> RejectedRecord:
    return reject._replace(origin=reject.origin._replace(raw=b""))


@dataclass(frozen=True)
class Evaluation:
    """The second stage. Each task restores an engine for its keys, merges their sums, takes their
    reports and saves their entries."""

    spec: Spec
    options: Options
    encoding: Encoding
    shared: Mapping[str, bytes]  # the saved entries that belong to no key, as of the last step
    due: Due
    is_saved: bool
    has_all_keys: bool  # this step evaluates every key, so save all entries, not just changed ones
    judges_unreported: bool  # whether --fail-on-alert must see the windows that are still open

    def __call__(self, batches: Iterator[pl.DataFrame], summary: Summary) -> TaggedRows:
        if not (given := list(batches)):
            return
        frame, spec = pl.concat(given), self.spec
        saved = dict(frame.filter(kind=rows.ENTRY).select("name", "value").iter_rows())
        limit = self.options.max_keys or MAX_KEYS
        engine = DistributedEngine.restore(spec, {**self.shared, **saved}, max_keys=limit)
        gates, keys = Gates(spec, self.options), len(engine)
        gates.load(engine, saved)
        engine.merge(frame.filter(kind=rows.SUM))
        engine.release(self.due)
        for batch in engine.drain():
            gates.observe(batch)
            yield from self.encoding.rows(report_messages(batch))
        if self.is_saved:
            entries = engine.snapshot().items() if self.has_all_keys else engine.changes()
            summary.entries = len(made := entry_rows(spec, entries))
            yield rows.ENTRY, made
        summary.new_keys = len(engine) - keys
        if self.judges_unreported:
            gates.pause(engine)
        try:
            gates.check_alerts()
        except GateClosed as verdict:
            summary.verdict = verdict
