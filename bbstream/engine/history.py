"""Each key's counts in the steps that have closed, for spans.

- Counts are stored in *cells* as running sums, so a span is one subtraction, however long it is.
- Only steps with events have a cell.
- A long span starts on a multiple of 60 or 1,440 steps, so old cells are merged to those widths.
- Cells are saved in blocks of 60, so a commit rewrites one block a key and not its whole history.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bbstream.bayes.arrays import Ints
from bbstream.engine.counts import FAR_FUTURE, Key, Tally
from bbstream.engine.protocols import ChangeTracker, Entry
from bbstream.engine.rows import Tallies

_WIDTHS = (1, 60, 1_440)  # how many steps one cell covers, in each tier from finest to coarsest
_REACHES = (1_440, 86_400)  # the longest span, in steps, that the first and second tiers serve
_BLOCK = 60  # how many cells are saved in one entry
_SUMS: np.dtype[Any] = np.dtype((np.int64, 3))


def span_start(end: Any, steps: int) -> Any:
    """The first step of a span of `steps` steps that ends before step `end` (which may be an
    array). A long span's start is rounded down to the width of the cells there."""
    return _floor(end - steps, _WIDTHS[bisect_left(_REACHES, steps)])


class Horizon(NamedTuple):
    """How much history is needed by spans that end at a given step or later."""

    needed: int  # the first step that any span holds
    frontiers: list[int]  # the first step that each tier keeps

    @classmethod
    def at(cls, end: int, longest: int) -> Self:
        needed = span_start(end, longest)
        merged = (
            _floor(end - reach, width) for reach, width in zip(_REACHES, _WIDTHS[1:], strict=True)
        )
        return cls(needed, [max(_floor(needed, _BLOCK), each) for each in (*merged, needed)])

    @classmethod
    def without(cls, step: int) -> Self:
        """The horizon that drops everything before this step."""
        return cls(step, [step] * len(_WIDTHS))


class _Tier:
    """Cells of one width, in time order. `sums` has the running sums of events, successes and
    failures before each cell, and after the last."""

    __slots__ = ("steps", "sums")

    def __init__(self) -> None:
        self.steps = array("q")
        self.sums = array("q", (0, 0, 0))

    def add(self, step: int, tally: Tally) -> None:
        steps, sums = self.steps, self.sums
        if not steps or steps[-1] < step:  # the usual case: a new newest cell
            steps.append(step)
            sums.fromlist([sums[-3] + tally[0], sums[-2] + tally[1], sums[-1] + tally[2]])
            return
        place = bisect_left(steps, step)
        if steps[place] != step:
            steps.insert(place, step)
            sums[3 * place : 3 * place] = sums[3 * place : 3 * place + 3]
        for index in range(3 * place + 3, len(sums), 3):
            sums[index] += tally[0]
            sums[index + 1] += tally[1]
            sums[index + 2] += tally[2]

    def sums_before(self, steps: Ints, out: Tallies | None = None) -> Tallies:
        places = np.frombuffer(self.steps, np.int64).searchsorted(steps)
        return np.frombuffer(self.sums, _SUMS).take(places, axis=0, out=out, mode="clip")

    def cells(self, start: int, end: int) -> NDArray[np.int64]:
        """The step and the counts of each cell from `start` up to `end`."""
        first, last = bisect_left(self.steps, start), bisect_left(self.steps, end)
        sums = np.frombuffer(self.sums[3 * first : 3 * last + 3], np.int64).reshape(-1, 3)
        cells = np.empty((last - first, 4), np.int64)
        cells[:, 0], cells[:, 1:] = self.steps[first:last], sums[1:] - sums[:-1]
        return cells

    def extend(self, cells: NDArray[np.int64]) -> None:
        self.steps.frombytes(cells[:, 0].tobytes())
        self.sums.frombytes((cells[:, 1:].cumsum(axis=0) + self.sums[-3:]).tobytes())

    def merge_into(self, wider: "_Tier", width: int, start: int, end: int) -> None:
        """Add the cells from `start` up to `end` to a tier whose cells have this width."""
        steps, sums = self.steps, self.sums
        place, stop = bisect_left(steps, start), bisect_left(steps, end)
        while place < stop:
            step, a = _floor(steps[place], width), 3 * place
            place = bisect_left(steps, step + width, place, stop)
            b = 3 * place
            wider.add(
                step, (sums[b] - sums[a], sums[b + 1] - sums[a + 1], sums[b + 2] - sums[a + 2])
            )

    def blocks(self, length: int, start: int, end: int) -> Sequence[int]:
        """The numbers of the `length`-step blocks that have a cell from `start` up to `end`."""
        steps, blocks = self.steps, []
        place, stop = bisect_left(steps, start), bisect_left(steps, end)
        if place < stop and steps[stop - 1] - steps[place] - (stop - place) < length - 1:
            return range(steps[place] // length, steps[stop - 1] // length + 1)  # no block is empty
        while place < stop:
            blocks.append(steps[place] // length)
            place = bisect_left(steps, (blocks[-1] + 1) * length, place)
        return blocks

    def drop_before(self, step: int) -> None:
        count = bisect_left(self.steps, step)
        del self.steps[:count], self.sums[: 3 * count]


class History(ChangeTracker[tuple[Key, int, int]]):
    """Each key's counts in closed steps. Older steps are merged into tiers of wider cells."""

    kinds: tuple[str, ...] = ("history",)

    def __init__(self) -> None:
        self._tiers: dict[Key, list[_Tier]] = {}  # finest tier, with the newest steps, first
        self._unsaved = set()  # key, tier, block

    def __iter__(self) -> Iterator[Key]:
        return iter(self._tiers)

    def add(self, key: Key, step: int, tally: Tally) -> None:
        """Add a step that came late."""
        self._tier(key, 0).add(step, tally)
        self._unsaved.add((key, 0, step // _BLOCK))

    def extend(self, keys: Sequence[Key], first: int, tallies: Tallies) -> None:
        """Append each key's steps from `first` on. `tallies` is indexed by step and key."""
        places, offsets = np.nonzero(tallies[..., 0].T)
        bounds = places.searchsorted(np.arange(len(keys) + 1))
        sums = np.zeros((len(places) + 1, 3), np.int64)
        tallies.reshape(-1, 3).take(offsets * len(keys) + places, axis=0).cumsum(0, out=sums[1:])
        parts = zip(keys, pairwise(bounds.tolist()), strict=True)
        tiers = [(key, self._tier(key, 0), *ends) for key, ends in parts if ends[0] < ends[1]]
        # `sums` runs across all keys, so shift each key's part to continue from its stored sums.
        totals = np.frombuffer(b"".join(tier.sums[-3:] for _, tier, _, _ in tiers), _SUMS)
        lengths = bounds[1:] - bounds[:-1]
        shifts = totals - sums[bounds[:-1][lengths > 0]]
        new_sums = (sums[1:] + shifts.repeat(lengths[lengths > 0], axis=0)).tobytes()
        new_steps = (offsets + first).astype(np.int64).tobytes()
        for key, tier, start, stop in tiers:
            tier.steps.frombytes(new_steps[8 * start : 8 * stop])
            tier.sums.frombytes(new_sums[24 * start : 24 * stop])
            self._touch(key, 0, tier.steps[start - stop], tier.steps[-1] + 1)

    def age(self, key: Key, horizon: Horizon) -> None:
        """Drop cells that no span holds, and merge old ones where no span can start any more."""
        needed, frontiers = horizon
        for level, tier in enumerate(self._tiers.get(key, ())):
            if not tier.steps or tier.steps[0] >= (frontier := frontiers[level]):
                continue
            self._touch(key, level, tier.steps[0], frontier)
            if (start := max(needed, tier.steps[0])) < frontier:
                width = _WIDTHS[level + 1]
                tier.merge_into(self._tier(key, level + 1), width, start, frontier)
                self._touch(key, level + 1, _floor(start, width), frontier)
            tier.drop_before(frontier)

    def between(self, keys: Sequence[Key], starts: Ints, ends: Ints) -> Tallies:
        """Each key's counts from each step in `starts` up to its column's step in `ends`.

        The result is indexed by the row and column of `starts`, and then by key.
        """
        steps = np.unique(np.append(starts, ends))
        before = np.zeros((len(keys), len(steps), 3), np.int64)
        listed = steps.tolist()
        for key, own in zip(keys, before, strict=True):
            for level, tier in enumerate(self._tiers.get(key, ())):
                if not level:
                    tier.sums_before(steps, own)
                elif tier.steps and (count := bisect_right(listed, tier.steps[-1])):
                    # Only differences between steps matter. So subtract the tier's total, which
                    # leaves nothing to add for the steps after its last cell.
                    own[:count] += np.subtract(tier.sums_before(steps[:count]), tier.sums[-3:])
        # NumPy moves each cell's three numbers several times faster if it sees them as one item.
        by_step = np.ascontiguousarray(before.view("V24").swapaxes(0, 1)).view(np.int64)
        at_ends = by_step.take(steps.searchsorted(ends), axis=0)
        counts: Tallies = by_step.take(steps.searchsorted(starts), axis=0)
        return np.subtract(at_ends, counts, out=counts)

    def steps(self, key: Key, start: int, end: int) -> NDArray[np.int64]:
        """The number, successes and failures of each recent step that has a trial."""
        cells = self._tiers.get(key, [_Tier()])[0].cells(start, end)
        return cells[cells[:, 2] + cells[:, 3] > 0][:, (0, 2, 3)]

    def cells(self, key: Key) -> NDArray[np.int64]:
        """The first step, width, successes and failures of each of a key's cells, oldest first."""
        found = [np.empty((0, 4), np.int64)]
        for tier, width in zip(self._tiers.get(key, ()), _WIDTHS, strict=False):
            cells = tier.cells(-FAR_FUTURE, FAR_FUTURE)
            cells[:, 1] = width
            found.insert(0, cells)
        return np.concatenate(found)

    def end(self, key: Key) -> int | None:
        """The step after the key's newest cell."""
        tiers = zip(self._tiers.get(key, ()), _WIDTHS, strict=False)
        return next((tier.steps[-1] + width for tier, width in tiers if tier.steps), None)

    def drop(self, key: Key) -> None:
        if key in self._tiers:
            self._unsaved.update(self._blocks(key))
            del self._tiers[key]

    @property
    def unsaved(self) -> int:
        return len(self._unsaved)

    def entries(self, keys: Collection[Key] | None = None) -> Iterator[Entry]:
        for key in self._tiers if keys is None else keys:
            yield from map(self._entry, self._blocks(key))

    def restore(self, entries: Iterable[Entry]) -> None:
        blocks: dict[tuple[Key, int], dict[int, NDArray[np.int64]]] = defaultdict(dict)
        for (_, fields, width, block), numbers in entries:
            cells = np.array(numbers, np.int64).reshape(-1, 4)
            cells[:, 0] = (cells[:, 0] + block * _BLOCK) * width
            blocks[tuple(fields), _WIDTHS.index(width)][block] = cells
        while blocks:
            (key, level), own = blocks.popitem()
            self._tier(key, level).extend(np.concatenate([own[block] for block in sorted(own)]))

    def _tier(self, key: Key, level: int) -> _Tier:
        tiers = self._tiers.get(key) or self._tiers.setdefault(key, [])
        while len(tiers) <= level:
            tiers.append(_Tier())
        return tiers[level]

    def _touch(self, key: Key, level: int, start: int, end: int) -> None:
        """Note that the cells from `start` up to `end` must be saved."""
        blocks = self._tiers[key][level].blocks(_WIDTHS[level] * _BLOCK, start, end)
        self._unsaved.update([(key, level, block) for block in blocks])

    def _blocks(self, key: Key) -> Iterator[tuple[Key, int, int]]:
        for level, tier in enumerate(self._tiers.get(key, ())):
            for block in tier.blocks(_WIDTHS[level] * _BLOCK, -FAR_FUTURE, FAR_FUTURE):
                yield key, level, block

    def _entry(self, name: tuple[Key, int, int]) -> Entry:
        key, level, block = name
        width, numbers = _WIDTHS[level], None
        if level < len(tiers := self._tiers.get(key, ())):
            cells = tiers[level].cells(block * _BLOCK * width, (block + 1) * _BLOCK * width)
            cells[:, 0] = cells[:, 0] // width % _BLOCK
            numbers = cells.ravel().tolist() or None
        return ("history", key, width, block), numbers


def _floor(step: Any, width: int) -> Any:
    return step - step % width
