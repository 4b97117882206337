"""`stratify`: each arm's counts by stratum."""

from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bbstream.bayes.arrays import Floats, Ints
from bbstream.bayes.strata import effective_counts
from bbstream.engine.counts import Effective, Key
from bbstream.engine.limits import strata_limit
from bbstream.engine.protocols import ChangeTracker, Entry
from bbstream.engine.weighing import weighed_by
from bbstream.events.model import Events, key_columns, keys_of
from bbstream.events.values import quoted
from bbstream.events.warnings import InputWarning
from bbstream.spec.conditions import Field
from bbstream.spec.durations import UNITS, format_duration
from bbstream.spec.model import Spec

Stratum = tuple[Any, ...]  # the `stratify` fields' values, or the number of the time period
_Addition = list[tuple[Stratum, int, int]]  # each stratum, with its successes and failures

_YEAR = 365 * UNITS["d"]
_MANY_LEFT_OUT = 0.1  # warn if at least this share of an arm's trials is not compared


class StratifiedCounts(NamedTuple):
    """An arm's `Effective` counts."""

    successes: float
    failures: float
    leverage: float = 1
    left_out: tuple[float, float] = (0, 0)
    bunch: float = 1

    def plus(self, successes: float, failures: float) -> "StratifiedCounts":
        """A copy with more trials, counted in the stratum where a trial weighs most."""
        return self._replace(
            successes=self.successes + self.leverage * successes,
            failures=self.failures + self.leverage * failures,
        )


class _Table:
    """The strata of the arms that are compared with each other."""

    __slots__ = ("arms", "columns", "counts")

    def __init__(self) -> None:
        self.columns: dict[Stratum, int] = {}  # a column number for each stratum of any arm
        self.arms: dict[Key, dict[Stratum, int]] = {}  # each stratum's place in the arm's `counts`
        self.counts: dict[Key, array[int]] = {}  # for each stratum: column, successes, failures

    def add(self, key: Key, stratum: Stratum, successes: int, failures: int) -> None:
        if key not in self.arms:
            self.arms[key], self.counts[key] = {}, array("q")
        places, counts = self.arms[key], self.counts[key]
        if (place := places.get(stratum)) is None:
            places[stratum] = len(counts)
            column = self.columns.setdefault(stratum, len(self.columns))
            counts.extend((column, successes, failures))
        else:
            counts[place + 1] += successes
            counts[place + 2] += failures

    def of(self, key: Key, stratum: Stratum) -> tuple[int, int] | None:
        if (place := self.arms.get(key, {}).get(stratum)) is None:
            return None
        return self.counts[key][place + 1], self.counts[key][place + 2]

    def remove(self, key: Key) -> None:
        del self.arms[key], self.counts[key]
        if len(self.columns) > 2 * sum(map(len, self.arms.values())):  # most columns are now unused
            self.columns = {}
            for arm, places in self.arms.items():
                for stratum, place in places.items():
                    self.counts[arm][place] = self.columns.setdefault(stratum, len(self.columns))

    def dense(self, keys: Sequence[Key]) -> Floats:
        """The counts as one array, indexed by outcome (successes, failures), arm and stratum."""
        table = np.zeros((2, len(keys), len(self.columns)))
        for arm, key in enumerate(keys):
            rows = np.array(self.counts.get(key, ()), np.int64).reshape(-1, 3)
            table[:, arm, rows[:, 0]] = rows[:, 1:].T
        return table


class Strata(ChangeTracker[tuple[Key, Stratum]]):
    """The `Weighing` for `stratify`, which keeps each arm's counts by stratum."""

    kinds: tuple[str, ...] = ("stratum",)

    def __init__(self, spec: Spec, *, is_live: bool) -> None:
        self._spec, self._is_live = spec, is_live
        self._is_per_unit = spec.per is not None
        self._key_columns, self._columns = key_columns(spec), list(weighed_by(spec))
        self._limit = strata_limit(spec)
        self._tables: dict[Key, _Table] = {}  # by the key without its arm
        self._most = 0  # the most strata that a key has had
        self._unsaved = set()

    def admit(self, events: Events, over_limit: Counter[str]) -> Events:
        rows = events.accepted
        if not self._is_per_unit and self._most + rows.height <= self._limit.most:
            return events
        columns = [*self._key_columns, *self._columns]
        distinct = (rows.filter("is_trial") if self._is_per_unit else rows).select(columns)
        distinct = distinct.unique(maintain_order=True)
        pairs = keys_of(distinct, self._key_columns), keys_of(distinct, self._columns)
        added, is_refused = Counter[Key](), []
        for key, stratum in zip(*pairs, strict=True):
            own = self._strata_of(key)
            is_refused.append(stratum not in own and len(own) + added[key] >= self._limit.most)
            if stratum in own or is_refused[-1]:
                continue
            if self._is_per_unit:  # reserve the stratum now, as `within` may delay its count
                self.add(key, [(stratum, 0, 0)])
            else:
                added[key] += 1
        if not any(is_refused):
            return events
        refused = distinct.filter(pl.Series(is_refused)).with_columns(is_new=True)
        found = rows.join(refused, columns, "left", nulls_equal=True, maintain_order="left")
        is_new = found["is_new"].fill_null(False)
        return self._limit.refuse(
            events, is_new & rows["is_trial"] if self._is_per_unit else is_new, over_limit
        )

    def cut(self, rows: pl.DataFrame, starts: Ints) -> Sequence[_Addition]:
        counts = (rows[name].to_list() for name in ("successes", "failures"))
        each = list(zip(keys_of(rows, self._columns), *counts, strict=True))
        return [each[start:end] for start, end in pairwise([*starts.tolist(), len(each)])]

    def add(self, key: Key, addition: _Addition) -> None:
        before = len(self._strata_of(key))
        for stratum, successes, failures in addition:
            self._count(key, stratum, successes, failures)
            self._unsaved.add((key, stratum))
        if not self._is_live and (after := len(self._strata_of(key))) > before:
            self._limit.check(after)

    def effective(self, keys: Sequence[Key]) -> Sequence[Effective]:
        result = np.repeat([[0.0], [0.0], [1.0], [0.0], [0.0]], len(keys), axis=1)
        if keys and (table := self._tables.get(keys[0][:-1])):
            counts = table.dense(keys)
            # Skip arms with no trials yet, or every stratum would be left out for lacking them.
            if (has_trials := counts.any(axis=(0, 2))).any():
                result[:3, has_trials] = effective_counts(*counts[:, has_trials])
                result[3:] = counts[..., _lacking(counts).any(axis=0)].sum(axis=2)
        return [StratifiedCounts(k, f, most, (*out,)) for k, f, most, *out in result.T.tolist()]

    def warning(self) -> InputWarning | None:
        tables = (self._tables[group] for group in sorted(self._tables, key=str))
        return self._one_stretch() or next(filter(None, map(self._left_out, tables)), None)

    def drop(self, key: Key) -> None:
        if strata := self._strata_of(key):
            self._unsaved.update((key, stratum) for stratum in strata)
            (table := self._tables[key[:-1]]).remove(key)
            if not table.arms:
                del self._tables[key[:-1]]

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        if keys is None:
            keys = [key for table in self._tables.values() for key in table.arms]
        return (self._entry((key, stratum)) for key in keys for stratum in self._strata_of(key))

    def restore(self, entries: Iterable[Entry]) -> None:
        for (_, key, stratum), (successes, failures) in entries:
            self._count(tuple(key), tuple(stratum), successes, failures)

    def _one_stretch(self) -> InputWarning | None:
        """Warn if all events are in one stratum in 1970, as when day numbers are read as times."""
        if not (every := self._spec.stratify and self._spec.stratify.every) or not self._spec.time:
            return None
        stretches = {stretch for table in self._tables.values() for (stretch,) in table.columns}
        if len(stretches) != 1 or not 0 <= min(stretches) * every < _YEAR:
            return None
        name = self._spec.time.field.name
        return InputWarning(
            f"{name} is read as seconds since 1970, so all events are in one stratum. "
            f"If it numbers days or weeks, write `stratify by {name}` and remove `time`",
            closes_gate=True,
        )

    def _left_out(self, table: _Table) -> InputWarning | None:
        """Warn if many of an arm's trials aren't compared, as another arm lacks their strata."""
        if all(len(own) == len(table.columns) for own in table.arms.values()):
            return None
        counts = table.dense(keys := sorted(table.arms, key=str))
        trials, lacking = counts.sum(axis=0), _lacking(counts)
        lost = trials * lacking.any(axis=0)
        arm = int(np.argmax(shares := lost.sum(axis=1) / trials.sum(axis=1).clip(min=1)))
        if shares[arm] < _MANY_LEFT_OUT:
            return None
        named = sorted(table.columns.items(), key=str)
        stratum, column = max(named, key=lambda each: lost[arm, each[1]])
        fields, strata = self._spec.key_fields, self._spec.stratify
        own, other = _named(fields, keys[arm]), _named(fields, keys[lacking[:, column].argmax()])
        assert strata
        if strata.every:
            start = np.datetime64(stratum[0] * strata.every, "us").astype("datetime64[s]")
            where = f"in the {format_duration(strata.every)} from {start}Z"
        else:
            where = f"with {_named(strata.fields, stratum)}"
        return InputWarning(
            f"{lost[arm].sum():,.0f} of the {trials[arm].sum():,.0f} trials of {own} are not "
            f"compared, as another arm lacks their stratum. For example, {other} has none {where}",
            closes_gate=False,
        )

    def _count(self, key: Key, stratum: Stratum, successes: int, failures: int) -> None:
        if (table := self._tables.get(key[:-1])) is None:
            table = self._tables[key[:-1]] = _Table()
        table.add(key, stratum, successes, failures)
        self._most = max(self._most, len(table.arms[key]))

    def _strata_of(self, key: Key) -> Collection[Stratum]:
        table = self._tables.get(key[:-1])
        return table.arms.get(key, ()) if table else ()

    def _entry(self, name: tuple[Key, Stratum]) -> Entry:
        key, stratum = name
        table = self._tables.get(key[:-1])
        return ("stratum", key, stratum), table.of(key, stratum) if table else None


def _lacking(counts: Floats) -> NDArray[np.bool_]:
    """Flag, by arm and stratum, where an arm that has trials has none in that stratum."""
    has_trials = counts.sum(axis=0) > 0
    lacking: NDArray[np.bool_] = ~has_trials & has_trials.any(axis=1, keepdims=True)
    return lacking


def _named(fields: Sequence[Field], values: Sequence[str | None]) -> str:
    pairs = zip(fields, values, strict=True)
    return ", ".join(f"{f.name} {'null' if v is None else quoted(v)}" for f, v in pairs)
