"""The one shape of row that passes between Spark and Python. `kind` says which columns it fills.

count                      key, time, events, successes, failures
entry                      key, and the name and value of an entry of saved state
reports, alerts, rejects   for Kafka, a message's key as name and its JSON as value;
                           for the driver, a pickled frame as value and its window as time
summary                    a pickled `Summary` as value
"""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame, types
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import to_arrow_schema

from bbstream.errors import BbstreamError
from bbstream.events.model import Origin
from bbstream.runtime.ledger import Ledger
from bbstream.spec.conditions import Field
from bbstream.spec.model import Spec

COUNT, ENTRY, SUMMARY = "count", "entry", "summary"


@dataclass
class Summary:
    """All that the driver hears of some work. Its size depends on neither keys nor events."""

    ledger: Ledger = field(default_factory=Ledger)
    seen: set[Field] = field(default_factory=set)
    newest: dict[str, int] = field(default_factory=dict)  # event time, by source
    first_rejects: list[tuple[Origin, str]] = field(default_factory=list)
    kinds: set[str] = field(default_factory=set)  # of the rows that were made
    keys: int = 0
    trials: int = 0
    has_seen_baseline: bool = False
    verdict: BbstreamError | None = None  # of a gate
    error: BbstreamError | None = None

    def add(self, other: "Summary") -> None:
        self.ledger += other.ledger
        self.seen |= other.seen
        for source, time in other.newest.items():
            self.newest[source] = max(time, self.newest.get(source, time))
        self.first_rejects += other.first_rejects
        self.kinds |= other.kinds
        self.keys += other.keys
        self.trials += other.trials
        self.has_seen_baseline |= other.has_seen_baseline
        self.verdict = self.verdict or other.verdict


def schema(spec: Spec) -> types.StructType:
    weight = types.LongType() if spec.halflife is None else types.DoubleType()
    columns = {
        "kind": types.StringType(),
        "key": types.ArrayType(types.StringType()),
        "time": types.LongType(),
        "events": types.LongType(),
        "successes": weight,
        "failures": weight,
        "name": types.StringType(),
        "value": types.BinaryType(),
    }
    return types.StructType([types.StructField(*column) for column in columns.items()])


def as_arrow(spec: Spec, kind: str, rows: pl.DataFrame) -> Iterable[Any]:
    table, wanted = rows.with_columns(kind=pl.lit(kind)).to_arrow(), to_arrow_schema(schema(spec))
    columns = [
        table[each.name].cast(each.type)
        if each.name in table.column_names
        else pa.nulls(rows.height, each.type)
        for each in wanted
    ]
    batches: list[Any] = pa.table(columns, schema=wanted).to_batches()
    return batches


def of_kind(rows: DataFrame, kind: str) -> DataFrame:
    return rows.where(sql.col("kind") == kind)


def summary_of(rows: DataFrame) -> Summary:
    """Raises the first error that a task met."""
    total = Summary()
    for (value,) in of_kind(rows, SUMMARY).select("value").collect():
        summary: Summary = pickle.loads(value)
        if summary.error:
            raise summary.error
        total.add(summary)
    return total
