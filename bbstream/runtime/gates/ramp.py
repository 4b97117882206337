"""The Ramp check's strata: stretches of time in which the arms are compared with each other."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from bbstream.bayes.arrays import Floats
from bbstream.bayes.strata import Stratified, effective_counts
from bbstream.engine import Key
from bbstream.runtime.gates.timeline import BROKEN, REJECTED, START, SUCCESSES, UNDATED, WIDTH
from bbstream.spec.model import Spec

# Aim for this many trials in a stratum. With fewer, chance makes the split uneven, wasting events.
_TRIALS_PER_STRATUM, _FEWEST_STRATA = 20, 16
_MOSTLY = 0.95  # widen strata until this share of some arm's buckets is in ones that all arms have


def stratified(
    timelines: Sequence[Floats], plain: Floats, start: float, end: float, *, has_rest: bool
) -> Floats:
    """Each arm's effective successes and failures, from its buckets between two ticks.

    `plain` has each arm's raw counts. With `has_rest`, those counts that are in no bucket make one
    more stratum. They come from an import, or from buckets that straddle the start or the end.
    """
    counts = _by_stretch(timelines, plain.sum(axis=1).min(), start, end)
    if has_rest or not counts.size:
        counts = _with_rest(counts, plain)
    # Round off float error, so that a steady split gives exactly the plain counts.
    return np.column_stack(effective_counts(*counts)[:2]).round(6)


def stratified_within(timelines: Sequence[Mapping[Key, Floats]], plain: Floats) -> Stratified:
    """Like `stratified`, but from each arm's buckets in each stratum of `stratify by`."""
    none, parts = np.zeros((0, BROKEN + 1)), []
    for stratum in set[Key]().union(*timelines):
        tables = [arm.get(stratum, none) for arm in timelines]
        trials = min(table[:, SUCCESSES:REJECTED].sum() for table in tables)
        parts.append(_by_stretch(tables, trials, -np.inf, np.inf))
    return effective_counts(*_with_rest(np.concatenate(parts, axis=2), plain))


def combined(
    spec: Spec, plain: Floats, weighed: Floats, by_time: Floats, joint: Callable[[], Floats | None]
) -> Floats:
    """Each arm's counts, weighed both by time and by the spec's own `stratify` or `cluster`.

    An array has a row of successes and failures for each arm. `plain` is as counted, `weighed` is
    after the spec's statement, and `by_time` is stratified by time alone. `joint()` stratifies by
    both the spec's strata and time, or returns None if those counts were not kept.
    """
    sizes = np.array([each.sum(axis=1, keepdims=True) for each in (plain, weighed, by_time)])
    if spec.cluster:  # shrink the counts by the design effect, as the spec does
        return np.asarray(by_time * sizes[1] / np.where(sizes[0] > 0, sizes[0], 1))
    if not (spec.stratify and spec.stratify.fields and sizes.all()):
        return by_time
    # If stratifying by time moves a rate by over a standard error, use both kinds of strata.
    # Otherwise add that small move to the spec's own rate, because strata of time alone would
    # ignore the spec's strata, and cutting each of the spec's strata by time would waste events.
    counted, own, timed = np.array([plain, weighed, by_time]) / sizes
    error = np.sqrt(counted.prod(axis=1, keepdims=True) / sizes[0])
    if (abs(timed - counted) > error).any():
        return by_time if (both := joint()) is None else both
    return np.asarray((own + timed - counted).clip(0, 1) * sizes[1:].min(axis=0))


def _by_stretch(timelines: Sequence[Floats], trials: float, start: float, end: float) -> Floats:
    """The successes and then the failures between two ticks, by arm and stretch of time.

    `trials` is the number of trials in the smallest arm.
    """
    tables, gaps = [], [1.0]
    for timeline in timelines:
        has_trials = timeline[:, SUCCESSES:REJECTED].any(axis=1)
        table = timeline[has_trials & (timeline[:, START] < UNDATED)]
        if len(starts := np.unique(table[:, START])) > 1:
            gaps.append(float(np.median(np.diff(starts[-_FEWEST_STRATA:]))))
        tables.append(
            table[(table[:, START] >= start) & (table[:, START] + table[:, WIDTH] <= end)]
        )
    most = max(_FEWEST_STRATA, trials / _TRIALS_PER_STRATUM)
    width = _stratum_width(tables, most, max(gaps))
    strata = np.unique(np.concatenate(tables)[:, START] // width)
    counts = np.zeros((2, len(tables), len(strata)))
    for arm, table in enumerate(tables):
        stratum = np.searchsorted(strata, table[:, START] // width)
        np.add.at(counts[:, arm].T, stratum, table[:, SUCCESSES:REJECTED])
    return counts


def _with_rest(counts: Floats, plain: Floats) -> Floats:
    """Add one stratum for the part of each arm's `plain` counts that no stratum holds."""
    return np.dstack([counts, (plain.T - counts.sum(axis=2)).round(6).clip(min=0)])


def _stratum_width(tables: Sequence[Floats], most: float, gap: float) -> float:
    """The width in ticks that cuts the period in which all arms ran into at most `most` strata.

    `gap` is the usual time between the sparsest arm's records.
    """
    if not all(map(len, tables)):
        return 1
    rows, began = np.concatenate(tables), max(table[:, START].min() for table in tables)
    rows = rows[rows[:, START] + rows[:, WIDTH] > began]
    width = float(rows[:, WIDTH].max())
    while len(np.unique(rows[:, START] // width)) > most:
        width *= 2
    # Widen the strata until arms share them: Prometheus may scrape each arm in a different second.
    while width < gap and _shared_part(tables, width) < _MOSTLY:
        width *= 2
    return width


def _shared_part(tables: Sequence[Floats], width: float) -> float:
    """The largest share of any one arm's buckets that lie in strata which all the arms have."""
    strata = [table[:, START] // width for table in tables]
    shared = reduce(np.intersect1d, strata)
    return max(float(np.isin(own, shared).mean()) for own in strata)
