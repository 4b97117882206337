"""Panels that draw predictions, and estimates with their intervals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bbstream.bayes import Arms
from bbstream.charts.bands import MAX_LINES
from bbstream.charts.data import PlotData
from bbstream.charts.panels import (
    COLOURS,
    GREY,
    OBJECTIVE,
    argument_of,
    colour,
    compute,
    describe_counts,
    label,
    level_of,
    name_rows,
    percent,
    shortened,
    show_rates,
)
from bbstream.engine import KeyCounts

MAX_RANKED = 40
_MAX_BARS = 40


def next_events(data: PlotData, axes: Axes) -> None:
    """Draws the predictive, and the plug-in prediction, which takes the mode as the rate."""
    posterior = data.posterior(data.latest[0])
    trials = argument_of(data.spec, ("predictive", "plugin"), "M", default=10)
    series = {"predictive": compute("predictive", posterior, M=trials)[0]}
    if not np.isnan(plugin := compute("plugin", posterior, M=trials, at="map")[0]).any():
        series["plug-in at the mode"] = plugin
    tallest = np.max([*series.values()], axis=0)
    likely = np.flatnonzero(tallest > (1e-4 * tallest.max() if trials > _MAX_BARS else -1))
    shown = np.arange(likely[0], likely[-1] + 1)
    for index, (name, chances) in enumerate(series.items()):
        if len(shown) > _MAX_BARS + 1:
            axes.step(shown, chances[shown], where="mid", color=COLOURS[index], label=name)
        else:
            offset = 0.4 * (index - (len(series) - 1) / 2)
            axes.bar(shown + offset, chances[shown], 0.4, color=COLOURS[index], label=name)
    axes.set(xlabel="successes", ylabel="probability", ylim=(0, 1.18 * tallest.max()))
    axes.set_title(f"The next {trials:,} events" if trials > 1 else "The next event")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    show_rates(axes.yaxis)
    axes.legend(loc="upper left", ncols=2, borderaxespad=0)


def differences(data: PlotData, axes: Axes, group: list[KeyCounts]) -> None:
    """Draws each arm's rate minus the baseline's. With no baseline, the first arm serves."""
    named = data.spec.compare and data.spec.compare.baseline
    baseline = next((arm for arm in group if arm.key[-1] == named), group[0])
    is_baseline = np.array([arm is baseline for arm in group])
    posterior = data.posteriors(group, Arms(np.zeros(len(group), int), is_baseline))
    level = level_of(data.spec, ("difference", "lift", "interval", "hdi"))
    estimates = compute("difference", posterior, level=level)[~is_baseline]
    others = [arm for arm in group if arm is not baseline]
    for row, (arm, (median, low, high)) in enumerate(zip(others, estimates, strict=True)):
        shade = colour(arm.key, data.palette(group))
        axes.hlines(row, low, high, colors=shade, linewidth=4, alpha=0.5)
        axes.scatter(median, row, s=30, color=shade, zorder=3)
        axes.annotate(
            f"{100 * median:+.3g} ({100 * low:+.3g} to {100 * high:+.3g})",
            (median, row),
            xytext=(0, 6),
            textcoords="offset points",
            ha="center",
            bbox={"facecolor": "white", "linewidth": 0, "pad": 0.5},
        )
    axes.axvline(0, color=GREY, linewidth=1)
    name_rows(axes, [label(arm.key[-1:]) for arm in others])
    axes.set(ylim=(len(others) - 0.4, -0.9), xlabel="percentage points")
    axes.margins(x=0.15)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda gap, _: f"{100 * gap:+.6g}" if abs(gap) > 1e-15 else "0")
    axes.set_title(f"Difference from {label(baseline.key[-1:])}: median, {percent(level)} interval")


def ranking(data: PlotData, axes: Axes) -> None:
    """Ranks the keys by their mean. If there are too many, only the two ends are drawn."""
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
    if objectives := data.objectives(reports):
        axes.vlines(objectives, y - 0.5, y + 0.5, color=OBJECTIVE["color"], linewidth=1)
    name_rows(axes, [label(report.key) for report in reports], y)
    axes.set(ylim=(y[-1] + 0.7, -0.7), xlabel="rate")
    marks = "the raw rate as a cross" + " and the objective as a line" * bool(objectives)
    axes.set_title(f"Mean and {percent(level)} interval, with {marks}")
    axes.grid(axis="x", alpha=0.25)
    show_rates(axes.xaxis)
    beside = axes.get_yaxis_transform()
    for row, report in zip(y, reports, strict=True):
        counts = describe_counts(report.successes, report.failures)
        if alerts := data.firing.at_end(report.key):
            counts += f", firing: {shortened(', '.join(alerts))}"
        axes.text(1.01, row, counts, transform=beside, va="center", color=GREY)
    if hidden:
        axes.text(0.5, half, f"… {hidden:,} more …", transform=beside, ha="center", va="center")
