"""The built-in alerts of specs/slo.bbs beside the usual rules, on the same seeded traffic.

    python -m benchmarks.calibration [healthy] [breaches] [recovery] [bursts] [--runs N]

This is `bbstream simulate` on that spec with the rival alerts added. A healthy service spends half
its budget.
"""

import argparse
import gc
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import bbstream
from bbstream.simulation import AlertTimes, Phase, Scenario, simulate
from bbstream.simulation.result import Times, waits
from bbstream.spec.durations import UNITS
from benchmarks.timing import row

_TRAFFIC = (0.1, 0.5, 2, 10, 100)  # requests a minute
_HEALTHY = 0.0005
_MINUTE, _HOUR, _DAY = UNITS["m"], UNITS["h"], UNITS["d"]
_WARM_UP = 6 * _HOUR
_FAST = "mle over 1h < 98.56% and mle over 5m < 98.56%"
_SLOW = "mle over 6h < 99.4% and mle over 30m < 99.4%"
_RIVALS = f"""
    window 1m; prior uniform; report mean
    alert plain when {_FAST} or {_SLOW}
    alert guarded when {_FAST} and n over 1h >= 1000 or {_SLOW} and n over 6h >= 1000
"""
_RULES = ("page", "plain", "guarded")

Results = list[dict[str, AlertTimes]]  # for each level of traffic


def _simulate(
    rules: Sequence[str], errors: dict[int, float], duration: int, runs: int, burstiness: float = 0
) -> Results:
    """`errors` has the error rate from each time on."""
    slo = bbstream.load(Path(__file__).parents[1] / "specs/slo.bbs")
    alerts = (*slo.alerts, *bbstream.parse(_RIVALS).alerts)
    spec = replace(slo, report=(), alerts=tuple(each for each in alerts if each.name in rules))
    scenario = Scenario(
        duration=duration,
        step=_MINUTE,
        phases=tuple(Phase(start, (1 - error,)) for start, error in errors.items()),
        traffic=(),
        key=("pay",),
        burstiness=burstiness,
    )
    return [
        simulate(spec, replace(scenario, traffic=(traffic / _MINUTE,)), runs, seed=1).alerts
        for traffic in _TRAFFIC
    ]


def _heading(title: str) -> None:
    print()
    row(title, *(f"{traffic:g}/min" for traffic in _TRAFFIC))
    row(*["---"] * (len(_TRAFFIC) + 1))


def _lines(
    results: Results, rules: Sequence[str], what: str, cell: Callable[[AlertTimes], str]
) -> None:
    for rule in rules:
        row(f"{rule}, {what}", *(cell(alerts[rule]) for alerts in results))


def _median_wait(times: Times, since: int) -> str:
    median = np.median(waits(times, since)) / _MINUTE
    return "never" if np.isinf(median) else f"{median:.0f}"


def _median_end(alert: AlertTimes, since: int) -> str:
    """Only the runs that paged have a page to end."""
    ends = [ends for ends, pages in zip(alert.ends, alert.pages, strict=True) if pages]
    return _median_wait(ends, since)


def _pages_if_any(alert: AlertTimes) -> str:
    counts = [sum(time > _WARM_UP for time in times) for times in alert.pages]
    return f"{sum(counts) / max(1, np.count_nonzero(counts)):.2f}"


def healthy(runs: int) -> None:
    rules = (*_RULES, "ticket", "silent")
    for title, burstiness in (("independent errors", 0), ("bursty errors", 0.1)):
        results = _simulate(rules, {0: _HEALTHY}, 30 * _DAY, runs // 5, burstiness)
        _heading(f"30 days, {title}")
        _lines(results, rules, "false alarms", lambda alert: f"{alert.counts.mean():.2f}")


def breaches(runs: int) -> None:
    def wait(alert: AlertTimes) -> str:
        return _median_wait(alert.pages, _WARM_UP)

    for error in (1, 0.1, 0.02):
        results = _simulate(_RULES, {0: _HEALTHY, _WARM_UP: error}, _WARM_UP + _DAY, runs)
        _heading(f"a day at {error:.0%} errors")
        _lines(results, _RULES, "median minutes to page", wait)
        _lines(results, _RULES[:2], "pages in a run that had any", _pages_if_any)


def recovery(runs: int) -> None:
    end = _WARM_UP + 2 * _HOUR
    for error in (1, 0.1):
        errors = {0: _HEALTHY, _WARM_UP: error, end: _HEALTHY}
        results = _simulate(["page"], errors, end + _DAY + 4 * _HOUR, runs)
        _heading(f"after two hours at {error:.0%} errors")
        _lines(results, ["page"], "median minutes to end", lambda alert: _median_end(alert, end))


def bursts(runs: int) -> None:
    for error in (0.1, 0.02):
        results = _simulate(_RULES[:2], {0: _HEALTHY, _WARM_UP: error}, _WARM_UP + _DAY, runs, 0.1)
        _heading(f"a day at {error:.0%} bursty errors")
        _lines(results, _RULES[:2], "pages in a run that had any", _pages_if_any)


def main() -> None:
    parts = {part.__name__: part for part in (healthy, breaches, recovery, bursts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--runs", type=int, default=50, help="`healthy` makes a fifth as many")
    options = parser.parse_args()
    gc.set_threshold(250_000)  # as the command does
    for name in options.parts or parts:
        parts[name](options.runs)


if __name__ == "__main__":
    main()
