"""The picture of a backtest: each key's rate over time, above the incidents of each alert."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bbstream.backtest import Backtest, Incident, KeySummary, Period
from bbstream.backtest.replay import window_of
from bbstream.charts.bands import MAX_LINES
from bbstream.charts.figure import Figure, titled_figure, write
from bbstream.charts.panels import (
    COLOURS,
    GREY,
    OBJECTIVE,
    label,
    name_rows,
    percent,
    shortened,
    show_rates,
)
from bbstream.errors import BbstreamError
from bbstream.spec.durations import format_length

_RATE_HEIGHT = 1.2  # Sizes are in inches.
_LANE_HEIGHT = 0.17
_MARGIN = 0.55  # for each key's title and ticks
_RATE_COLOUR, *_ALERT_COLOURS = COLOURS


class _Lane(NamedTuple):
    name: str
    colour: str
    incidents: list[Incident]


def save_backtest(result: Backtest, path: Path) -> None:
    """Draws the first `MAX_LINES` keys, which must have timelines."""
    if not result.keys:
        raise BbstreamError("No event is in the period, so there is nothing to draw.")
    write(partial(_figure, result), path)


def _figure(result: Backtest) -> Figure:
    keys = result.keys[:MAX_LINES]
    lanes = [_lanes(result, key) for key in keys]
    heights = [
        height for own in lanes for height in (_RATE_HEIGHT, _LANE_HEIGHT * len(own)) if height
    ]
    among = f"{len(keys)} of {len(result.keys):,} keys" if len(result.keys) > len(keys) else ""
    height = sum(heights) + _MARGIN * len(keys) + 0.8
    figure = titled_figure(height, result.spec.name, str(result.period), among)
    figure.get_layout_engine().set(h_pad=0.06, hspace=0)  # type: ignore[union-attr, call-arg]
    panels = iter(figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0])
    for key, own in zip(keys, lanes, strict=True):
        _rate(key, axes := next(panels))
        axes.set_xlim(*_dates(result.period))
        if own:
            _incidents(own, result.period, window_of(result.spec).step, axes, next(panels))
    for axes in figure.axes:
        axes.xaxis.get_offset_text().set_visible(False)  # the title has the dates in full
    assert keys[0].timeline
    slot = format_length(int(np.diff(keys[0].timeline.edges)[0]))
    figure.axes[-1].set_xlabel(f"time (UTC), with the observed rate of each {slot}")
    return figure


def _lanes(result: Backtest, key: KeySummary) -> list[_Lane]:
    """A row of bars for each alert that fired for the key, and under it the old spec's row."""
    named = result.spec.named(key.key)
    before = [
        each
        for each in result.old_incidents
        if all(named.get(name, value) == value for name, value in each.named_key.items())
    ]
    alerts = (*result.spec.alerts, *(result.old.alerts if result.old else ()))
    lanes = []
    for index, name in enumerate(dict.fromkeys(alert.name for alert in alerts)):
        now, old = ([e for e in each if e.alert == name] for each in (key.incidents, before))
        if now or old:
            lanes.append(_Lane(shortened(name), _ALERT_COLOURS[index % len(_ALERT_COLOURS)], now))
            lanes += [_Lane(f"old {shortened(name)}", GREY, old)] if result.old else []
    return lanes


def _rate(key: KeySummary, axes: Axes) -> None:
    assert key.timeline
    _, edges, n, failures = key.timeline
    rates = np.where(n > 0, 1 - failures / np.maximum(n, 1), np.nan)
    axes.plot(
        _dates(edges.repeat(2)[1:-1].tolist()), rates.repeat(2), color=_RATE_COLOUR, linewidth=1
    )
    facts = [label(key.key), "no events" if key.rate is None else f"rate {100 * key.rate:.5g}%"]
    if key.objective is not None:
        axes.axhline(key.objective, **OBJECTIVE)
        facts.append(f"objective {percent(key.objective)}")
    if key.budget_spent is not None:
        facts.append(f"{key.budget_spent:,.0%} of the budget spent")
    axes.set_title("  ·  ".join(filter(None, facts)), fontsize=10, pad=6)
    low, high = axes.get_ylim()
    margin = 0.05 * (min(high, 1) - max(low, 0))
    axes.set_ylim(max(low, -margin), min(high, 1 + margin))
    axes.grid(axis="y", alpha=0.25)
    show_rates(axes.yaxis, ticks=4)


def _incidents(lanes: list[_Lane], period: Period, step: int, rate: Axes, axes: Axes) -> None:
    for row, (_, colour, incidents) in enumerate(lanes):
        spans = [each.period.within(period) for each in incidents]
        starts, ends = _dates([each.start for each in spans]), _dates([each.end for each in spans])
        bars: Any = list(zip(starts, ends - starts, strict=True))
        if bars:
            # The bar's outline keeps an incident visible even if it is narrower than a pixel.
            axes.broken_barh(bars, (row - 0.3, 0.6), color=colour, linewidth=1)
        if bars and colour != GREY:
            # An alert fires when its window ends, so the events behind it are a step earlier.
            shaded: Any = [(start - np.timedelta64(step, "us"), length) for start, length in bars]
            across = rate.get_xaxis_transform()
            rate.broken_barh(shaded, (0, 1), color=colour, alpha=0.12, lw=0, transform=across)
    axes.set_xlim(*_dates(period))
    name_rows(axes, [lane.name for lane in lanes])
    axes.set_ylim(len(lanes) - 0.4, -0.6)
    rate.tick_params(axis="x", bottom=False, labelbottom=False)


def _dates(times: Sequence[int]) -> Any:
    return np.array(times, np.int64).astype("datetime64[us]")
