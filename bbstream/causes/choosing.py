"""Chooses the fields to look at when nobody has named any.

A field must have few values. It must not decide the outcome, follow from it, or just tell the time.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import polars as pl

from bbstream.causes.tally import Layout
from bbstream.events.fields import Fields, loosely, time_field
from bbstream.events.needs import fields_in
from bbstream.spec.conditions import Field
from bbstream.spec.model import Spec

FEW_VALUES = 100

_MOST_CANDIDATES = 100
_NEARLY_ALL = 0.9
_FIRST = 20  # with no known onset, `symptoms` takes this many failures as the early ones


def candidates(spec: Spec, names: Mapping[str, str]) -> tuple[Field, ...]:
    """The input's fields that could be blamed. `names` maps each field seen in the input to the
    statement that a spec would need in order to read it, if any."""
    tests = (rule.test for rule in spec.rules)
    deciding = fields_in(*tests, spec.weight) if spec.rules else Fields(spec).used
    taken = {loosely(each.name) for each in (*deciding, *spec.event_key_fields, time_field(spec))}
    containers = {name[:at] for name in names for at, char in enumerate(name) if char == "."}
    fields: list[Field] = []
    for name, statement_needed in names.items():
        if name and not (statement_needed or name in containers or loosely(name) in taken):
            fields.append(Field(name))
            taken.add(loosely(name))
    return tuple(fields[:_MOST_CANDIDATES])


class ValueWatch:
    """Samples each batch to find the fields with too many values, so that they can be dropped."""

    def __init__(self) -> None:
        self._seen: dict[str, pl.Series] = {}

    def crowded(self, columns: Iterable[pl.Series]) -> Iterator[str]:
        for column in columns:
            values = column.gather_every(len(column) // (20 * FEW_VALUES) + 1)
            values = pl.concat([self._seen.get(column.name, values), values]).unique()
            self._seen[column.name] = values
            if len(values) > FEW_VALUES:
                yield column.name


def useless(layout: Layout, rows: pl.DataFrame) -> Iterator[str]:
    """The columns with many values, a value for nearly each row, or only one value at a time."""
    for column in layout.fields:
        spans = rows.group_by(column).agg(first=pl.min("time"), last=pl.max("time")).sort("first")
        takes_turns = (spans["first"][1:] > spans["last"][:-1]).all()
        if takes_turns or spans.height > np.clip(rows.height / 2, 10, FEW_VALUES):
            yield column


def symptoms(layout: Layout, rows: pl.DataFrame, onset: int | None = None) -> Iterator[str]:
    """The columns that merely reflect failure in one key's rows, as `level = error` does.

    In such a column, nearly all failures have a value that never succeeds. So must the earliest
    failures (before `onset`, if given), or a new version that always fails would count as one.
    """
    failed = rows.filter(pl.col("failures") > 0).sort("time")
    time, is_first = pl.col("time"), pl.col("failures").cum_sum() - pl.col("failures") < _FIRST
    early = failed.filter(time <= time.filter(is_first).max() if onset is None else time < onset)
    if not early.height:
        return
    succeeded = rows.select(list(layout.fields)).filter(rows["failures"] < rows["n"])
    for column in layout.fields:
        is_fatal = ~pl.col(column).is_in(succeeded[column].unique().implode(), nulls_equal=True)
        share = pl.col("failures").filter(is_fatal).sum() / pl.col("failures").sum()
        if all(each.select(share).item() >= _NEARLY_ALL for each in (failed, early)):
            yield column
