"""Finds the fields that split a table's events: keys, arms, clusters and counters' series."""

from typing import NamedTuple

import polars as pl

from bbstream.events.fields import KEY
from bbstream.events.values import numbers, outcomes
from bbstream.starter.outcomes import Outcome
from bbstream.starter.words import common_values, ends_in, mentions

_ARMS = "variant variation arm treatment policy cohort bucket track"
_BASELINES = ("control", "baseline", "stable", "default", "a", "old", "random")
# Words in the names of fields that make good keys, with the likeliest group first.
_KEYS = (
    "service app application job",
    "route endpoint operation handler label",
    "item product seller shop campaign page tenant",
    "region country zone cluster",
    "type kind category channel source name method",
)
_SERIES = "instance pod host hostname node replica container shard"
_CLUSTERS = """user uid customer account visitor session device client member player patient student
question prompt problem task"""
_NO_KEYS = """level severity stream msg message protocol agent referrer error status code bytes ms
time timestamp reason"""
_MOST_KEYS = 1000
_MOST_UNNAMED_KEYS = 100
_MOST_ARMS = 8
_FEWEST_STEPS = 5
_FEWEST_CLUSTERS = 10
_FEWEST_REPEATS = 0.05  # the share of events whose id also appears in an earlier event


class Keys(NamedTuple):
    by: str | None
    arm: str | None
    baseline: str | None
    others: list[str]  # Other fields that `by` could take.
    cluster: str | None  # An id that repeats, such as a user's.

    @property
    def fields(self) -> list[str]:
        return [name for name in (self.by, self.arm) if name]


def keys_in(frame: pl.DataFrame, outcome: Outcome, taken: set[str]) -> Keys:
    full = [c for c in frame if c.name not in taken and c.null_count() <= len(c) / 20]
    arms = (c for c in full if mentions(c.name, _ARMS) and 1 < c.n_unique() <= _MOST_ARMS)
    arm = next(arms, None)
    ranked = sorted(
        (rank, column.n_unique(), index, column.name)
        for index, column in enumerate(full)
        if column is not arm and (rank := _rank(column, outcome.is_totals)) is not None
    )
    names = [name for *_, name in ranked]
    by = names.pop(0) if names and arm is None else None
    ids = (c.name for c in full if c.name != by and c is not arm and _is_repeated_id(c))
    cluster = None if outcome.is_totals else next(ids, None)
    others = [name for name in names if name != cluster]
    if arm is None:
        return Keys(by, None, None, others, cluster)
    values = {value.lower(): value for value in common_values(arm)}
    baseline = next((values[b] for b in _BASELINES if b in values), None)
    return Keys(None, arm.name, baseline, others, cluster)


def series_in(frame: pl.DataFrame, outcome: Outcome, keys: Keys) -> list[str] | None:
    """The fields that tell a key's counters apart, or None if the counts are not cumulative."""
    named = [name for name in frame.columns if mentions(name, _SERIES) and name not in keys.fields]
    if not outcome.is_totals:
        return None
    part, whole = (numbers(frame[name]) for name in outcome.fields)
    for series in (named, [*named, *(name for name in keys.others if name not in named)]):
        groups = [pl.lit(frame[name]) for name in (*keys.fields, *series)]
        rise = pl.col("part", "whole").diff()
        counts = pl.DataFrame({"part": part, "whole": whole})
        steps = counts.select(rise.over(groups) if groups else rise).drop_nulls()
        rises = ((steps["whole"] > 0) & steps["part"].is_between(0, steps["whole"])).sum()
        falls = ((steps["whole"] < 0) | (steps["part"] < 0)).sum()
        # Counters mostly rise. Allow a few falls, since a restart resets them.
        if rises >= max(_FEWEST_STEPS, steps.height / 4, 10 * falls):
            return series
    return None


def _is_repeated_id(column: pl.Series) -> bool:
    """Whether the column names whoever made each event, and some of them made several."""
    name = column.name
    is_id = ends_in(name, _CLUSTERS) or (
        mentions(name, _CLUSTERS) and ends_in(name, "id uuid key hash name")
    )
    return is_id and _FEWEST_CLUSTERS <= column.n_unique() <= (1 - _FEWEST_REPEATS) * len(column)


def _rank(column: pl.Series, has_totals: bool) -> int | None:
    """Ranks the column as a `by` field, the best lowest, or returns None if it is unsuitable."""
    name, distinct = column.name, column.n_unique()
    is_few = distinct <= (len(column) if has_totals else min(_MOST_KEYS, max(2, len(column) / 2)))
    if not is_few or mentions(name, _NO_KEYS) or not (values := common_values(column)):
        return None
    is_number = numbers(column).count() == column.count()
    rank = next((rank for rank, words in enumerate(_KEYS) if mentions(name, words)), None)
    if rank is not None and (not is_number or mentions(name, "id")):
        return rank if distinct > 1 or rank == 0 else None
    is_flag = outcomes(column).count() == column.count()
    is_many = distinct > _MOST_UNNAMED_KEYS and not has_totals
    if distinct == 1 or is_many or is_number or is_flag or values[0].startswith("["):
        return None
    return len(_KEYS) + (name != KEY.name) + mentions(name, _SERIES)
