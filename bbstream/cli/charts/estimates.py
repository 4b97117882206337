"""Panels that draw predictions, and estimates with their intervals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from bbstream.cli.charts.data import MAX_LINES, PlotData
from bbstream.cli.charts.measures import compute, horizon_of, level_of
from bbstream.cli.charts.style import (
    COLOURS,
    GREY,
    colour,
    describe_counts,
    label,
    percent,
    show_rates,
)
from bbstream.engine import KeyPriors

MAX_RANKED = 40
_MAX_BARS = 40


def next_events(data: PlotData, axes: Axes) -> None:
    """The predictive beside the plug-in, which pretends that the most probable rate is certain."""
    posterior, trials = data.posterior(data.latest[0]), horizon_of(data.spec)
    series = {"predictive": compute("predictive", posterior, M=trials)[0]}
    if not np.isnan(plugin := compute("plugin", posterior, M=trials, at="map")[0]).any():
        series["plug-in at the mode"] = plugin
    tallest = np.max([*series.values()], axis=0)
    likely = np.flatnonzero(tallest > (1e-4 * tallest.max() if trials > _MAX_BARS else -1))
    shown = np.arange(likely[0], likely[-1] + 1)
    for place, (name, chances) in enumerate(series.items()):
        if len(shown) > _MAX_BARS + 1:
            axes.step(shown, chances[shown], where="mid", color=COLOURS[place], label=name)
        else:
            offset = 0.4 * (place - (len(series) - 1) / 2)
            axes.bar(shown + offset, chances[shown], 0.4, color=COLOURS[place], label=name)
    axes.set(xlabel="successes", ylabel="probability", ylim=(0, 1.18 * tallest.max()))
    axes.set_title(f"The next {trials:,} events" if trials > 1 else "The next event")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    show_rates(axes.yaxis)
    axes.legend(loc="upper left", ncols=2, borderaxespad=0)


def over_time(data: PlotData, axes: Axes) -> None:
    spec, level = data.spec, level_of(data.spec)
    for key, (places, *counts) in data.histories.items():
        posterior, shade = KeyPriors(spec, [key]).of(0, *counts), colour(key, data.latest)
        x = places.astype("datetime64[us]") if spec.window or spec.halflife else places
        low, high = compute("interval", posterior, level=level).T
        marker = "." if len(x) <= 60 else ""
        axes.plot(x, compute("mean", posterior), color=shade, marker=marker, linewidth=1.3)
        axes.fill_between(x, low, high, color=shade, alpha=0.18, linewidth=0)
    if len(data.histories) > 1:
        names = [label(key) for key in data.histories]
        axes.legend(axes.lines, names, loc="upper left", bbox_to_anchor=(1, 1))
    if spec.window or spec.halflife:
        axes.set_xlabel("end of window (UTC)" if spec.window else "time (UTC)")
    else:
        _show_events(axes)
    axes.set_title(f"Mean and {percent(level)} interval over time")
    axes.margins(x=0.01)
    axes.grid(axis="y", alpha=0.25)
    show_rates(axes.yaxis)


def _show_events(axes: Axes) -> None:
    axes.set_xlabel("events so far")
    if axes.dataLim.x1 > 200 * axes.dataLim.x0:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def ranking(data: PlotData, axes: Axes) -> None:
    """Keys by their mean, highest first. Of too many, those at the two ends."""
    keys, level, half = len(data.latest), level_of(data.spec), MAX_RANKED // 2
    order = np.argsort(-compute("mean", data.posteriors(data.latest)), kind="stable")
    hidden = max(keys - MAX_RANKED, 0)
    reports = [data.latest[row] for row in np.delete(order, slice(half, half + hidden))]
    posterior = data.posteriors(reports)
    y = np.arange(len(reports)) + (hidden > 0) * (np.arange(len(reports)) >= half)
    shades = [colour(m.key, data.latest) if keys <= MAX_LINES else COLOURS[0] for m in reports]
    low, high = compute("interval", posterior, level=level).T
    axes.hlines(y, low, high, colors=shades, linewidth=2.5, alpha=0.5)
    axes.scatter(compute("mean", posterior), y, s=24, c=shades, zorder=3)
    axes.scatter(compute("mle", posterior), y, s=18, color=GREY, marker="x", linewidths=0.9)
    axes.set_yticks(y, [label(report.key) for report in reports])
    axes.tick_params(axis="y", length=0)
    axes.set(ylim=(y[-1] + 0.7, -0.7), xlabel="rate")
    axes.set_title(f"Mean and {percent(level)} interval, with the raw rate as a cross")
    axes.grid(axis="x", alpha=0.25)
    axes.spines.left.set_visible(False)
    show_rates(axes.xaxis)
    beside = axes.get_yaxis_transform()
    for row, report in zip(y, reports, strict=True):
        counts = describe_counts(report.successes, report.failures)
        axes.text(1.01, row, counts, transform=beside, va="center", color=GREY)
    if hidden:
        axes.text(0.5, half, f"… {hidden:,} more …", transform=beside, ha="center", va="center")
