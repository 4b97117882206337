"""Reads whether each event succeeded: by the spec's one rule, or for each of its named outcomes.

With named outcomes, an event stays one row for as long as it can, since its time, key and windows
are the same for all of them. That row is *wide*: it has `successes NAME` and `failures NAME` for
each outcome, null where the outcome doesn't count the event, and its key's outcome is null.
`by_outcome` then makes one ordinary row for each outcome, and the engine does that itself.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import polars as pl

from bbstream.events.checks import (
    CheckedRecords,
    EventCondition,
    read_counts,
    read_outcomes,
    stated_successes,
)
from bbstream.events.coercion import TimeReader
from bbstream.events.condition_watch import ConditionWatch, blind_statuses
from bbstream.events.conditions import holds
from bbstream.events.model import Events, key_columns
from bbstream.events.needs import fields_in
from bbstream.events.records import Mask
from bbstream.events.values import quoted
from bbstream.spec.conditions import Field, Subject
from bbstream.spec.model import Counts, NamedOutcome, OutcomeRule, Spec

CountColumns = dict[str, pl.Series]  # `successes` and `failures`

COUNT_COLUMNS = "^(successes|failures)( .+)?$"  # matches `successes` and `successes NAME` alike


class RuleReader:
    """Applies one `success` or `counts`."""

    def __init__(
        self, rule: OutcomeRule, spec: Spec, watch: ConditionWatch, time_format: TimeReader | None
    ) -> None:
        self.rule = rule
        self.where = EventCondition(rule.where, time_format) if rule.where else None
        self._has_trial, self._watch = spec.trial is not None, watch
        # Int8 saves memory, which matters only with named outcomes, as each has two columns.
        self._dtype = pl.Int8 if spec.outcomes else pl.Int64
        if not isinstance(rule.test, Field | Counts):
            self._condition = EventCondition(rule.test, time_format)
            self._statuses = blind_statuses(rule.test)

    def counts(self, batch: CheckedRecords) -> CountColumns:
        """Read each record's successes and failures, and reject records that give none."""
        test, has_trial = self.rule.test, self._has_trial
        if isinstance(test, Counts):
            successes, failures = read_counts(test, batch)
            return {"successes": successes, "failures": failures}
        if isinstance(test, Field):
            is_success = (stated_successes if has_trial else read_outcomes)(test, batch)
        else:
            condition = self._condition
            is_success = (condition.unit_successes if has_trial else condition.successes)(batch)
            if self._statuses:
                is_counted = is_success & pl.Series(batch.is_pending)
                self._watch.see_successes(self._statuses, batch.text, is_counted)
        return {
            "successes": is_success.cast(self._dtype),
            "failures": (~is_success).cast(self._dtype),
        }


class NamedCounts(NamedTuple):
    columns: dict[str, pl.Series]  # `successes NAME` and `failures NAME`, for each outcome
    is_counted: Mask  # whether any outcome counts each record
    rejected: pl.DataFrame  # row, outcome, reason
    unfiltered: list[CountColumns]  # each rule's counts for all records, even filtered ones
    needs: list[tuple[str, frozenset[Field]]]  # an outcome, and fields that it had to read


class OutcomesReader:
    """Applies all the named outcomes to the same records."""

    def __init__(self, spec: Spec, watch: ConditionWatch, time_format: TimeReader | None) -> None:
        self._watch = watch
        counts = [rule.test for rule in spec.rules if isinstance(rule.test, Counts)]
        self._summed = {each.trials for each in counts} if spec.counts_rises else set()
        self._rules = {
            outcome.name: [RuleReader(rule, spec, watch, time_format) for rule in outcome.rules]
            for outcome in _in_order(spec)
        }

    def read(self, batch: CheckedRecords, is_trial: pl.Series | None) -> NamedCounts:
        """Read the records that are pending. This changes nothing in `batch`."""
        columns: dict[str, pl.Series] = {}
        is_counted, rejected, unfiltered = np.zeros_like(batch.is_pending), [], []
        needs = []
        for name, rules in self._rules.items():
            for reader, own in _shared_out(batch, rules):
                if own.is_pending.any():
                    needs.append((name, fields_in(reader.rule.where)))
                unfiltered.append(counts := self._counts(name, reader, own, is_trial))
                if own.is_pending.any() or own.rejected:
                    needs.append((name, fields_in(reader.rule.test)))
                is_own = None if own.is_pending.all() else pl.Series(own.is_pending)
                for kind, column in counts.items():
                    if is_own is not None:
                        earlier = columns.get(f"{kind} {name}", column.clear(1))
                        column = column.zip_with(is_own, earlier)
                    columns[f"{kind} {name}"] = column
                is_counted |= own.is_pending
                start = f"for outcome {quoted(name)}: "
                rejected += [(row, name, start + why) for row, why in own.rejected.items()]
        schema = {"row": pl.Int64, "outcome": pl.String, "reason": pl.String}
        frame = pl.DataFrame(rejected, schema, orient="row")
        return NamedCounts(columns, is_counted, frame, unfiltered, needs)

    def _counts(
        self, name: str, reader: RuleReader, own: CheckedRecords, is_trial: pl.Series | None
    ) -> CountColumns:
        where, is_wanted = reader.rule.where, None
        if self._summed:
            own.leave_out(self._is_for_others(reader.rule, own))
        if reader.where:
            is_wanted = reader.where.truth(own) & pl.Series(own.is_pending)
            own.leave_out(~is_wanted.fill_null(False))
        counts = reader.counts(own)
        if where and is_wanted is not None:
            label = f"the `where` of outcome {quoted(name)}"
            self._watch.see_where(where, own.text, is_wanted, counts, is_trial, label)
        if is_trial is not None:
            own.leave_out(~is_trial & (counts["successes"] == 0))
        return counts

    def _is_for_others(self, rule: OutcomeRule, own: CheckedRecords) -> pl.Series:
        """The rows that `rule` skips. A Prometheus row feeds either one `counts` or `success`."""
        if isinstance(rule.test, Counts):
            return own.text[rule.test.trials].is_null()
        return reduce(or_, (own.text[trials].is_not_null() for trials in self._summed))


def _shared_out(
    batch: CheckedRecords, rules: list[RuleReader]
) -> Iterator[tuple[RuleReader, CheckedRecords]]:
    """Give each pending record to the first rule that matches its key."""
    left = batch.is_pending
    for reader in rules:
        is_own = left
        if reader.rule.keys:
            given: dict[Subject, pl.Series] = dict(batch.text.items())
            is_own = left & holds(reader.rule.keys, given).to_numpy()
            left = left & ~is_own
        yield reader, batch.fork(is_own)


def is_wide(events: Events) -> bool:
    return "successes" not in events.accepted


def outcome_column(spec: Spec) -> str:
    assert spec.outcome_index is not None
    return key_columns(spec)[spec.outcome_index]


def by_outcome(spec: Spec, events: Events, *, in_order: bool = False) -> Events:
    """The batch with one accepted row for each event and outcome. Any batch may be passed.

    Each outcome's rows are in order of arrival. With `in_order` all rows are, which is slower.
    """
    if not is_wide(events):
        return events
    rows = _long_rows(spec, events.accepted)
    return replace(events, accepted=rows.sort("row", maintain_order=True) if in_order else rows)


def rejects_by_outcome(spec: Spec, rejected: pl.DataFrame) -> pl.DataFrame:
    """Give each named outcome its own row for a record that was rejected as a whole."""
    if not spec.outcomes:
        return rejected
    column, names = outcome_column(spec), [each.name for each in spec.outcomes]
    absent = (
        pl.lit(None, pl.String).alias(key) for key in key_columns(spec) if key not in rejected
    )
    rejected, is_whole = rejected.with_columns(absent), pl.col(column).is_null()
    repeated = (
        rejected.filter(is_whole).drop(column).join(pl.DataFrame({column: names}), how="cross")
    )
    return pl.concat([rejected.filter(~is_whole), repeated], how="diagonal").sort("row", column)


def sums_by_outcome(spec: Spec, wide: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    """Sum the successes and failures by key and `by`, grouping just once for all the outcomes.

    `wide` has count columns for each outcome. The result has a row for each, and a column `events`.
    """
    names = [each.name for each in spec.outcomes]
    sums = [pl.col(COUNT_COLUMNS).sum()]
    sums += [pl.col(f"successes {name}").count().alias(f"events {name}") for name in names]
    by = [*by, *(name for name in key_columns(spec) if name != outcome_column(spec))]
    summed = wide.group_by(by).agg(sums) if by else wide.select(sums)
    return _long_rows(spec, summed).filter(pl.col("events") > 0)


def _long_rows(spec: Spec, wide: pl.DataFrame) -> pl.DataFrame:
    """Turn each outcome's count columns into rows. Other columns are shared, not copied."""
    column, columns = outcome_column(spec), wide.to_dict()
    shared = [each for name, each in columns.items() if " " not in name and name != column]
    kinds = list(dict.fromkeys(name.partition(" ")[0] for name in columns if " " in name))
    is_narrow = all(each.dtype == pl.Int8 for name, each in columns.items() if " " in name)
    parts = []
    for outcome in _in_order(spec):
        counts = [columns[f"{kind} {outcome.name}"].alias(kind) for kind in kinds]
        counts = counts if is_narrow else [each.cast(pl.Int64) for each in counts]
        names = pl.Series(column, [outcome.name]).new_from_index(0, wide.height)
        part = pl.DataFrame([*shared, *counts, names])
        parts.append(part.filter(counts[0].is_not_null()) if counts[0].has_nulls() else part)
    return pl.concat(parts, rechunk=False)


def _in_order(spec: Spec) -> list[NamedOutcome]:
    """The outcomes sorted by name, so that reports don't depend on the order of a spec's lines."""
    return sorted(spec.outcomes, key=lambda each: each.name)
