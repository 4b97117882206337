"""Panels that draw predictions, and estimates with their intervals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from bbstream.bayes import Posterior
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
from bbstream.cli.charts.survey import MAX_LINES, Survey

MAX_RANKED = 40
_MAX_BARS = 40


def next_events(survey: Survey, axes: Axes) -> None:
    """The predictive beside the plug-in, which pretends that the most probable rate is certain."""
    posterior, trials = survey.posterior(survey.latest), horizon_of(survey.spec)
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


def over_time(survey: Survey, axes: Axes) -> None:
    spec, level = survey.spec, level_of(survey.spec)
    for key, (places, *counts) in survey.histories.items():
        posterior, shade = Posterior(spec.prior, counts[0], counts[1]), colour(key, survey.latest)
        x = places.astype("datetime64[us]") if spec.is_timed else places
        low, high = compute("interval", posterior, level=level).T
        marker = "." if len(x) <= 60 else ""
        axes.plot(x, compute("mean", posterior), color=shade, marker=marker, linewidth=1.3)
        axes.fill_between(x, low, high, color=shade, alpha=0.18, linewidth=0)
    if len(survey.histories) > 1:
        names = [label(key) for key in survey.histories]
        axes.legend(axes.lines, names, loc="upper left", bbox_to_anchor=(1, 1))
    if spec.is_timed:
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


def ranking(survey: Survey, axes: Axes) -> None:
    """Keys by their mean, highest first. Of too many, those at the two ends."""
    keys, level, half = len(survey.latest), level_of(survey.spec), MAX_RANKED // 2
    order = np.argsort(-compute("mean", survey.posterior(survey.latest)), kind="stable")
    hidden = max(keys - MAX_RANKED, 0)
    moments = [survey.latest[row] for row in np.delete(order, slice(half, half + hidden))]
    posterior = survey.posterior(moments)
    y = np.arange(len(moments)) + (hidden > 0) * (np.arange(len(moments)) >= half)
    shades = [colour(m.key, survey.latest) if keys <= MAX_LINES else COLOURS[0] for m in moments]
    low, high = compute("interval", posterior, level=level).T
    axes.hlines(y, low, high, colors=shades, linewidth=2.5, alpha=0.5)
    axes.scatter(compute("mean", posterior), y, s=24, c=shades, zorder=3)
    axes.scatter(compute("mle", posterior), y, s=18, color=GREY, marker="x", linewidths=0.9)
    axes.set_yticks(y, [label(moment.key) for moment in moments])
    axes.tick_params(axis="y", length=0)
    axes.set(ylim=(y[-1] + 0.7, -0.7), xlabel="rate")
    axes.set_title(f"Mean and {percent(level)} interval, with the raw rate as a cross")
    axes.grid(axis="x", alpha=0.25)
    axes.spines.left.set_visible(False)
    show_rates(axes.xaxis)
    beside = axes.get_yaxis_transform()
    for row, moment in zip(y, moments, strict=True):
        counts = describe_counts(moment.successes, moment.failures)
        axes.text(1.01, row, counts, transform=beside, va="center", color=GREY)
    if hidden:
        axes.text(0.5, half, f"… {hidden:,} more …", transform=beside, ha="center", va="center")
