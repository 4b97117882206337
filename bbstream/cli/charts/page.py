"""Which panels a data gets, and where they go."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bbstream.cli.charts import densities, estimates
from bbstream.cli.charts.data import MAX_LINES, PlotData
from bbstream.cli.charts.style import STYLE, describe_counts, label, shortened
from bbstream.engine import Key, KeyCounts
from bbstream.errors import BbstreamError

logger = logging.getLogger(__name__)

_WIDTH = 10.0  # inches
_MAX_COMPARISONS = 4


class _Row(NamedTuple):
    height: float
    panels: list[Callable[[Axes], None]]


def save(data: PlotData, path: Path) -> None:
    if not data.latest:
        raise BbstreamError("No event was counted, so there is nothing to draw.")
    with (
        matplotlib.style.context(["default", STYLE]),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.filterwarnings("always", "Glyph")
        _figure(data).savefig(path, metadata={"Date": None})
    if path.suffix.lower() == ".png" and any("Glyph" in str(each.message) for each in caught):
        logger.warning("The font lacks some letters of the keys. An .svg file shows them all.")


def _figure(data: PlotData) -> Figure:
    rows = _rows(data)
    heights = [row.height for row in rows]
    figure = Figure(figsize=(_WIDTH, sum(heights) + 0.7), layout="constrained")
    figure.suptitle(_title(data), x=0.01, ha="left", fontweight="bold")
    strips = figure.subfigures(len(rows), height_ratios=heights, squeeze=False)[:, 0]
    for row, strip in zip(rows, strips, strict=True):
        for place, draw in enumerate(row.panels, 1):
            draw(strip.add_subplot(1, len(row.panels), place))
    return figure


def _rows(data: PlotData) -> list[_Row]:
    keys = len(data.latest)
    if keys == 1:
        rows = [_Row(3.4, [partial(densities.update, data), partial(estimates.next_events, data)])]
    else:
        panels = [partial(densities.overlay, data, group) for group in _overlaid(data)]
        rows = [_Row(3.2, [*panels[i : i + 2]]) for i in range(0, len(panels), 2)]
        height = 1.1 + 0.22 * min(keys, estimates.MAX_RANKED + 1)
        rows.append(_Row(height, [partial(estimates.ranking, data)]))
    if any(len(history.places) > 1 for history in data.histories.values()):
        rows.append(_Row(2.8, [partial(estimates.over_time, data)]))
    return rows


def _overlaid(data: PlotData) -> list[list[KeyCounts]]:
    """The busiest comparisons, or else all the keys, where few enough to tell apart."""
    groups: dict[Key, list[KeyCounts]] = defaultdict(list)
    for report in data.latest:
        groups[report.key[:-1] if data.spec.compare else ()].append(report)
    legible = [group for group in groups.values() if 1 < len(group) <= MAX_LINES]
    legible.sort(key=lambda group: -sum(arm.successes + arm.failures for arm in group))
    return legible[:_MAX_COMPARISONS]


def _title(data: PlotData) -> str:
    spec, latest = data.spec, data.latest
    subject = f"{len(latest):,} keys" if len(latest) > 1 else label(latest[0].key)
    counts = describe_counts(sum(m.successes for m in latest), sum(m.failures for m in latest))
    scope = " in the last window" if spec.window else ", after decay" if spec.halflife else ""
    return "  ·  ".join(filter(None, [shortened(spec.name), subject, counts + scope]))
