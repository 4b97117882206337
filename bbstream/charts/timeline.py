"""The panel of each key's estimate over time, above the periods in which its alerts fired."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from bbstream.bayes.arrays import Floats
from bbstream.charts.data import History, Period, PlotData
from bbstream.charts.panels import (
    OBJECTIVE,
    colour,
    compute,
    label,
    level_of,
    name_rows,
    percent,
    shortened,
    show_rates,
)
from bbstream.engine import Key, KeyPriors

_HEIGHT = 2.8  # Sizes are in inches.
_LANE_HEIGHT = 0.2
_MAX_LANES = 24
# The y axis is scaled to a key's estimates only once this share of its events has been seen.
_SETTLED_SHARE = 0.1


class _Lane(NamedTuple):
    key: Key
    alert: str
    periods: list[Period]


def height(data: PlotData) -> float:
    lanes = _lanes(data)
    return _HEIGHT + (0.5 + _LANE_HEIGHT * len(lanes)) * bool(lanes)


def draw(data: PlotData, strip: SubFigure) -> None:
    if lanes := _lanes(data):
        ratios = [_HEIGHT - 0.9, _LANE_HEIGHT * len(lanes)]
        top, bottom = strip.subplots(2, sharex=True, height_ratios=ratios)
        _estimates(data, top)
        _alerts(data, lanes, bottom)
    else:
        _estimates(data, bottom := strip.add_subplot())
    if data.is_by_time:
        bottom.set_xlabel("end of window (UTC)" if data.spec.window else "time (UTC)")
    else:
        _show_events(data, bottom)


def _estimates(data: PlotData, axes: Axes) -> None:
    level, shown = level_of(data.spec), []
    for key, history in data.histories.items():
        posterior = KeyPriors(data.spec, [key]).of(0, history.successes, history.failures)
        x, shade = _on_axis(data, history.positions), colour(key, data.latest)
        mean = compute("mean", posterior)
        low, high = compute("interval", posterior, level=level).T
        axes.plot(x, mean, color=shade, marker="." if len(x) <= 60 else "", linewidth=1.3)
        axes.fill_between(x, low, high, color=shade, alpha=0.18, linewidth=0)
        shown.append(_worth_showing(data, history, low, mean, high))
    names = [label(key) for key in data.histories] if len(data.histories) > 1 else []
    handles = list(axes.lines[: len(names)])
    objectives = data.objectives(data.latest)
    for objective in sorted(set(objectives), reverse=True):
        line = axes.axhline(objective, **OBJECTIVE)
        owners = [m.key for m, own in zip(data.latest, objectives, strict=True) if own == objective]
        if len(owners) == 1 < len(objectives):
            line.set_color(colour(owners[0], data.latest))
        handles.append(line)
        names.append(f"objective {percent(objective)}")
    if names:
        axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1))
    rates = np.concatenate([*shown, objectives])
    room = max(0.05 * np.ptp(rates), 1e-13)
    axes.set(ylim=(rates.min() - room, rates.max() + room), ylabel="rate")
    axes.set_title(f"Mean and {percent(level)} interval over time")
    axes.margins(x=0.01)
    axes.grid(axis="y", alpha=0.25)
    show_rates(axes.yaxis)


def _worth_showing(
    data: PlotData, history: History, low: Floats, mean: Floats, high: Floats
) -> Floats:
    """The rates that set the scale of the y axis.

    A point with few events shows only how wide the prior is, so it is left out, unless it surely
    differs from the rest, as an outage does.
    """
    trials = history.successes + history.failures
    is_settled = trials >= (
        np.median(trials) / 2 if data.is_by_time else _SETTLED_SHARE * trials[-1]
    )
    ends = low[is_settled].min(), high[is_settled].max()
    stands_out = ((low > ends[1]) | (high < ends[0])) & data.is_by_time
    return np.append(ends, mean[stands_out])


def _lanes(data: PlotData) -> list[_Lane]:
    lanes = (_Lane(key, *each) for key in data.histories for each in data.firing.of(key).items())
    # With no `window` or `emit`, alerts are judged only at the end, so have no periods to draw.
    return list(lanes)[:_MAX_LANES] if data.spec.window or data.spec.emit else []


def _alerts(data: PlotData, lanes: list[_Lane], axes: Axes) -> None:
    last = max(history.positions[-1] for history in data.histories.values())
    for row, (key, _, periods) in enumerate(lanes):
        starts, ends = np.array(periods).T
        end_of_input = last if data.is_by_time else data.histories[key].positions[-1]
        ends = np.where(np.isinf(ends), np.maximum(starts, end_of_input), ends)
        starts, ends, shade = _on_axis(data, starts), _on_axis(data, ends), colour(key, data.latest)
        axes.hlines(np.full(len(starts), row), starts, ends, colors=shade, linewidth=8)
        # A tick at each start keeps a period visible that is shorter than a pixel.
        axes.vlines(starts, row - 0.4, row + 0.4, colors=shade)
    names = [": ".join(filter(None, [label(lane.key), shortened(lane.alert)])) for lane in lanes]
    name_rows(axes, names)
    axes.set(ylim=(len(lanes) - 0.4, -0.6), title="Alerts firing")
    axes.margins(x=0.01)


def _on_axis(data: PlotData, positions: Floats) -> Any:
    return positions.astype("datetime64[us]") if data.is_by_time else positions


def _show_events(data: PlotData, axes: Axes) -> None:
    axes.set_xlabel("events so far")
    totals = [history.positions[-1] for history in data.histories.values()]
    if min(totals) < _SETTLED_SHARE * max(totals):
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
