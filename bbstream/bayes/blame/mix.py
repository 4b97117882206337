"""Explains a fall in the success rate in which no slice got worse, but a bad one got busier."""

import numpy as np

from bbstream.bayes.arrays import Bools, Floats
from bbstream.bayes.blame.cells import Cells, Counts, deviance, pooled_rate, sums
from bbstream.bayes.blame.model import Cause

_SURE_DEVIANCE = 12  # the deviance at which a shift in traffic explains more failures than chance
_PER_FIELD = 1.2  # A slice with one more field must explain this many times as much to be chosen.
_SURELY_MISSED = 10  # a slice is new if it had no events in a time when this many were expected


def grown_slice(
    cells: Cells, past: tuple[Floats, Floats], present: tuple[Floats, Floats], expected: Floats
) -> Cause | None:
    """Finds the slice that was always bad, and whose growing traffic best explains the fall.

    Returns None unless the shift in traffic explains over half of the extra failures. `past` and
    `present` have each cell's events and failures, and `expected` its past failure rate.
    """
    (past_n, past_failures), n, failures = past, present[0].sum(), present[1].sum()
    usual, foreseen = pooled_rate(past_n.sum(), past_failures.sum()), present[0] @ expected
    is_sure = deviance(n, min(foreseen, failures), usual) > _SURE_DEVIANCE
    if not (is_sure and 0 < (failures - n * usual) / 2 < foreseen - n * usual):
        return None
    growth = present[0] / n - past_n / past_n.sum()
    best, found = 0.0, None
    for fields in cells.combinations(most=2):
        group = cells.slices(fields)
        # Score a slice by the failures that its growth adds, or its bad cells' growth if less.
        badness = (sums(group, past_failures) + usual) / (sums(group, past_n) + 1) - usual
        effect = np.minimum(
            np.maximum(sums(group, growth), 0) * badness,
            sums(group, growth * np.maximum(expected - usual, 0)),
        )
        if (merit := effect.max() / _PER_FIELD ** len(fields)) > best:
            best, found = merit, Cause(fields, group == effect.argmax())
    return found


def has_arrived(past: Counts, is_own: Bools) -> bool:
    """Whether the slice whose rows are `is_own` surely first appeared partway through the `past`.

    Such a slice was not always bad. It is new, like a release that was on a few hosts at first.
    """
    if not is_own.any():
        return False
    is_earlier = past.time < past.time[is_own].min()
    share = past.n[is_own].sum() / past.n[~is_earlier].sum()
    earlier = past.n[is_earlier].sum()
    return bool(earlier > past.n.sum() / 10 and earlier * share > _SURELY_MISSED)
