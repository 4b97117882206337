"""Panels that draw densities of the rate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from bbstream.bayes import Arms, Posterior, density
from bbstream.bayes.arrays import Floats
from bbstream.charts.bands import MAX_LINES
from bbstream.charts.data import PlotData
from bbstream.charts.panels import (
    COLOURS,
    GREY,
    OBJECTIVE,
    colour,
    compute,
    describe_counts,
    label,
    percent,
    shortened,
    show_rates,
)
from bbstream.engine import KeyCounts
from bbstream.lang import format_prior
from bbstream.spec.priors import Beta, Prior

_UNIFORM = Prior((1.0,), (Beta(1, 1),))
# Curves that differ in width by more than this factor can't be read on one scale.
_TOO_UNLIKE = 7


def prior_and_posterior(data: PlotData, axes: Axes) -> None:
    """Draws the prior, likelihood and posterior. A narrow posterior is zoomed in on."""
    posterior = data.posterior(data.latest[0])
    prior = posterior.given(np.zeros(1), np.zeros(1))
    likelihood = Posterior(_UNIFORM, *posterior.counts)  # This is the likelihood with area 1.
    whole, close = _span(prior, likelihood, posterior), _span(posterior)
    is_zoomed = np.ptp(whole) > _TOO_UNLIKE * np.ptp(close)
    span = _span(posterior, margin=0.5) if is_zoomed else whole
    curves = [_curve(each, span) for each in (prior, likelihood, posterior)]
    axes.plot(*curves[0], color=GREY, linestyle=":", linewidth=1.8, label="prior")
    if posterior.trials.any():
        axes.plot(*curves[1], color=COLOURS[1], linestyle="--", label="likelihood", zorder=3)
    axes.plot(*curves[2], color=COLOURS[0], linewidth=2, label="posterior")
    axes.fill_between(*curves[2], color=COLOURS[0], alpha=0.15, linewidth=0)
    _frame(axes, span, max(map(_peak, curves)))
    _mark_objectives(axes, data.objectives(data.latest))
    axes.set_title("Prior, likelihood and posterior")
    axes.legend(loc="upper left", ncols=3, columnspacing=1.2, borderaxespad=0)
    if is_zoomed:
        left = 0.03 if close.mean() > span.mean() else 0.74
        _overview(axes.inset_axes((left, 0.52, 0.23, 0.24)), prior, whole, close.mean())


def _overview(axes: Axes, prior: Posterior, span: Floats, rate: float) -> None:
    curve = _curve(prior, span)
    axes.plot(*curve, color=GREY, linestyle=":")
    axes.axvline(rate, color=COLOURS[0], clip_on=False)
    axes.set(xlim=span, ylim=(0, 1.1 * _peak(curve)), yticks=[])
    axes.set_title("zoomed out", fontsize=7, color=GREY)
    axes.tick_params(labelsize=7)
    axes.spines.left.set_visible(False)
    show_rates(axes.xaxis, ticks=2)


def overlay(data: PlotData, axes: Axes, group: list[KeyCounts]) -> None:
    shades = [colour(report.key, data.palette(group)) for report in group]
    _overlay(axes, [data.posterior(report) for report in group], _captions(data, group), shades)
    _mark_objectives(axes, data.objectives(group))
    owner = label(group[0].key[:-1]) if data.spec.compare else ""
    axes.set_title(f"Posteriors: {owner}" if owner else "Posteriors")


def priors(data: PlotData, axes: Axes) -> None:
    """Draws the other priors beside the one that the spec gives the key with the fewest events.

    With no events there is no such key, so every prior of the spec is drawn.
    """
    spec, nothing = data.spec, np.zeros(1)
    own, objective = [spec.prior, *(each.value for each in spec.priors_for)], spec.objective
    if data.latest:
        posterior = data.posterior(_fewest_events(data))
        own, objective = [posterior.prior], posterior.objective
    named = [(format_prior(prior), prior) for prior in own[: MAX_LINES - len(data.other_priors)]]
    named += data.other_priors.items()
    beliefs = [Posterior(prior, nothing, nothing, objective=objective) for _, prior in named]
    # If wide priors would squash the narrow ones, zoom the x axis in on the narrow ones.
    narrow = [belief for belief in beliefs if np.ptp(_span(belief)) < 0.95]
    is_cut = len(beliefs) > len(narrow) > 0 and _TOO_UNLIKE * np.ptp(_span(*narrow)) < 1
    span = _span(*narrow, margin=0.25) if is_cut else None
    _overlay(axes, beliefs, [shortened(name) for name, _ in named], COLOURS, span)
    _mark_objectives(axes, [objective] if objective else [])
    axes.set_title("Priors" if len(named) > 1 else "Prior")


def sensitivity(data: PlotData, axes: Axes) -> None:
    """Draws the posterior under each prior, for the key whose prior matters most."""
    report = _fewest_events(data)
    own = data.posterior(report)
    posteriors = [own, *(replace(own, prior=prior) for prior in data.other_priors.values())]
    means = [f"mean {100 * compute('mean', each)[0]:.4g}%" for each in posteriors]
    _overlay(axes, posteriors, means, COLOURS)
    _mark_objectives(axes, data.objectives([report]))
    counts = describe_counts(report.successes, report.failures)
    owner = f"{label(report.key)}, " if report.key else ""
    axes.set_title(f"The posterior under each: {owner}{counts}")


def _fewest_events(data: PlotData) -> KeyCounts:
    return min(data.latest, key=lambda report: report.successes + report.failures)


def _overlay(
    axes: Axes,
    posteriors: Sequence[Posterior],
    captions: Sequence[str],
    shades: Sequence[str],
    within: Floats | None = None,
) -> None:
    """Overlays densities. Each is shown whole, unless `within` gives the range of rates."""
    span = _span(*posteriors) if within is None else within
    curves = [_curve(posterior, span) for posterior in posteriors]
    peaks = np.array([_peak(curve) for curve in curves])
    is_rescaled = within is None and peaks.max() > _TOO_UNLIKE * peaks.min()
    scales = peaks if is_rescaled else np.ones(len(peaks))
    for (rates, heights), scale, shade in zip(curves, scales, shades, strict=False):
        axes.plot(rates, heights / scale, color=shade, linewidth=2)
        axes.fill_between(rates, heights / scale, color=shade, alpha=0.15, linewidth=0)
    # Leave a line of room above the curves for each line of the legend.
    _frame(axes, span, (0.9 + 0.1 * len(curves)) * (peaks / scales).max())
    if is_rescaled:
        axes.set(ylabel="density, as a share of its own peak", yticks=[0, 0.5, 1])
        axes.yaxis.set_major_formatter(lambda share, _: percent(share))
    axes.legend(axes.lines, captions, loc="upper left", borderaxespad=0)


def _mark_objectives(axes: Axes, objectives: Sequence[float]) -> None:
    """Marks each objective. One off the x axis gets an arrow, so the curves aren't squashed."""
    low, high = axes.get_xlim()
    for line, objective in enumerate(sorted(set(objectives))):
        text, is_left = f"objective {percent(objective)}", objective < (low + high) / 2
        if low <= objective <= high:
            axes.axvline(objective, ymax=0.58, **OBJECTIVE)
        else:
            text = f"← {text}" if is_left else f"{text} →"
        axes.annotate(
            text,
            (min(max(objective, low), high), 0.53 - 0.08 * line),
            xycoords=axes.get_xaxis_transform(),
            xytext=(4 if is_left else -4, 0),
            textcoords="offset points",
            ha="left" if is_left else "right",
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1},
        )


def _captions(data: PlotData, group: list[KeyCounts]) -> list[str]:
    counts = [describe_counts(report.successes, report.failures) for report in group]
    if (compare := data.spec.compare) is None:
        return [f"{label(m.key)}: {count}" for m, count in zip(group, counts, strict=True)]
    arms = Arms(np.zeros(len(group), int), np.zeros(len(group), bool))
    chances = compute("p_best", data.posteriors(group, arms))
    return [
        f"{label(arm.key[-1:])}{' (baseline)' * (arm.key[-1] == compare.baseline)}: {count}, "
        f"P(best) {chance:.1%}"
        for arm, count, chance in zip(group, counts, chances, strict=True)
    ]


def _span(*posteriors: Posterior, margin: float = 0.05) -> Floats:
    ends = np.array([compute("interval", posterior, level=0.999) for posterior in posteriors])
    room = max(margin * np.ptp(ends), 1e-13)
    return np.array([max(ends.min() - room, 0), min(ends.max() + room, 1)], float)


def _curve(posterior: Posterior, span: Floats) -> tuple[Floats, Floats]:
    """Samples the density across the panel and around each component, so no peak is missed."""
    alpha, beta = posterior.alpha, posterior.beta
    width = np.sqrt(alpha * beta / (alpha + beta + 1)) / (alpha + beta)
    near = alpha / (alpha + beta) + width * np.linspace(-6, 6, 150)
    rates = np.sort(np.append(np.linspace(span[0], span[1], 500), near).clip(*span))
    heights = density(posterior, rates[None])[0]
    return rates, np.minimum(heights, 2 * heights[np.isfinite(heights)].max())


def _peak(curve: tuple[Floats, Floats]) -> float:
    """The top of the curve, ignoring a spike towards infinity at a rate of 0 or 1."""
    rates, heights = curve
    is_inside, near = (rates > 0) & (rates < 1), 0.01 * np.ptp(rates)
    for end in (0, 1):
        if heights[rates == end].max(initial=0) > 1.5 * heights[is_inside].max():
            is_inside &= abs(rates - end) > near
    return float(heights[is_inside].max())


def _frame(axes: Axes, span: Floats, top: float) -> None:
    axes.set(xlim=span, ylim=(0, 1.18 * top), xlabel="rate", ylabel="density")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if top > 5000:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    show_rates(axes.xaxis, ticks=6 if np.ptp(span) > 1e-4 else 4)
