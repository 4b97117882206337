"""A panel for each key, with its rate in front of the range that is usual for it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from bbstream.charts.bands import Band
from bbstream.charts.data import PlotData
from bbstream.charts.panels import COLOURS, GREY, label, shortened, show_rates
from bbstream.spec.durations import format_duration

_PANEL_HEIGHT, _MARGINS = 1.35, 0.9  # inches
_RATE, _FIRING = COLOURS[:2]


def height(bands: list[Band]) -> float:
    return _MARGINS + _PANEL_HEIGHT * max(len(bands), 1.5)


def draw(data: PlotData, bands: list[Band], strip: SubFigure) -> None:
    assert data.bands.span
    panels = strip.subplots(len(bands), sharex=True, squeeze=False)[:, 0]
    for band, axes in zip(bands, panels, strict=True):
        _panel(data, band, axes)
    title = f"Rate, and what is usual over {format_duration(data.bands.span)}"
    if len(bands) < data.bands.key_count:
        title += f": the {len(bands)} most unusual of {data.bands.key_count:,} keys"
    strip.suptitle(title, x=0.01, ha="left", fontsize=11)
    named = {
        each.get_label(): each for axes in panels for each in axes.get_legend_handles_labels()[0]
    }
    strip.legend(named.values(), named, loc="outside lower center", ncols=min(len(named), 5))
    panels[-1].set_xlabel("end of window (UTC)")


def _panel(data: PlotData, band: Band, axes: Axes) -> None:
    x = band.ends.astype("datetime64[us]")
    usual = "usual: 95% of healthy windows"
    axes.fill_between(x, band.low, band.high, color=GREY, alpha=0.3, linewidth=0, label=usual)
    axes.plot(x, band.rate, color=_RATE, marker="." * (len(x) <= 60), linewidth=0.7, label="rate")
    for alert, periods in data.firing.of(band.key).items():
        for period in np.minimum(periods, band.ends[-1]).astype("datetime64[us]"):
            # The band's outline keeps a period visible even if it is narrower than a pixel.
            name = f"{shortened(alert)} firing".lstrip("_")  # legends skip names like _x
            axes.axvspan(*period, color=_FIRING, alpha=0.35, linewidth=1.5, zorder=0, label=name)
    axes.set_title(label(band.key), fontsize=9, pad=3)
    axes.margins(x=0.01)
    axes.grid(axis="y", alpha=0.25)
    show_rates(axes.yaxis, ticks=3)
