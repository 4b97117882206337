"""Chooses the two periods to compare: at a given time, around the worst trouble, or around now."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import tee

import numpy as np

from bbstream.bayes.blame.onset import episodes, repeated_dips
from bbstream.causes import wording
from bbstream.causes.finding import Finding, Verdict
from bbstream.causes.traffic import Traffic
from bbstream.spec.durations import UNITS
from bbstream.text import percent

_SHORTEST_PAST = UNITS["h"]
_PAST_PER_PRESENT = 10
_YOUNG = 10  # A key with fewer windows of history than this may have been failing from the start.

_NO_ONSET = "Nothing changed beyond chance: no fall stands out, as a whole or in any slice."
_ONLY_ROSE = (
    "The rate did not fall, but it began low and then rose, as a whole or in a slice. To find that "
    "trouble's cause, give events from before it."
)
_NOT_NOW = "The rate has not fallen lately, as a whole or in any slice."


def blame_at(traffic: Traffic, at: int, length: int | None) -> Finding:
    """Compares the times from `at` with those before. The caller drops rows past `at + length`."""
    is_past = traffic.counts.time < at
    finding = traffic.compare(is_past, ~is_past)
    return replace(finding, onset=at, end=length and at + length) if is_past.any() else finding


def blame_worst(traffic: Traffic, length: int | None) -> Finding:
    """Finds the clearest fall in the rate, and looks at no more than this `length` of it.

    If the rows have no times, it compares slices with each other. A dip that may be only noise is
    passed over, and mentioned if there is nothing clearer.
    """
    if np.ptp(traffic.counts.time) == 0:
        return _among_slices(traffic)
    changes, calm = _changes(traffic, length), _calm(traffic, _NO_ONSET)
    for change in changes:
        if change.onset is None:
            calm = calm if calm.onset else _calm(traffic, _ONLY_ROSE)
        elif not change.suspects:
            return _with_later(change, changes)
        elif calm.onset is None:
            calm = change
    return calm if calm.onset else _flapping(traffic) or calm


def _flapping(traffic: Traffic, latest_since: float = -math.inf) -> Finding | None:
    """An `UNCLEAR` finding if a slice dips repeatedly, which would otherwise pass for noise."""
    is_dip = repeated_dips(traffic.codes, traffic.counts)
    if is_dip is None or traffic.counts.time[is_dip].max() < latest_since:
        return None
    found = traffic.compare(~is_dip, is_dip)
    if not (worst := found.slices or found.suspects):
        return None
    text = (
        "No one fall stands out, but the rate dips again and again. At those times the slice "
        f"{worst[0]} does worst, at {percent(worst[0].rate)}."
    )
    return replace(_calm(traffic, text), verdict=Verdict.UNCLEAR)


def _with_later(fall: Finding, others: Iterator[Finding]) -> Finding:
    """If `fall` has ended, notes any later fall that still goes on, which `fall` would hide."""
    if later := fall.end and _going_on(others, after=fall.end - 1):
        return replace(fall, text=f"{fall.text} {wording.LATER}", later=later.onset)
    return fall


def _going_on(changes: Iterable[Finding], after: int) -> Finding | None:
    """The clearest fall that began later than `after`, and has not ended."""
    return next((e for e in changes if e.end is None and (e.onset or after) > after), None)


def blame_now(traffic: Traffic, since: int | None, window: int) -> Finding:
    """Finds the fall in the rate that was going on at `since`, or with no `since` the current one.

    An earlier incident may be far larger, and must not take the blame. If the fall at `since` has
    ended and another has begun, the new fall is returned, because it keeps the alert open.
    """
    times, ended = traffic.counts.time, []
    moment = int(times.max()) if since is None else since
    changes, again = tee(_changes(traffic, is_live=True))
    for fall in changes:
        if fall.onset is not None and fall.onset <= moment:
            if fall.end is None or fall.end >= moment - window:
                return (fall.end and _going_on(again, after=moment)) or fall
            ended.append(fall)
    is_young = moment - times.min() < _YOUNG * window
    if since is None:
        return _among_slices(traffic) if is_young else _calm(traffic, _NOT_NOW)
    # A slow alert may fire a while after the trouble that spent the budget has ended.
    if lately := [each for each in ended if (each.end or 0) >= moment - _YOUNG * window]:
        return _going_on(again, after=moment) or lately[0]
    found = _among_slices(traffic)
    if is_young:
        return found
    if flapping := _flapping(traffic, moment - _YOUNG * window):
        return flapping
    # An alert may fire with no fall, as when a key has long missed its objective.
    text = "No fall stands out from the usual ups and downs, so no slice is to blame."
    for worst in found.slices[:1]:
        text += f" The slice {worst} has been bad all along, at {percent(worst.rate)}."
    return replace(found, verdict=Verdict.UNCLEAR, text=text, slices=())


def _changes(
    traffic: Traffic, length: int | None = None, is_live: bool = False
) -> Iterator[Finding]:
    """Yields the falls in the rate that are beyond chance, the clearest first.

    A sure fall is left out of later baselines. A fall at the very start of the input has no onset.
    With `is_live` the baseline is recent, or yesterday's change would be reported as today's.
    """
    times = traffic.counts.time
    is_calm = np.ones(len(times), bool)
    for whole in episodes(traffic.codes, traffic.counts):
        episode = whole.cut(length)
        is_inside, is_present = whole.holds(times), is_calm & episode.holds(times)
        is_compared = is_calm & ~is_inside
        if not (is_compared.any() and is_present.any()):
            continue
        earlier = times[is_compared & (times < episode.start)]
        if is_live and len(earlier):
            span = max(_SHORTEST_PAST, _PAST_PER_PRESENT * np.ptp(times[is_present]))
            is_compared &= times >= earlier.max() - span
        finding = traffic.compare(is_compared, is_present, episode.log_choices)
        if finding.verdict != Verdict.UNCHANGED:
            if not finding.suspects:  # Leave a doubtful dip in the baseline, as a sample of noise.
                is_calm &= ~is_inside
            yield replace(finding, onset=episode.start if len(earlier) else None, end=episode.end)


def _among_slices(traffic: Traffic) -> Finding:
    everything = np.ones(len(traffic.counts.time), bool)
    return traffic.compare(~everything, everything)


def _calm(traffic: Traffic, text: str) -> Finding:
    n, failures = traffic.totals()
    is_estimate = bool(traffic.is_sampled.any())
    return Finding(Verdict.UNCHANGED, text, n=n, failures=failures, is_estimate=is_estimate)
