"""Chooses the fields that the model looks at, when together they would make too many cells.

Eight fields may give nearly every event a cell of its own, but a slice has only three of them. So
a quick test ranks the sets of fields by their most changed slice, and the best are kept.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
import scipy

from bbstream.bayes.arrays import Floats
from bbstream.bayes.blame.cells import (
    MOST_FIELDS,
    Cells,
    Counts,
    Fields,
    numbered,
    pooled_rate,
    sums,
)

_MOST_CELLS, _MOST_KEPT = 5000, 8
_MOST_COMBINED = 12  # only this many fields, those that score best alone, are tried together
_TRIED = 12  # how many of the best-scoring sets of fields are considered for keeping
_PRIOR_FAILURES = 2  # pseudo-failures, at the overall rate, that smooth each slice's past rate


def telling_fields(cells: Cells, past: Counts, present: Counts) -> Fields:
    """The fields whose slices changed most: as many as can be kept without too many cells."""
    if len(cells) <= _MOST_CELLS and len(cells.codes) <= _MOST_KEPT:
        return tuple(range(len(cells.codes)))

    @cache
    def fits(fields: Fields) -> bool:
        return len(fields) <= _MOST_KEPT and numbered(cells.codes[list(fields)]).max() < _MOST_CELLS

    chosen: Fields = ()
    for _, fields in sorted(_merits(cells, past, present), reverse=True)[:_TRIED]:
        wider = tuple(sorted({*chosen, *fields}))
        if len(wider) <= MOST_FIELDS or fits(wider):
            chosen = wider
    return chosen


def _merits(cells: Cells, past: Counts, present: Counts) -> Iterator[tuple[float, Fields]]:
    """Scores each set of fields by its worst slice's evidence, less that of its best subset."""
    columns = [*past.by(past.cell, len(cells)), *present.by(present.cell, len(cells))]
    # Many cells have a count of 0. For speed, sum only the nonzero entries of a mostly zero column.
    chosen = (np.flatnonzero(each) if (each > 0).mean() < 0.5 else slice(None) for each in columns)
    sparse = [(indexes, column[indexes]) for indexes, column in zip(chosen, columns, strict=True)]

    @cache
    def evidence(fields: Fields) -> float:
        group = cells.slices(fields, keeps=len(fields) < MOST_FIELDS)
        size = int(group.max()) + 1
        counts = (sums(group[indexes], values, size) for indexes, values in sparse)
        return _evidence(*counts) - math.log(size)

    combined = set(sorted(cells.combinations(most=1), key=evidence)[-_MOST_COMBINED:])
    best: dict[Fields, float] = {(): 0}
    for fields in cells.combinations():
        if all((field,) in combined for field in fields):
            parts = max(best[fields[:at] + fields[at + 1 :]] for at in range(len(fields)))
            best[fields] = max(evidence(fields), parts)
            yield evidence(fields) - parts, fields


def _evidence(past_n: Floats, past_failures: Floats, n: Floats, failures: Floats) -> float:
    """The log likelihood ratio of the slice that most surely has over its fair share of failures.

    The fair share is computed in two ways: from the slice's traffic and past rate, and from its
    past failures alone. The second way finds a slice that was always bad, and whose traffic grew.
    """
    if not past_n.any():
        return float(excess(failures, n).max())
    known = past_failures + _PRIOR_FAILURES
    rate = known / (past_n + _PRIOR_FAILURES / pooled_rate(past_n.sum(), past_failures.sum()))
    best = 0.0
    for weights in (n * rate, known * (n + past_n > 0)):
        # A fair share that is estimated from few past failures is uncertain, so discount it.
        doubt = 1 + weights * failures.sum() / weights.sum() / known
        best = max(best, (excess(failures, weights) / doubt).max())
    return best


def excess(failures: Floats, weights: Floats) -> Floats:
    """For each slice, the log likelihood ratio that its share of the failures is above its share
    of the `weights`. It is 0 for a slice whose share is not."""
    total = failures.sum()
    fair = weights * total / weights.sum()
    rest = scipy.special.rel_entr(np.maximum(total - failures, 0), np.maximum(total - fair, 1e-9))
    return np.where(failures > fair, scipy.special.rel_entr(failures, fair) + rest, 0)
