"""Array types, and operations whose result for a row never depends on the other rows."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

_CHUNK_ELEMENTS = 1 << 15


def total(terms: Floats) -> Floats:
    """Sum over the first axis, in a fixed order. `np.sum` picks its order by the shape, so the last
    digit of a report would depend on the size of its batch."""
    added: Floats = sum(terms[1:], start=terms[0])
    return added


def log_total(logs: Floats) -> Floats:
    """The log of the sum, over the first axis, of numbers that are given as logs."""
    if len(logs) == 1:
        return total(logs)
    largest: Floats = logs.max(axis=0)
    return largest + np.log(total(np.exp(logs - largest)))


def group_totals(group: Ints, values: Floats) -> Floats:
    """For each row, the sum of `values` over all the rows that are in the same group."""
    return np.bincount(group, values).astype(float)[group]


def chunks(rows: int, elements_per_row: int) -> Iterator[Ints]:
    """Split row numbers into runs small enough for working arrays to stay in the CPU's cache."""
    size = max(1, _CHUNK_ELEMENTS // elements_per_row)
    return (np.arange(start, min(start + size, rows)) for start in range(0, rows, size))


def ragged(rows: Ints, values: Floats, count: int, fill: float) -> Floats:
    """A table of `count` rows that lists each row's values in rising order, then `fill`."""
    order = np.lexsort((values, rows))
    rows = rows[order]
    sizes = np.bincount(rows, minlength=count)
    table = np.full((count, sizes.max(initial=0)), fill)
    table[rows, np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[rows]] = values[order]
    return table
