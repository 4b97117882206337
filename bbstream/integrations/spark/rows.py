"""The one shape of row that passes between Spark and Python. `kind` says which columns it fills.

sum                        shard, and the columns of a `Combiner`'s sums
entry                      shard, and the name and value of an entry of saved state
related                    as value, pickled events for `per` or `cumulative`, sharded by unit
skipped                    as value, a pickled `Part` and its rejected records
reports, alerts, rejects   for Kafka, a message's key as name and its JSON as value;
                           for the driver, a pickled frame as value and its window as shard
summary                    a pickled `Summary` as value

A shard is a hash of a key's `by` fields, so the arms of a comparison have the same one.
"""

import pickle
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

import orjson
import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, types
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from bbstream.engine import Combiner, Key, Observations, UnitCounts
from bbstream.errors import BbstreamError
from bbstream.events.condition_watch import ConditionWatch
from bbstream.events.model import RejectedRecord
from bbstream.events.needs import OutcomeNeeds
from bbstream.events.warnings import InputWarning
from bbstream.runtime.gates.rejects import RejectShares
from bbstream.runtime.records import RecordCounts
from bbstream.spec.conditions import Field
from bbstream.spec.model import Spec

SUM, RELATED, ENTRY, SKIPPED, SUMMARY = "sum", "related", "entry", "skipped", "summary"
_KEYS_PER_TASK = 20_000

_Addable = TypeVar("_Addable", ConditionWatch, OutcomeNeeds, RejectShares)
TaggedRows = Iterator[tuple[str, pl.DataFrame]]  # rows, with their kind


class Part(NamedTuple):
    """What one task reads of one source, such as a split of a file."""

    source: str
    number: int  # the part's order among those of its source


@dataclass
class Summary:
    """What tasks tell the driver about their work. The driver adds their summaries up."""

    kinds: set[str] = field(default_factory=set)  # the kinds of row that were made
    error: BbstreamError | None = None
    # From counting:
    records: RecordCounts = field(default_factory=RecordCounts)
    observations: Observations = field(default_factory=Observations)
    shards: set[int] = field(default_factory=set)  # the shards that have new sums
    seen_fields: set[Field] = field(default_factory=set)
    # A field in the next two dicts is ignored if another task saw it, as `seen_fields` shows.
    missing_fields: dict[Field, str] = field(default_factory=dict)
    field_warnings: dict[Field, InputWarning] = field(default_factory=dict)
    needs: OutcomeNeeds | None = None
    condition_watch: ConditionWatch | None = None
    reject_shares: RejectShares | None = None
    warnings: dict[InputWarning, None] = field(default_factory=dict)
    lengths: dict[Part, int] = field(default_factory=dict)  # each part's length, in lines or rows
    first_rejects: list[tuple[Part, RejectedRecord]] = field(default_factory=list)
    cut_files: set[str] = field(default_factory=set)  # files that can't be read in splits
    units: UnitCounts = field(default_factory=UnitCounts)
    # From evaluation:
    new_keys: int = 0
    entries: int = 0
    verdict: BbstreamError | None = None  # why the gate failed, if it did

    def add(self, other: "Summary") -> None:
        self.kinds |= other.kinds
        self.records += other.records
        self.observations.add(other.observations)
        self.shards |= other.shards
        self.seen_fields |= other.seen_fields
        self.missing_fields = other.missing_fields | self.missing_fields
        self.field_warnings = other.field_warnings | self.field_warnings
        self.needs = _sum(self.needs, other.needs)
        self.condition_watch = _sum(self.condition_watch, other.condition_watch)
        self.reject_shares = _sum(self.reject_shares, other.reject_shares)
        self.warnings |= other.warnings
        self.lengths |= other.lengths
        self.first_rejects += other.first_rejects
        self.cut_files |= other.cut_files
        self.units = self.units.plus(other.units)
        self.new_keys += other.new_keys
        self.entries += other.entries
        self.verdict = self.verdict or other.verdict

    def input_warnings(self) -> list[InputWarning]:
        """The warnings that stand once every task's findings are added up."""
        return [
            *self.warnings,
            *(self.condition_watch.warnings() if self.condition_watch else ()),
            *(each for name, each in self.field_warnings.items() if name not in self.seen_fields),
            *self.judge_missing()[1],
        ]

    def judge_missing(self) -> tuple[list[str], list[InputWarning]]:
        """The errors and the warnings about the fields that no task has seen."""
        missing = {f: why for f, why in self.missing_fields.items() if f not in self.seen_fields}
        return self.needs.judge(missing) if self.needs else ([], [])


def _sum(total: _Addable | None, more: _Addable | None) -> _Addable | None:
    if total and more:
        total.add(more)
    return total or more


def shards_of(spec: Spec, keys: Iterable[Key]) -> pl.Series:
    return pl.Series("shard", [crc32(orjson.dumps(key[: len(spec.by)])) for key in keys], pl.Int64)


def mapped(
    spec: Spec, given: DataFrame, work: Callable[[Iterator[pl.DataFrame], Summary], TaggedRows]
) -> DataFrame:
    """Run `work` in each task. A `BbstreamError` is returned in the summary, since Spark would
    retry the task and garble the message if it were raised."""
    columns, schema = _columns(spec), _schema(spec)
    wanted = to_arrow_schema(schema)

    def as_arrow(kind: str, rows: pl.DataFrame) -> Any:
        filled = pl.concat([columns.to_frame(), rows], how="diagonal_relaxed")
        return filled.with_columns(kind=pl.lit(kind)).to_arrow().cast(wanted).to_batches()

    def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        summary = Summary()
        try:
            for kind, rows in work(map(pl.DataFrame, batches), summary):
                summary.kinds.add(kind)
                yield from as_arrow(kind, rows)
        except BbstreamError as error:
            summary.error = error
        yield from as_arrow(SUMMARY, pickled(summary))

    return given.mapInArrow(task, schema)


def tasks_for(spark: SparkSession, keys: int, shards: Collection[int] | None) -> int:
    """How many tasks to use for the `shards`, or for all `keys` if `shards` is None."""
    return min(most_tasks(spark), (keys if shards is None else len(shards)) // _KEYS_PER_TASK + 1)


def most_tasks(spark: SparkSession) -> int:
    return int(spark.conf.get("spark.sql.shuffle.partitions") or 1)


def placeholder(spark: SparkSession, spec: Spec) -> DataFrame:
    """An empty row, to make a task run. It goes to the shard that a spec with no `by` uses."""
    values = {"shard": shards_of(spec, [()]).item()}
    columns = (sql.lit(values.get(f.name)).cast(f.dataType).alias(f.name) for f in _schema(spec))
    return spark.range(0, 1, 1, 1).select(*columns)


def pickled(value: object) -> pl.DataFrame:
    return pl.DataFrame({"value": [pickle.dumps(value)]})


def of_kind(rows: DataFrame, kind: str) -> DataFrame:
    return rows.where(sql.col("kind") == kind)


def summary_of(rows: DataFrame) -> Summary:
    """Add up the tasks' summaries, or raise the first error that a task met."""
    total = Summary()
    for (value,) in of_kind(rows, SUMMARY).select("value").collect():
        summary: Summary = pickle.loads(value)
        if summary.error:
            raise summary.error
        total.add(summary)
    return total


def _columns(spec: Spec) -> pl.Schema:
    shared = pl.Schema(
        {"kind": pl.String, "shard": pl.Int64, "name": pl.String, "value": pl.Binary}
    )
    return pl.Schema({**shared, **Combiner(spec, 0, is_endless=False).schema})


def _schema(spec: Spec) -> types.StructType:
    return from_arrow_schema(_columns(spec).to_frame().to_arrow().schema)
