"""Chooses the panels of a picture, and lays them out."""

import io
import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import matplotlib.figure
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from bbstream.charts import densities, estimates, timeline, usual
from bbstream.charts.bands import MAX_LINES
from bbstream.charts.data import PlotData
from bbstream.charts.panels import STYLE, describe_counts, label, shortened
from bbstream.engine import Key, KeyCounts, history_needed
from bbstream.errors import BbstreamError

logger = logging.getLogger(__name__)

_WIDTH = 10.0  # Sizes are in inches.
_MAX_COMPARISONS = 4


class _Row(NamedTuple):
    height: float
    draw: Callable[[SubFigure], None]


class Figure(matplotlib.figure.Figure):
    def _repr_png_(self) -> bytes:
        """Lets a notebook show the figure, which it would otherwise do only after using pyplot."""
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()


def figure_of(data: PlotData) -> Figure:
    with matplotlib.style.context(["default", STYLE]):
        figure = _figure(data)
        # Matplotlib makes ticks on first use. Make them now, so that they get our style.
        for axes in figure.axes:
            axes.get_xticklabels()
            axes.get_yticklabels()
    return figure


def save(data: PlotData, path: Path) -> None:
    if not (data.latest or data.other_priors):
        raise BbstreamError("No event was counted, so there is nothing to draw.")
    write(partial(_figure, data), path)


def write(draw: Callable[[], Figure], path: Path) -> None:
    """Draws a figure in our style, and saves it."""
    with (
        matplotlib.style.context(["default", STYLE]),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.filterwarnings("always", "Glyph")
        draw().savefig(path, metadata={"Date": None})
    if path.suffix.lower() == ".png" and any("Glyph" in str(each.message) for each in caught):
        logger.warning("The font lacks some letters of the keys. An .svg file shows them all.")


def titled_figure(height: float, name: str, *facts: str) -> Figure:
    """An empty figure whose title has a spec's name, and then the facts that are not blank."""
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    title = "  ·  ".join(filter(None, [shortened(name), *facts]))
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
    return figure


def _figure(data: PlotData) -> Figure:
    rows = list(_rows(data))
    heights = [row.height for row in rows]
    figure = titled_figure(sum(heights) + 0.7, data.spec.name, *_subtitles(data))
    strips = figure.subfigures(len(rows), height_ratios=heights, squeeze=False)[:, 0]
    for row, strip in zip(rows, strips, strict=True):
        row.draw(strip)
    return figure


def _rows(data: PlotData) -> Iterator[_Row]:
    if bands := data.bands.most_unusual(data.firing.of):
        yield _Row(usual.height(bands), partial(usual.draw, data, bands))
    elif data.latest and (span := data.bands.span):
        logger.warning("No key has a usual range to draw. %s", history_needed(data.spec, span))
    # Beside `usual` panels, draw posteriors only to compare with an objective, arms or priors.
    if not bands or data.spec.objective or data.spec.compare or data.other_priors:
        yield from _posterior_rows(data)


def _posterior_rows(data: PlotData) -> Iterator[_Row]:
    def beside(height: float, *panels: Callable[[PlotData, Axes], None]) -> _Row:
        def draw(strip: SubFigure) -> None:
            for index, panel in enumerate(panels, 1):
                panel(data, strip.add_subplot(1, len(panels), index))

        return _Row(height, draw)

    keys = len(data.latest)
    has_events = any(report.successes + report.failures for report in data.latest)
    if not keys or (data.other_priors and not has_events):
        yield beside(3.4, densities.priors)
        return
    if keys == 1:
        yield beside(3.4, densities.prior_and_posterior, estimates.next_events)
    else:
        for group in _overlaid(data):
            panels = [densities.overlay, *[estimates.differences] * bool(data.spec.compare)]
            yield beside(3.2, *(partial(panel, group=group) for panel in panels))
        yield beside(1.1 + 0.22 * min(keys, estimates.MAX_RANKED + 1), estimates.ranking)
    if data.other_priors:
        yield beside(3.2, densities.priors, densities.sensitivity)
    if any(len(history.positions) > 1 for history in data.histories.values()):
        yield _Row(timeline.height(data), partial(timeline.draw, data))


def _overlaid(data: PlotData) -> list[list[KeyCounts]]:
    """The groups of keys to overlay: the busiest comparisons, or with no `compare` all keys."""
    groups: dict[Key, list[KeyCounts]] = defaultdict(list)
    for report in data.latest:
        groups[report.key[:-1] if data.spec.compare else ()].append(report)
    legible = [group for group in groups.values() if 1 < len(group) <= MAX_LINES]
    legible.sort(key=lambda group: -sum(arm.successes + arm.failures for arm in group))
    return legible[:_MAX_COMPARISONS]


def _subtitles(data: PlotData) -> list[str]:
    spec, latest = data.spec, data.latest
    if not latest:
        return []
    subject = f"{len(latest):,} keys" if len(latest) > 1 else label(latest[0].key)
    counts = describe_counts(sum(m.successes for m in latest), sum(m.failures for m in latest))
    scope = " in the last window" if spec.window else ", after decay" if spec.halflife else ""
    return [subject, counts + scope]
