"""Panels that draw densities of the rate."""

import numpy as np
from matplotlib.axes import Axes

from bbstream.bayes import Arms, Posterior, density
from bbstream.bayes.arrays import Floats
from bbstream.cli.charts.data import MAX_LINES, PlotData
from bbstream.cli.charts.measures import compute
from bbstream.cli.charts.style import COLOURS, GREY, colour, describe_counts, label, show_rates
from bbstream.engine import KeyCounts
from bbstream.spec.priors import Beta, Prior

_UNIFORM = Prior((1.0,), (Beta(1, 1),))
# Curves that differ in width by more than this can't be read on one scale.
_TOO_UNLIKE = 7


def update(data: PlotData, axes: Axes) -> None:
    """Prior, likelihood and posterior. A narrow posterior fills the panel, beside an overview."""
    posterior = data.posterior(data.latest[0])
    prior = posterior.given(np.zeros(1), np.zeros(1))
    likelihood = Posterior(_UNIFORM, *posterior.counts)  # scaled to an area of 1
    whole, close = _span(prior, likelihood, posterior), _span(posterior)
    is_zoomed = np.ptp(whole) > _TOO_UNLIKE * np.ptp(close)
    span = _span(posterior, margin=0.5) if is_zoomed else whole
    curves = [_curve(each, span) for each in (prior, likelihood, posterior)]
    axes.plot(*curves[0], color=GREY, linestyle=":", linewidth=1.8, label="prior")
    if posterior.trials.any():
        axes.plot(*curves[1], color=COLOURS[1], linestyle="--", label="likelihood", zorder=3)
    axes.plot(*curves[2], color=COLOURS[0], linewidth=2, label="posterior")
    axes.fill_between(*curves[2], color=COLOURS[0], alpha=0.15, linewidth=0)
    _frame(axes, span, max(map(_peak, curves)), "density")
    axes.set_title("Prior, likelihood and posterior")
    axes.legend(loc="upper left", ncols=3, columnspacing=1.2, borderaxespad=0)
    if is_zoomed:
        left = 0.03 if close.mean() > span.mean() else 0.74
        _overview(axes.inset_axes((left, 0.52, 0.23, 0.24)), prior, whole, close.mean())


def _overview(axes: Axes, prior: Posterior, span: Floats, place: float) -> None:
    curve = _curve(prior, span)
    axes.plot(*curve, color=GREY, linestyle=":")
    axes.axvline(place, color=COLOURS[0], clip_on=False)
    axes.set(xlim=span, ylim=(0, 1.1 * _peak(curve)), yticks=[])
    axes.set_title("zoomed out", fontsize=7, color=GREY)
    axes.tick_params(labelsize=7)
    axes.spines.left.set_visible(False)
    show_rates(axes.xaxis, ticks=2)


def overlay(data: PlotData, group: list[KeyCounts], axes: Axes) -> None:
    posteriors = [data.posterior(report) for report in group]
    span = _span(*posteriors)
    curves = [_curve(posterior, span) for posterior in posteriors]
    peaks = np.array([_peak(curve) for curve in curves])
    is_rescaled = peaks.max() > _TOO_UNLIKE * peaks.min()
    scales = peaks if is_rescaled else np.full(len(group), peaks.max())
    palette = data.latest if len(data.latest) <= MAX_LINES else group
    for report, (rates, heights), scale in zip(group, curves, scales, strict=True):
        shade = colour(report.key, palette)
        axes.plot(rates, heights / scale, color=shade, linewidth=2)
        axes.fill_between(rates, heights / scale, color=shade, alpha=0.15, linewidth=0)
    # Leave a line of room above the curves for each line of the legend.
    _frame(
        axes, span, 0.9 + 0.1 * len(group), "each at its own scale" if is_rescaled else "density"
    )
    axes.legend(axes.lines, _captions(data, group), loc="upper left", borderaxespad=0)
    owner = label(group[0].key[:-1]) if data.spec.compare else ""
    axes.set_title(f"Posteriors: {owner}" if owner else "Posteriors")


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
    """Sampled across the panel, and again around each component, however narrow."""
    alpha, beta = posterior.alpha, posterior.beta
    width = np.sqrt(alpha * beta / (alpha + beta + 1)) / (alpha + beta)
    near = alpha / (alpha + beta) + width * np.linspace(-6, 6, 150)
    rates = np.sort(np.append(np.linspace(span[0], span[1], 500), near).clip(*span))
    heights = density(posterior, rates[None])[0]
    return rates, np.minimum(heights, 2 * heights[np.isfinite(heights)].max())


def _peak(curve: tuple[Floats, Floats]) -> float:
    """The top of the curve, apart from a pole at 0 or 1."""
    rates, heights = curve
    return float(heights[(rates > 0) & (rates < 1)].max())


def _frame(axes: Axes, span: Floats, top: float, meaning: str) -> None:
    axes.set(xlim=span, ylim=(0, 1.18 * top), yticks=[], xlabel="rate", ylabel=meaning)
    axes.spines.left.set_visible(False)
    show_rates(axes.xaxis, ticks=6 if np.ptp(span) > 1e-4 else 4)
