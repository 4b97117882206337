"""A backtest's counts for each incident and each key, and each key's rate over time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.backtest.incidents import Incident, time_open
from bbstream.backtest.period import Period
from bbstream.backtest.sums import Sums
from bbstream.bayes import evaluate
from bbstream.engine import Key, KeyPriors
from bbstream.spec.measures import Measure
from bbstream.spec.model import Spec, Window

_MOST_SLOTS = 720
_COUNTS = ("n", "failures")
_STEP = pl.col("leaves") - 1  # a row's step number, which is that of the last window it is in


class Timeline(NamedTuple):
    """A key's counts in equal slots of time. There is one more edge than there are slots."""

    step: int  # the time between windows. Each slot lasts a whole number of steps
    edges: NDArray[np.int64]
    n: NDArray[np.int64]
    failures: NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class KeySummary:
    key: Key
    n: int
    failures: int
    objective: float | None
    budget_spent: float | None  # 1 is all of the failures that the objective allows
    incidents: Sequence[Incident]
    time_open: int  # for how long at least one incident was open
    timeline: Timeline | None = None

    @property
    def rate(self) -> float | None:
        return (self.n - self.failures) / self.n if self.n else None


def with_counts(incidents: Sequence[Incident], sums: Sums, until: int) -> list[Incident]:
    """Fills in each incident's `n` and `failures`.

    The counts are what had entered the key's windows by the incident's last report, less what had
    left by its first. So an event counts once, however many of the windows overlap.
    """
    if not incidents:
        return []
    window = sums.window
    bounds = pl.DataFrame(
        {
            "key": [sums.key_numbers[each.key] for each in incidents],
            "leaves": [window.step_of(each.start - window.size) for each in incidents],
            "enters": [
                window.step_of(min(each.period.end - 1, until) - window.size) for each in incidents
            ],
        }
    ).with_row_index()
    counts = np.zeros((len(incidents), 2), np.int64)
    for part in sums.in_parts():
        # For speed, skip the incidents that lie wholly before or after this part's rows.
        during = bounds.filter(
            pl.col("enters") >= part["enters"].min(), pl.col("leaves") < part["leaves"].max()
        )
        rows = _with_n(part.filter(pl.col("key").is_in(during["key"].implode())))
        for edge, sign in (("enters", 1), ("leaves", -1)):
            so_far = rows.sort(edge).select("key", edge, pl.col(_COUNTS).cum_sum().over("key"))
            found = during.sort(edge).join_asof(so_far, on=edge, by="key", check_sortedness=False)
            counts[found["index"]] += sign * found.select(_COUNTS).fill_null(0).to_numpy()
    pairs = zip(incidents, counts.tolist(), strict=True)
    return [replace(each, n=n, failures=failures) for each, (n, failures) in pairs]


def summarise(sums: Sums, period: Period, incidents: Sequence[Incident]) -> list[KeySummary]:
    """Each key that had an event or an incident in the period, by most time in incidents."""
    spec, own = sums.spec, defaultdict[Key, list[Incident]](list)
    for each in incidents:
        own[each.key].append(each)
    keys, totals = list(sums.key_numbers), dict.fromkeys(own, (0, 0))
    for part in sums.in_parts():
        rows = _with_n(part.filter(_is_in(period, sums.window)))
        for number, n, failures in rows.group_by("key").agg(pl.col(_COUNTS).sum()).iter_rows():
            earlier = totals.get(keys[number], (0, 0))
            totals[keys[number]] = earlier[0] + n, earlier[1] + failures
    summaries = (
        KeySummary(key, *counts, *budget, own.get(key, ()), time_open(own.get(key, ()), period))
        for (key, counts), budget in zip(totals.items(), _budgets(spec, totals), strict=True)
    )
    return sorted(
        summaries, key=lambda s: (-s.time_open, -len(s.incidents), -s.failures, -s.n, str(s.key))
    )


def with_timelines(summaries: Sequence[KeySummary], sums: Sums, period: Period) -> list[KeySummary]:
    if not summaries:
        return []
    window = sums.window
    first, steps = window.step_of(period.start), period.length // window.step
    width = math.ceil(steps / _MOST_SLOTS)
    edges = window.start(first + np.append(np.arange(0, steps, width), steps))
    counts = np.zeros((len(summaries), len(edges) - 1, 2), np.int64)
    numbers = [sums.key_numbers[each.key] for each in summaries]
    is_wanted = pl.col("key").is_in(numbers) & _is_in(period, window)
    place = pl.col("key").replace_strict(numbers, range(len(numbers)))
    for part in sums.in_parts():
        rows = _with_n(part.filter(is_wanted))
        cells = rows.select(place, (_STEP - first) // width).to_numpy()
        np.add.at(counts, tuple(cells.T), rows.select(_COUNTS).to_numpy())
    pairs = zip(summaries, counts, strict=True)
    return [replace(each, timeline=Timeline(window.step, edges, *own.T)) for each, own in pairs]


def _budgets(
    spec: Spec, totals: dict[Key, tuple[int, int]]
) -> Sequence[tuple[float | None, float | None]]:
    """Each key's objective, and the share of its error budget that it spent."""
    if spec.objective is None or not totals:
        return [(None, None)] * len(totals)
    n, failures = np.array(list(totals.values()), float).T
    priors = KeyPriors(spec, list(totals))
    left = evaluate(Measure("budget_left", ()), priors.posterior(n - failures, failures))
    objectives = (
        priors.of(row, n[:0], n[:0]).objective if spec.objectives_for else spec.objective
        for row in range(len(totals))
    )
    spent = (1 - each if math.isfinite(each) else None for each in left.tolist())
    return list(zip(objectives, spent, strict=True))


def _with_n(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(n=pl.col("successes") + pl.col("failures"))


def _is_in(period: Period, window: Window) -> pl.Expr:
    return _STEP.is_between(window.step_of(period.start), window.step_of(period.end), closed="left")
