"""A spec's `where`, outcome, keys and time as native expressions.

Users' names and strings enter only as literals, never as SQL.
"""

import operator
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import reduce
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as sql

from bbstream.events.fields import VALUE, time_field
from bbstream.events.values import composed
from bbstream.integrations.spark import cells
from bbstream.integrations.spark.cells import Cell
from bbstream.spec.conditions import (
    OPERATORS,
    And,
    Comparison,
    Condition,
    Field,
    In,
    IsNull,
    Like,
    Not,
    Or,
    Subject,
    Value,
)
from bbstream.spec.model import Spec

Reading = Callable[[Cell], Column]

_AS_SQL_PATTERN = str.maketrans({"*": "%", "?": "_", "%": r"\%", "_": r"\_", "\\": "\\\\"})


class Compiled:
    """The expressions refer to `readings`, which are added to the records as columns first."""

    def __init__(self, spec: Spec, fields: Mapping[Field, Cell]) -> None:
        self._cells: dict[Subject, Cell] = dict(fields.items())
        self._columns: dict[tuple[Subject, Reading], Column] = {}
        self._checks: list[Column] = []
        self.readings: dict[str, Column] = {}
        self.is_wanted = holds(self._truth(spec.where)) if spec.where else sql.lit(True)
        self.time = self._time(spec)
        for_all = len(self._checks)
        self.key = sql.array(*(self._read(field, cells.verbatim) for field in spec.key_fields))
        self.successes, self.failures = self._counts(spec)
        self._checks += [self.successes >= 0, self.failures >= 0, *self._arm_checks(spec)]
        self._checks.append(self.time.isNotNull())
        # Whether the local engine would filter or accept the record just as these expressions do.
        self.is_certain = holds(
            every(self._checks[:for_all]) & (~self.is_wanted | every(self._checks[for_all:]))
        )

    def _read(self, field: Subject, reading: Reading) -> Column:
        if (field, reading) not in self._columns:
            name, cell = f"reading_{len(self.readings)}", self._cells[field]
            self.readings[name] = reading(cell)
            self._columns[field, reading] = sql.col(name)
            self._checks.append(sql.col(name).isNotNull() | cell.text.isNull())
        return self._columns[field, reading]

    def _time(self, spec: Spec) -> Column:
        if not spec.is_timed:
            return sql.lit(0).cast("long")
        format = spec.time.format if spec.time else None
        return self._read(time_field(spec), lambda cell: cells.time(cell, format))

    def _counts(self, spec: Spec) -> tuple[Column, Column]:
        if spec.counts:
            successes = self._read(spec.counts.successes, cells.count)
            return successes, self._read(spec.counts.trials, cells.count) - successes
        success = spec.success or VALUE
        truth = self._truth(
            Comparison(success, "==", True) if isinstance(success, Field) else success
        )
        return truth.cast("long"), (~truth).cast("long")

    def _arm_checks(self, spec: Spec) -> list[Column]:
        if spec.compare is None:
            return []
        arm = self._read(spec.compare.field, cells.verbatim)
        return [arm != "" if spec.compare.arms is None else arm.isin(*spec.compare.arms)]

    def _truth(self, condition: Condition) -> Column:
        match condition:
            case Not(operand):
                return ~self._truth(operand)
            case And(operands):
                return every([self._truth(each) for each in operands])
            case Or(operands):
                return ~every([~self._truth(each) for each in operands])
            case IsNull(field):
                return self._cells[field].text.isNull()
            case Like(field, pattern):
                pattern = composed(pattern).translate(_AS_SQL_PATTERN)
                return self._read(field, cells.verbatim).like(pattern)
            case In(field, values):
                return self._is_in(field, values)
            case Comparison(field, symbol, value):
                reading, literal = _typed(value)
                compared: Column = OPERATORS[symbol](self._read(field, reading), literal)
                return compared

    def _is_in(self, field: Subject, values: tuple[Value, ...]) -> Column:
        literals: dict[Reading, list[Any]] = {}
        for reading, literal in map(_typed, values):
            literals.setdefault(reading, []).append(literal)
        return ~every([~self._read(field, each).isin(literals[each]) for each in literals])


def holds(truth: Column) -> Column:
    return sql.coalesce(truth, sql.lit(False))


def every(truths: list[Column]) -> Column:
    return reduce(operator.and_, truths, sql.lit(True))


def _typed(value: Value) -> tuple[Reading, Value | Decimal]:
    """How a field is read to be compared with the value, and the value in that type."""
    if isinstance(value, str):
        return cells.verbatim, composed(value)
    if isinstance(value, bool):
        return cells.outcome, value
    if 2**53 <= abs(value) < 10**38:
        return cells.integer, Decimal(value)
    return (cells.number, float(value)) if abs(value) < 10**38 else (_unread, 0)


def _unread(_cell: Cell) -> Column:
    return sql.lit(None).cast("long")
