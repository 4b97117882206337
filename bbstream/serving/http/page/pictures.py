"""The small picture in a key's row, as numbers for an SVG that is 100 wide and 100 high."""

from typing import Any

import numpy as np

from bbstream.bayes import Posterior, distribution
from bbstream.bayes.arrays import Floats
from bbstream.serving.trails import FAILURES, SUCCESSES, TIME
from bbstream.spec.durations import format_duration
from bbstream.spec.model import Window
from bbstream.text import percent

_CELLS = 60
_BUDGETS_SHOWN, _FAILURES_SHOWN = 10, 5


def scale(rates: Floats, objective: float | None) -> tuple[float, float]:
    """The ends of an axis for these rates.

    The axis reaches well below the objective, so that the noise of a healthy key looks small.
    """
    marks = [*rates[~np.isnan(rates)]]
    if objective:
        marks += [objective, max(0, 1 - _BUDGETS_SHOWN * (1 - objective))]
    low, high = min(marks, default=0), max(marks, default=1)
    margin = 0.06 * (high - low) or 0.01
    return float(low - margin), float(high + margin)


def sparkline(trail: Floats, window: Window, objective: float | None) -> dict[str, Any] | None:
    """The rate in the last 60 windows. The line breaks where a window had no events."""
    cells = _CELLS - (trail[-1:, TIME] - trail[:, TIME]) / window.step
    trials = trail[:, SUCCESSES] + trail[:, FAILURES]
    if not (shown := (cells >= 0) & (trials > 0)).any():
        return None
    cells, rates = cells[shown], trail[shown, SUCCESSES] / trials[shown]
    # Extend the axis down by several failures, so that a single one doesn't look like an outage.
    floor = max(0, np.median(rates) - _FAILURES_SHOWN / np.median(trials[shown]))
    low, high = scale(np.append(rates, floor), objective)
    heights = 100 * (high - rates) / (high - low)
    is_joined = np.diff(cells, prepend=-2) == 1
    return {
        # `h0` draws a lone point as a dot.
        "path": "".join(
            f"{'L' if joined else 'M'}{100 * cell / _CELLS:.1f} {height:.1f}h0"
            for joined, cell, height in zip(is_joined, cells, heights, strict=True)
        ),
        "objective": objective and round(100 * (high - objective) / (high - low), 1),
        "scope": f"last {format_duration(_CELLS * window.step)}",
    }


def curve(posterior: Posterior, extents: Floats, interval: Floats) -> dict[str, Any]:
    """The SVG path of one posterior, on an axis that holds `extents` and the objective."""
    marks = [*extents[~np.isnan(extents)], *filter(None, [posterior.objective])]
    margin = max(0.05 * np.ptp(marks), 1e-12)
    low, high = max(0.0, min(marks) - margin), min(1.0, max(marks) + margin)
    # Draw the mass in each cell, since sampling the density would miss a narrow peak or a pole.
    masses = np.diff(distribution(posterior, np.linspace(low, high, _CELLS + 1)))
    heights = 100 - 95 * (masses / (masses.max() or 1)).clip(0)
    line = "".join(f"L{100 * (n + 0.5) / _CELLS:.1f} {y:.1f}" for n, y in enumerate(heights))
    objective = posterior.objective
    return {
        "path": f"M0 100{line}L100 100",
        "interval": (100 * (interval - low) / (high - low)).round(1).tolist(),
        "objective": objective and round(float(100 * (objective - low) / (high - low)), 1),
        "ends": [percent(low), percent(high)],
    }
