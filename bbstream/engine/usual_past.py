"""Keeps the statistics of each key's earlier windows, for a spec that has `usual`.

- A key's past outlives its windows. It is dropped after a whole span of silence, or by `forget`.
- If windows overlap, only a non-overlapping series of them is learnt, so each event counts once.
- Windows are summed in *cells*, such as hours. A window rewrites one short entry for its key, and
  the end of a cell rewrites one block of cells.
- A window with no events teaches nothing, so it makes no difference whether it is reported.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, groupby, islice, repeat

import numpy as np

from bbstream.bayes.arrays import Bools, Floats, Ints
from bbstream.bayes.usual import Counts, Recent, Residuals, Usual, learn
from bbstream.bayes.usual_cells import MOST_BLOCKS, Layout, PastCells
from bbstream.engine.counts import Key
from bbstream.engine.numbering import ABSENT, KeyNumbers
from bbstream.engine.protocols import Entry, as_bytes
from bbstream.spec.model import Spec, Window

_KEYS_AT_ONCE = 2_500  # few enough for a fit's arrays to stay in the CPU's cache
# The columns of a key's row for its current cell (period of history), in saved order: the cell's
# number, whether there is enough history to report `usual`, the expected `Usual` or zeros,
# `Recent`, and the sums `Counts` and `Residuals`.
_CELL, _IS_READY, _EXPECTED, _RECENT, _SUMS = 0, 1, slice(2, 6), slice(6, 10), slice(10, 18)
# Each block of cells is saved under its own kind of entry. In any hour all keys rewrite the same
# block, so a store that sorts by name has those entries together, and rewrites no others.
_OPEN, _BLOCKS = "usual", [f"usual_cells_{block}" for block in range(MOST_BLOCKS)]


class Pasts:
    """Keeps the history behind `usual` for `Windows`: one `_Past` for each `usual` span."""

    kinds: tuple[str, ...] = (_OPEN, *_BLOCKS)

    def __init__(self, spec: Spec, window: Window) -> None:
        self._window = window
        self._by_span: dict[int, _Past] = {}  # a removed span stays, so its deletion is saved
        self._used: list[_Past] = []
        self.edit(spec)

    def __bool__(self) -> bool:
        """Whether the spec has `usual`."""
        return bool(self._used)

    def __len__(self) -> int:
        return max((len(past.numbers) for past in self._used), default=0)

    def __iter__(self) -> Iterator[Key]:
        return iter(dict.fromkeys(key for past in self._used for key in past.numbers))

    @property
    def unsaved(self) -> int:
        return sum(past.unsaved for past in self._used)

    def edit(self, spec: Spec) -> None:
        self._used = [self._past(span) for span in spec.usual_spans]
        for span, past in self._by_span.items():
            if span not in spec.usual_spans:
                past.drop_all()

    def close(
        self, keys: list[Key], windows: range, tallies: Ints, is_seen: Bools, last_whole: int
    ) -> Floats:
        """Learn these windows in order, and return what was usual before each, or NaN.

        The arrays are indexed by window and key, and the result also by span and `Usual` field.
        """
        found = np.full((*is_seen.shape, len(self._used), len(Usual._fields)), np.nan)
        for place, past in enumerate(self._used):
            past.close(keys, windows, tallies, is_seen, last_whole, found[:, :, place])
        return found

    def recall(self, key: Key) -> tuple[Usual | None, ...]:
        """What was usual before the key's last window."""
        return tuple(past.recall(key) for past in self._used)

    def prepare(self) -> None:
        for past in self._used:
            past.prepare()

    def drop(self, key: Key) -> None:
        for past in self._used:
            past.drop(key)

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        return chain.from_iterable(past.entries(keys) for past in self._by_span.values())

    def changes(self) -> Iterator[Entry]:
        return chain.from_iterable(past.changes() for past in self._by_span.values())

    def mark_saved(self) -> None:
        for past in self._by_span.values():
            past.mark_saved()

    def restore(self, entries: Iterable[Entry]) -> None:
        for some in iter(partial(_next_entries, iter(entries)), {}):
            for (kind, span), dumped in some.items():
                self._past(span).restore(kind, dumped)

    def _past(self, span: int) -> "_Past":
        if span not in self._by_span:
            self._by_span[span] = _Past(span, self._window)
        return self._by_span[span]


class _Past:
    """Every key's past over one span. A key's number is its row in each table."""

    def __init__(self, span: int, window: Window) -> None:
        self._span, self._window = span, window
        self._layout = layout_of(span, window)
        # When `_sweep` last dropped the expired keys, in the layout's units of time (often hours).
        self._swept = -math.inf
        # For each key dropped since the last save, the blocks whose entries must be deleted.
        self._dropped: defaultdict[Key, set[int]] = defaultdict(set)
        self._make_tables()

    def _make_tables(self) -> None:
        self._cells = PastCells(self._layout)
        self._open = np.zeros((0, _SUMS.stop))
        self._is_unsaved = np.zeros(0, bool)
        self._is_block_unsaved = np.zeros((0, self._layout.blocks), bool)
        self._tables = self._open, self._is_unsaved, self._is_block_unsaved, *self._cells.tables
        self.numbers = KeyNumbers(*self._tables)

    # Learning

    def close(
        self,
        keys: list[Key],
        windows: range,
        tallies: Ints,
        is_seen: Bools,
        last_whole: int,
        found: Floats,
    ) -> None:
        numbers, width = np.array(windows), self._layout.size // self._window.step
        is_learnt = (numbers % width == 0) & (numbers <= last_whole)
        counts = np.maximum(tallies[..., 1:], 0) * is_learnt[:, None, None].astype(float)
        cells = (self._window.start(numbers) + self._window.size // 2) // self._layout.cell
        self._sweep(cells[0])
        owns = self.numbers.find(keys)
        seen = np.flatnonzero(is_seen.any(axis=1)).tolist()
        for cell, offsets in groupby(seen, cells.item):
            rows = np.array(list(offsets))
            places = np.flatnonzero(is_seen[rows].any(axis=0))
            owns[places] = self._move_on(owns[places], cell)
            own_counts = counts[np.ix_(rows, places)]
            if len(new := places[(owns[places] == ABSENT) & own_counts.any(axis=(0, 2))]):
                owns[new] = self.numbers.give([keys[place] for place in new.tolist()])
                self._open[owns[new], _CELL] = cell
            has_past = owns[places] != ABSENT
            places = places[has_past]
            state = self._learn(owns[places], own_counts[:, has_past])
            is_ready = state[:, _IS_READY, None] > 0
            found[np.ix_(rows, places)] = np.where(is_ready, state[:, _EXPECTED], np.nan)

    def recall(self, key: Key) -> Usual | None:
        number = self.numbers.get(key)
        if number is None or not self._open[number, _IS_READY]:
            return None
        return Usual(*self._open[number, _EXPECTED].tolist())

    def prepare(self) -> None:
        """Rebuild the tables that derive from the restored cells, so that the next fit is quick."""
        for some in _in_chunks(self.numbers.find(self.numbers)):
            self._cells.refresh(some)

    def _learn(self, numbers: Ints, counts: Floats) -> Floats:
        """Add windows' counts to these keys' current cells, and return the keys' updated rows."""
        state = self._open.take(numbers, axis=0)
        mean, variance, *_ = state[:, _EXPECTED].T
        successes, failures = counts.transpose(2, 0, 1)
        *added, recent = learn(successes, failures, mean, variance, Recent(*state[:, _RECENT].T))
        # Add one window at a time, so that rounding doesn't depend on how windows are batched.
        terms = np.stack([*chain(*added)], axis=1)
        state[:, _SUMS] = sum(terms, start=state[:, _SUMS].T).T
        state[:, _RECENT] = np.column_stack(recent)
        self._open[numbers] = state
        self._is_unsaved[numbers] |= counts.any(axis=(0, 2))
        return state

    def _move_on(self, numbers: Ints, cell: int) -> Ints:
        """Advance the keys that are in an earlier cell to `cell`, and refit their usual rates.
        Return `numbers`, with `ABSENT` for any key dropped because its span is now empty."""
        behind = numbers[numbers != ABSENT]
        behind = np.sort(behind[self._open[behind, _CELL] < cell])  # sorted, for the CPU cache
        if not len(behind):
            return numbers
        lasts = self._open[behind, _CELL].astype(np.int64)
        for last in np.unique(lasts).tolist():
            for some in _in_chunks(behind[lasts == last]):
                counts, sums = np.split(self._open[some, _SUMS].T, [len(Counts._fields)])
                changed = self._cells.close(some, last, Counts(*counts), Residuals(*sums), cell)
                self._is_block_unsaved[some] |= changed
        for some in _in_chunks(behind):
            *expected, self._open[some, _IS_READY] = self._cells.fit(some, cell)
            self._open[some, _EXPECTED] = np.column_stack(expected)
        self._open[behind, _CELL], self._open[behind, _SUMS] = cell, 0
        self._is_unsaved[behind] = True
        expired = behind[np.isnan(self._open[behind, _EXPECTED.start])]
        for key in self.numbers.keys(expired):
            self.drop(key)
        return np.where(np.isin(numbers, expired), ABSENT, numbers) if len(expired) else numbers

    # Keys

    def drop(self, key: Key) -> None:
        if (number := self.numbers.get(key)) is not None:
            is_saved = self._is_block_unsaved[number] | self._cells.has_blocks(number)
            self._dropped[key].update(np.flatnonzero(is_saved).tolist())
            for table in self._tables:
                table[number] = 0
            self.numbers.free(key)

    def drop_all(self) -> None:
        for key in list(self.numbers):
            self.drop(key)
        self._make_tables()

    def _sweep(self, cell: int) -> None:
        """About once a day (a row of cells), drop the keys that were silent for the whole span."""
        if cell >= self._swept + self._layout.slots:
            self._swept = cell
            numbers = self.numbers.find(self.numbers)
            is_expired = self._open[numbers, _CELL] < cell - self._layout.period
            for key in self.numbers.keys(numbers[is_expired]):
                self.drop(key)

    # State

    @property
    def unsaved(self) -> int:
        return int(np.count_nonzero(self._is_unsaved))

    def entries(self, keys: Collection[Key] | None) -> Iterator[Entry]:
        numbers = self.numbers.find(self.numbers if keys is None else keys)
        for some in _in_chunks(numbers[numbers != ABSENT]):
            yield from self._entries(None, some)
            for block, is_used in enumerate(self._cells.has_blocks(some).T):
                yield from self._entries(block, some[is_used])

    def changes(self) -> Iterator[Entry]:
        for key, blocks in self._dropped.items():
            if (number := self.numbers.get(key)) is None:
                kinds = _OPEN, *(_BLOCKS[block] for block in blocks)
                yield from (((kind, key, self._span), None) for kind in kinds)
            else:  # the key was dropped, and has had events since
                self._is_unsaved[number] = self._is_block_unsaved[number, list(blocks)] = True
        for block, is_unsaved in (None, self._is_unsaved), *enumerate(self._is_block_unsaved.T):
            for some in _in_chunks(np.flatnonzero(is_unsaved)):
                yield from self._entries(block, some)

    def mark_saved(self) -> None:
        self._dropped.clear()
        self._is_unsaved[:] = self._is_block_unsaved[:] = False

    def restore(self, kind: str, by_key: dict[Key, bytes]) -> None:
        numbers, dumped = self.numbers.give(list(by_key)), list(by_key.values())
        if kind == _OPEN:
            self._open[numbers] = [np.frombuffer(each, "<f8") for each in dumped]
        else:
            self._cells.load(numbers, _BLOCKS.index(kind), dumped)

    def _entries(self, block: int | None, numbers: Ints) -> Iterator[Entry]:
        """These keys' entries for one block of past cells, or for the current cell if None."""
        if block is None:
            dumped = self._open[numbers].astype("<f8").view(f"V{8 * _SUMS.stop}").ravel().tolist()
        else:
            dumped = self._cells.dump(numbers, block)
        kind = _OPEN if block is None else _BLOCKS[block]
        names = zip(repeat(kind), self.numbers.keys(numbers), repeat(self._span))
        return zip(names, [each or None for each in dumped], strict=True)


def layout_of(span: int, window: Window) -> Layout:
    return Layout.of(span, math.ceil(window.size / window.step) * window.step)


def _next_entries(entries: Iterator[Entry]) -> dict[tuple[str, int], dict[Key, bytes]]:
    """Read the next chunk of entries, and group their bytes by kind and span, then by key."""
    found: defaultdict[tuple[str, int], dict[Key, bytes]] = defaultdict(dict)
    for (kind, fields, span), value in islice(entries, _KEYS_AT_ONCE):
        found[kind, span][tuple(fields)] = as_bytes(value)
    return found


def _in_chunks(numbers: Ints) -> Iterator[Ints]:
    return (numbers[i : i + _KEYS_AT_ONCE] for i in range(0, len(numbers), _KEYS_AT_ONCE))
