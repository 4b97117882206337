"""The counts behind a batch of reports, which can be read by row or by column.

`Closed` (windows) and `Totalled` (plain totals) store columns, and build a `KeyCounts` only on
request. `Listed` stores a list of `KeyCounts`, for all other reports.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain, groupby, repeat
from operator import attrgetter, itemgetter
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from bbstream.bayes.arrays import Bools, Floats, Ints
from bbstream.bayes.silence import Silence
from bbstream.bayes.usual import Usual
from bbstream.engine.counts import Forgotten, Group, Key, KeyCounts
from bbstream.engine.numbering import numbered

Tallies = NDArray[Any]  # the last axis has events, successes and failures


class _Rows(Sequence[KeyCounts]):
    _rows: list[KeyCounts]

    def __iter__(self) -> Iterator[KeyCounts]:
        return iter(self._rows)

    @overload
    def __getitem__(self, row: int) -> KeyCounts: ...
    @overload
    def __getitem__(self, row: slice) -> list[KeyCounts]: ...
    def __getitem__(self, row: int | slice) -> KeyCounts | list[KeyCounts]:
        return self._rows[row] if isinstance(row, slice) else self._row(row)

    def _row(self, row: int) -> KeyCounts:
        return self._rows[row]


@dataclass(eq=False)
class Closed(_Rows):
    """The reports of closed windows. Each column is named after its field in `KeyCounts`."""

    keys: list[Key]  # a key may be listed twice, or have no row
    key_places: Ints  # each row's place in `keys`
    windows: Ints
    own: Tallies
    spans: Tallies  # indexed by span, then by row
    added: Tallies
    is_partial: Bools
    silences: Ints  # the fields of each row's `Silence`, or zeros
    # For each of `keys`: the window that ends with the key's newest step and, if that step came
    # late, the first still-open window that counted it.
    newest: Ints
    entered: Ints
    steps: list[NDArray[np.int64]]  # empty unless the spec has `change`
    usuals: Floats  # indexed by row, span and field of `Usual`; NaN if there is too little history
    has_arms: bool

    def __len__(self) -> int:
        return len(self.windows)

    def _row(self, row: int) -> KeyCounts:
        if "_rows" in vars(self):  # every row has been built and cached
            return self._rows[row]
        row = range(len(self))[row]
        return self._build(slice(row, row + 1))[0]

    def tallies(self, span: int | None) -> Tallies:
        """The counts of `Spec.spans[span]`, or of the reports' own windows if `span` is None."""
        return self.own if span is None else self.spans[span]

    def usual(self, span: int) -> Floats:
        """Each report's `Usual` for the span at this place in `Spec.usual_spans`, or NaN."""
        return self.usuals[:, span]

    @property
    def is_fresh(self) -> Bools:
        return np.ones(len(self), bool)

    @property
    def is_silent(self) -> Bools:
        return self.silences[:, 0] > 0

    @cached_property
    def row_keys(self) -> list[Key]:
        return list(map(self.keys.__getitem__, self.key_places.tolist()))

    @cached_property
    def groups(self) -> list[Group]:
        if not self.has_arms:
            return [[each] for each in self]
        return [list(arms) for _, arms in groupby(self, lambda each: (each.window, each.key[:-1]))]

    @property
    def group_sizes(self) -> list[int]:
        if not self.has_arms:
            return [1] * len(self)
        compared = numbered([key[:-1] for key in self.keys])[1][self.key_places]
        ends = np.flatnonzero(np.diff(compared) | np.diff(self.windows)) + 1
        return list(np.diff(ends, prepend=0, append=len(self)).tolist())

    @cached_property
    def _rows(self) -> list[KeyCounts]:  # type: ignore[override]
        return self._build(slice(None))

    def _build(self, rows: slice) -> list[KeyCounts]:
        places, windows = self.key_places[rows], self.windows[rows].tolist()
        edges = self.newest[places].tolist(), self.entered[places].tolist()
        is_tail, missed = zip(*map(tail_of, windows, *edges), strict=True)
        spans = [_tuples(span[rows]) for span in self.spans]
        silences = _tuples(self.silences[rows])
        usuals = [
            [None if math.isnan(each[0]) else Usual(*each) for each in _tuples(span)]
            for span in self.usuals[rows].swapaxes(0, 1)
        ]
        columns = (
            map(self.keys.__getitem__, places.tolist()),
            *self.own[rows].T.tolist(),
            repeat(True),
            windows,
            repeat(None),
            is_tail,
            zip(*spans, strict=True) if spans else repeat(()),
            self.steps[rows] or repeat(None),
            missed,
            self.is_partial[rows].tolist(),
            _tuples(self.added[rows]),
            (Silence(*each) if each[0] else None for each in silences),
            zip(*usuals, strict=True) if usuals else repeat(()),
        )
        return list(map(KeyCounts, *columns))


class Listed(_Rows):
    """Reports stored as a list of `KeyCounts`, with the same column attributes as `Closed`."""

    def __init__(self, groups: list[Group], dtype: type[np.number[Any]]) -> None:
        self.groups, self._dtype = groups, dtype

    @cached_property
    def _rows(self) -> list[KeyCounts]:  # type: ignore[override]
        return list(chain.from_iterable(self.groups))

    def __len__(self) -> int:
        return len(self._rows)

    def tallies(self, span: int | None) -> Tallies:
        if span is None:
            return self._table(map(itemgetter(1, 2, 3), self._rows))
        return self._table(map(itemgetter(span), map(attrgetter("spans"), self._rows)))

    @cached_property
    def keys(self) -> list[Key]:
        return [each.key for each in self._rows]

    @property
    def row_keys(self) -> list[Key]:
        return self.keys

    @cached_property
    def key_places(self) -> Ints:
        return np.arange(len(self))

    @cached_property
    def windows(self) -> Ints:
        return np.array([each.window for each in self._rows], np.int64)

    @cached_property
    def added(self) -> Tallies:
        return self._table(each.added for each in self._rows)

    @property
    def is_fresh(self) -> Bools:
        return np.array([each.is_fresh for each in self._rows], bool)

    @cached_property
    def is_partial(self) -> Bools:
        return np.array([each.is_partial for each in self._rows], bool)

    @property
    def is_silent(self) -> Bools:
        return np.array([each.silence is not None for each in self._rows], bool)

    def usual(self, span: int) -> Floats:
        unknown = (math.nan,) * len(Usual._fields)
        parts = ((each.usual and each.usual[span]) or unknown for each in self._rows)
        return np.fromiter(chain.from_iterable(parts), float).reshape(-1, len(unknown))

    @property
    def group_sizes(self) -> list[int]:
        return list(map(len, self.groups))

    def _table(self, tallies: Iterator[Any]) -> Tallies:
        return np.fromiter(chain.from_iterable(tallies), self._dtype, 3 * len(self)).reshape(-1, 3)


class Totalled(Listed):
    """Reports with no window or arms, as five lists: key, events, successes, failures, is_fresh."""

    def __init__(self, columns: Sequence[list[Any]], dtype: type[np.number[Any]]) -> None:
        self._columns, self._dtype = columns, dtype
        self.keys = columns[0]

    def __len__(self) -> int:
        return len(self.keys)

    def tallies(self, span: int | None) -> Tallies:
        return np.array(self._columns[1:4], self._dtype).T

    @property
    def is_fresh(self) -> Bools:
        return np.array(self._columns[4], bool)

    @cached_property
    def is_partial(self) -> Bools:
        return np.zeros(len(self), bool)

    @cached_property
    def groups(self) -> list[Group]:  # type: ignore[override]
        return [[each] for each in map(KeyCounts, *self._columns)]


Rows = Closed | Listed
Part = Group | Closed | Totalled  # a run of reports that `joined` combines into one batch
Item = Part | Forgotten  # what `Aggregator.take` yields


def joined(parts: Sequence[Part], dtype: type[np.number[Any]]) -> Rows:
    """Join the parts into one `Rows`. `Closed` parts are never mixed with other kinds."""
    if closed := [part for part in parts if isinstance(part, Closed)]:
        return _joined_windows(closed)
    if len(parts) == 1 and isinstance(parts[0], Totalled):
        return parts[0]
    groups = ([part] if isinstance(part, list) else part.groups for part in parts)
    return Listed(list(chain.from_iterable(groups)), dtype)


def _joined_windows(parts: Sequence[Closed]) -> Closed:
    first, *others = parts
    if not others:
        return first
    columns: dict[str, Any] = {}
    for name in (each.name for each in fields(Closed)):
        values = [getattr(part, name) for part in parts]
        if isinstance(values[0], list):
            columns[name] = list(chain.from_iterable(values))
        elif isinstance(values[0], np.ndarray):
            columns[name] = np.concatenate(values, axis=int(name == "spans"))
    keys_before = np.cumsum([0, *(len(part.keys) for part in parts[:-1])])
    columns["key_places"] += np.repeat(keys_before, list(map(len, parts)))
    return replace(first, **columns)


def tail_of(window: int, newest: int, entered: int) -> tuple[bool, int | None]:
    """`KeyCounts.is_tail` and `.missed` for a window, given `Closed.newest` and `.entered`."""
    return (False, newest) if newest < window <= entered else (window > newest, None)


def _tuples(table: NDArray[Any]) -> Iterator[tuple[Any, ...]]:
    return zip(*table.T.tolist(), strict=True)
