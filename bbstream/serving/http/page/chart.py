"""The numbers behind a key's chart. Times are in seconds, as the chart library takes them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bbstream.bayes.arrays import Floats, Ints
from bbstream.bayes.usual import Usual
from bbstream.engine import Key, KeyCounts, KeyPriors, ReportBatch
from bbstream.serving.http.page.pictures import scale
from bbstream.serving.http.page.rates import estimates, observed, read
from bbstream.serving.incidents import Incident
from bbstream.serving.report_cache import CachedReport, ReportCache
from bbstream.serving.trails import FAILURES, POINTS, SUCCESSES, TIME, USUAL, summed
from bbstream.spec.durations import SECOND, UNITS, format_duration
from bbstream.spec.measures import Measure
from bbstream.spec.model import Spec, Window

_RANGES = [
    count * UNITS[unit]
    for unit, counts in (("m", (1, 5, 15)), ("h", (1, 6)), ("d", (1, 7, 30, 90, 365, 3650)))
    for count in counts
]
# How many steps one point may cover. `Engine.history` sums 1, 60 or 1,440 steps to a row, and a
# point must hold a whole number of rows.
_STRIDES = (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440)
_FEWEST_STEPS, _USUAL_STEPS = 10, 60


def chart(
    cache: ReportCache, key: Key, report: CachedReport, incidents: Sequence[Incident], asked: str
) -> dict[str, Any]:
    """The chart for the range `asked`, such as `6h`. Other text gets a range to suit the key."""
    spec = report.spec
    budget = float(KeyPriors(spec, [key]).budgets()[0])
    objective = None if math.isnan(budget) else 1 - budget
    about: dict[str, Any] = {"ranges": [], "range": None, "each": None}
    if window := spec.window:
        cells = cache.trails.history(key) if spec.spans else None
        trail = cache.trails.points(key)
        oldest = min(_reach(trail, cells, window), default=report.time)
        ranges = _ranges(window, report.time - oldest)
        shown = ranges.get(asked) or _suiting(list(ranges.values()), window, report, incidents)
        points, length = _windows(trail, cells, window, report.time, shown)
        # Drop the points from before the key's history began, or they'd look like no traffic.
        points = points[points[:, TIME] > oldest]
        rates = observed(points[:, SUCCESSES], points[:, FAILURES])
        about = {"ranges": list(ranges), "range": format_duration(shown)}
        about["each"] = format_duration(length)
    else:
        points = cache.trails.points(key)
        # If the clock went back, drop each point that is not earlier than the next.
        points = points[np.diff(points[:, TIME], append=math.inf) > 0]
        # Drop `compare`, `stratify` and `cluster`, as the points' counts are already adjusted.
        plain = replace(spec, compare=None, stratify=None, cluster=None)
        rates = estimates(_as_batch(plain, key, points)) if len(points) else np.empty((0, 3))
    usual = _usual(spec, key, points)
    columns = {
        "times": points[:, TIME] / SECOND,
        **dict(zip(("rate", "low", "high"), rates.T, strict=True)),
        **dict(zip(("usual_low", "usual_high"), usual.T, strict=True)),
        "n": points[:, SUCCESSES] + points[:, FAILURES],
        "failures": points[:, FAILURES],
    }
    return about | {
        "has_points": bool(np.isfinite(rates).any()),
        "has_usual": bool(np.isfinite(usual).any()),
        "objective": objective,
        "axis": scale(np.append(_on_axis(rates), usual), objective),
        "incidents": [[time and time / SECOND for time in each[1:]] for each in incidents],
        "columns": {
            name: [None if math.isnan(each) else each for each in column.round(9).tolist()]
            for name, column in columns.items()
        },
    }


def _on_axis(rates: Floats) -> Floats:
    """The rates that the y axis must show. An unusually wide interval may be cut off."""
    if not len(known := rates[np.isfinite(rates[:, 0])]):
        return np.empty(0)
    widths = np.abs(known[:, 1:] - known[:, :1])
    shown = np.minimum(widths, 4 * np.median(widths.max(axis=1)))
    return np.append(known[:, 0] - shown[:, 0], known[:, 0] + shown[:, 1])


def _reach(trail: Floats, cells: Ints | None, window: Window) -> list[int]:
    """The start times of the key's recent reports (`trail`) and its history (`cells`), if any."""
    starts = [] if cells is None else window.start(cells[:1, 0]).tolist()
    return [*(int(end) - window.size for end in trail[:1, TIME]), *starts]


def _ranges(window: Window, known: int) -> dict[str, int]:
    """The time ranges to offer, up to the first that covers the `known` length of history."""
    fitting = [each for each in _RANGES if each >= _FEWEST_STEPS * window.step] or _RANGES[-1:]
    count = 1 + sum(each < known for each in fitting)
    return {format_duration(each): each for each in fitting[:count]}


def _suiting(
    ranges: Sequence[int], window: Window, report: CachedReport, incidents: Sequence[Incident]
) -> int:
    """The shortest range that shows the newest open incident, and what came before it."""
    start = max((each.start for each in incidents if each.start and not each.end), default=None)
    wanted = max(_USUAL_STEPS * window.step, 1.5 * (report.time - (start or report.time)))
    return next((each for each in ranges if each >= wanted), ranges[-1])


def _windows(
    trail: Floats, cells: Ints | None, window: Window, end: int, shown: int
) -> tuple[Floats, int]:
    """Return the points for the `shown` time before `end`, and how much time each point covers."""
    last, steps = window.step_of(end), max(1, shown // window.step)
    # The engine's history (`cells`) lacks `usual`, so use it only if `trail` starts too late.
    if cells is not None and len(cells):
        needed = max(end - shown, window.start(cells[0, 0]))
        if not len(trail) or trail[0, TIME] - window.size > needed:
            widest = cells[cells[:, 0] + cells[:, 1] > last - steps, 1].max(initial=1)
            least = max(widest, steps / POINTS)
            stride = next((s for s in _STRIDES if s >= least), 1440 * math.ceil(least / 1440))
            ends = np.arange((last - steps) // stride + 1, math.ceil(last / stride) + 1) * stride
            length = max(stride, window.size // window.step)
            points = summed(cells, window, ends, length)
            points[-1, TIME] = end  # the last point's period is unfinished, so draw it at `end`
            return points, length * window.step
    # Add one NaN point where windows have no report, so that the line has a gap there.
    inside = trail[(trail[:, TIME] > end - shown) & (trail[:, TIME] <= end)]
    after = inside[:-1][np.diff(inside[:, TIME]) > window.step, TIME] + window.step
    gaps = np.full((len(after) + 1, trail.shape[1]), np.nan)
    gaps[:, TIME] = [end - shown, *after]
    points = np.vstack([inside, gaps])
    return points[points[:, TIME].argsort()], window.size


def _usual(spec: Spec, key: Key, points: Floats) -> Floats:
    """The low and the high end of each point's usual range, or NaN."""
    found = np.full((len(points), 2), np.nan)
    if spec.usual_spans and (rows := np.isfinite(points[:, USUAL]).all(axis=1)).any():
        usual = Measure("usual", span=spec.usual_spans[0])
        found[rows] = read(_as_batch(spec, key, points[rows]), usual, (1, 2))
    return found


def _as_batch(spec: Spec, key: Key, points: Floats) -> ReportBatch:
    groups = (
        [KeyCounts(key, 1, each[SUCCESSES], each[FAILURES], False, usual=(Usual(*each[USUAL]),))]
        for each in points
    )
    return ReportBatch(spec, groups, is_fractional=True)
