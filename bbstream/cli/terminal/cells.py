"""Formats a report's values as the short text of a table's cells."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from bbstream.bayes import evaluate
from bbstream.engine import KeyPriors, Report, layout_of
from bbstream.spec.conditions import Count
from bbstream.spec.durations import format_duration
from bbstream.spec.measures import Measure, Shape
from bbstream.spec.model import Spec

_BARS = " ▁▂▃▄▅▆▇█"
_SKETCH_WIDTH = 20
_LONGEST_LIST = 3
_ALERT_STYLES = {"firing": "bold red", "pending": "yellow", "no_data": "yellow"}


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int) or 999.95 <= abs(value) < 1e15:
        return f"{value:,.0f}" if isinstance(value, float) else f"{value:,}"
    if 0.99 < value < 1:  # show more digits, to tell 0.99995 from 0.9999
        return f"{value:.{min(15, 2 - math.floor(math.log10(1 - value)))}f}"
    return f"{value:#.4g}" if value not in (0, 1) else f"{value:.0f}"


def time_cell(timestamp: str) -> str:
    return timestamp.replace("T", " ").removesuffix("Z")


def measure_cell(value: Any, measure: Count | Measure) -> str:
    shape = measure.definition.shape
    if value is None or shape is Shape.NUMBER:
        return number(value)
    if shape is Shape.INTERVAL:
        return _range(*value)
    if shape is Shape.REGION:
        return " ".join(_range(*ends) for ends in value)
    if shape is Shape.ESTIMATE:
        # Only a lift is a percentage. A difference in % would look like a lift, or round to 0.
        form = "+.1%" if measure.name == "lift" else "+#.4g"
        median, low, high = ("-" if v is None else format(v, form) for v in value.values())
        return f"{median} [{low}, {high}]"
    if shape is Shape.CHANGE:
        before, after, p = (number(value[part]) for part in ("before", "after", "p"))
        return f"{before} to {after} at {time_cell(value['at'])}, p {p}"
    if shape is Shape.USUAL:
        mean, low, high, p = value.values()
        return number(mean) if p is None else f"{number(mean)} {_range(low, high)}, p {p:.2g}"
    if shape is Shape.COMPONENTS:
        parts = (f"{c['weight']:.3g} Beta({c['alpha']:g}, {c['beta']:g})" for c in value)
        return " + ".join(parts).removeprefix("1 ")
    if len(value) <= _LONGEST_LIST:
        return " ".join(map(number, value))
    bins = np.array_split(np.array(value), min(len(value), _SKETCH_WIDTH))
    return f"0 {_sketch(np.array([part.mean() for part in bins]))} {len(value) - 1}"


def null_cell(spec: Spec, measure: Count | Measure) -> str:
    """The cell of a null value. For `usual`, it says how much history is still needed."""
    if measure.definition.shape is Shape.USUAL and measure.span and spec.window:
        needed = layout_of(measure.span, spec.window).shortest_past
        return f"needs {format_duration(needed)} of history"
    return number(None)


def alert_cell(states: dict[str, str]) -> Text:
    """Show the states in words as well as in colour, as some terminals have no colour."""
    marks = [
        Text(f"{name} {state.upper() if state == 'firing' else state}", _ALERT_STYLES[state])
        for name, state in states.items()
        if state != "ok"
    ]
    return Text(", ").join(marks) if marks else Text("ok", "green")


def density_sketches(spec: Spec, reports: list[Report]) -> tuple[str, list[str]]:
    """Return a column title with the ends of a shared rate axis, and each posterior's sketch."""
    counts = np.array([(report["successes"], report["failures"]) for report in reports], float)
    keys = [tuple(report["key"].values()) for report in reports]
    posterior = KeyPriors(spec, keys).posterior(counts[:, 0], counts[:, 1])
    ends = evaluate(Measure("interval", (("level", 0.998),)), posterior)
    edges = np.linspace(ends.min(), ends.max(), _SKETCH_WIDTH + 1)
    # Draw the mass in each cell, since a density sampled at points would miss a narrow peak.
    below = [evaluate(Measure("p", (("side", "<"), ("threshold", x))), posterior) for x in edges]
    sketches = [_sketch(row) for row in np.diff(below, axis=0).T]
    low, high = number(float(edges[0])), number(float(edges[-1]))
    return f"{low} {high:>{max(0, _SKETCH_WIDTH - len(low) - 1)}}", sketches


def _range(low: float | None, high: float | None) -> str:
    return f"[{number(low)}, {number(high)}]"


def _sketch(heights: NDArray[np.float64]) -> str:
    levels = np.rint(heights / (heights.max() or 1) * (len(_BARS) - 1)).clip(0)
    return "".join(_BARS[int(level)] for level in levels)
