"""A strip of bars for each key: the share of its events that failed, and its incidents."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from bbstream.backtest import KeySummary
from bbstream.cli.terminal.table import TableColumn
from bbstream.clock import format_time

_BARS = "▁▂▃▄▅▆▇█"
_NO_EVENTS = "·"


def strip_column(keys: Sequence[KeySummary], width: int) -> tuple[TableColumn, list[str]]:
    """Returns a column of bars for each key, and for each a line with `^` under its incidents."""
    assert keys[0].timeline
    slots = len(keys[0].timeline.n)
    # If the timeline has fewer time slots than `width` has characters, each bar is repeated.
    bars, repeats = min(slots, width), max(1, width // slots)
    firsts = np.arange(bars) * slots // bars
    edges = keys[0].timeline.edges[[*firsts, slots]]
    strips, marks = [], []
    for key in keys:
        is_marked = _during_incidents(key, edges).repeat(repeats).tolist()
        cells = zip(np.repeat(_bars(key, firsts), repeats).tolist(), is_marked, strict=True)
        strips.append(Text.assemble(*((bar, "red" if red else "cyan") for bar, red in cells)))
        marks.append("".join("^" if each else " " for each in is_marked).rstrip())
    return TableColumn(_axis(int(edges[0]), int(edges[-1]), bars * repeats), strips), marks


def _bars(key: KeySummary, firsts: NDArray[np.int64]) -> list[str]:
    assert key.timeline
    n, failures = (
        np.add.reduceat(each, firsts) for each in (key.timeline.n, key.timeline.failures)
    )
    shares = failures / np.maximum(n, 1)
    # Make each step in a bar's height at least one error budget, so a healthy key's bars stay flat.
    least = 0 if key.objective is None else min(1, len(_BARS) * (1 - key.objective))
    low, high = 0, max(shares.max(), least) or 1
    if 0.5 < (lowest := shares[n > 0].min(initial=1)) < 1:
        low, high = lowest, 1  # where nearly all fail, as with clicks, a scale from 0 shows nothing
    levels = ((shares - low) / (high - low) * len(_BARS)).astype(int).clip(0, len(_BARS) - 1)
    return [_BARS[level] if some else _NO_EVENTS for level, some in zip(levels, n, strict=True)]


def _during_incidents(key: KeySummary, edges: NDArray[np.int64]) -> NDArray[np.bool_]:
    """For each bar, whether its time includes the end of a window that was part of an incident."""
    assert key.timeline
    is_marked, step = np.zeros(len(edges) - 1, bool), key.timeline.step
    for start, end in (incident.period for incident in key.incidents):
        is_marked |= (edges[1:] >= min(start, edges[-1])) & (edges[:-1] < max(start, end - step))
    return is_marked


def _axis(start: int, end: int, width: int) -> str:
    left, right = format_time(start), format_time(end)
    if len(left) + len(right) + 2 > width:
        is_one_day = left[:10] == right[:10]
        left, right = (left[11:], right[11:]) if is_one_day else (left[:10], right[:10])
    return left + right.rjust(width - len(left)) if len(left) + len(right) < width else left[:width]
