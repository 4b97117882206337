"""The page of specs/slo.bbs beside the usual rules, on the same seeded traffic.

    python -m benchmarks.calibration [healthy] [breaches] [recovery] [--runs N]

Each run is a key of one engine. Traffic is Poisson, and a healthy service spends half its budget.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import bbstream
from bbstream.engine import Engine
from bbstream.events.reader import EventReader
from bbstream.spec.model import Spec
from benchmarks.timing import row

_TRAFFIC = (0.1, 0.5, 2, 10, 100)  # requests a minute
_HEALTHY = 0.0005
_DAY = 1440  # minutes
_START = 1_767_225_600
_WARM_UP = 360
_FAST = "mle over 1h < 98.56% and mle over 5m < 98.56%"
_SLOW = "mle over 6h < 99.4% and mle over 30m < 99.4%"
_RIVALS = f"""
    counts ok of total; by service; time ts; window 1m; prior uniform; report mean
    alert plain when {_FAST} or {_SLOW}
    alert guarded when {_FAST} and n over 1h >= 1000 or {_SLOW} and n over 6h >= 1000
"""
_RULES = ("page", "plain", "guarded")

# By alert and traffic, then by run: the minutes at which a page opened, or ended.
Minutes = dict[tuple[str, float], dict[int, list[int]]]


def _spec(*own: str) -> Spec:
    slo, rivals = (
        bbstream.load(Path(__file__).parents[1] / "specs/slo.bbs"),
        bbstream.parse(_RIVALS),
    )
    alerts = (*(alert for alert in slo.alerts if alert.name in own), *rivals.alerts)
    return replace(
        slo, success=None, counts=rivals.counts, time=rivals.time, report=(), alerts=alerts
    )


def simulate(
    spec: Spec, errors: Sequence[float], runs: int, burstiness: float = 0
) -> tuple[Minutes, Minutes]:
    """`errors` has each minute's error rate. A return from `no_data` is no new page."""
    random, engine, reader = np.random.default_rng(1), Engine(spec, is_live=True), EventReader(spec)
    traffic = np.repeat(_TRAFFIC, runs)
    opened: Minutes = defaultdict(lambda: defaultdict(list))
    ended: Minutes = defaultdict(lambda: defaultdict(list))
    for first in range(0, len(errors), 60):
        rates = np.array(errors[first : first + 60])[:, None] * np.ones(len(traffic))
        if burstiness:
            strength = 1 / burstiness - 1
            rates = random.beta(rates * strength, (1 - rates) * strength)
        totals = random.poisson(traffic, rates.shape)
        minutes, keys = np.nonzero(totals)
        oks = (totals - random.binomial(totals, rates))[minutes, keys]
        columns = {"ts": _START + 60 * (first + minutes), "service": keys, "ok": oks}
        table = pl.DataFrame(columns | {"total": totals[minutes, keys]})
        engine.feed(reader.read_objects(table), now=2**60)
        if first + 60 >= len(errors):
            engine.finish()
        for change in (change for batch in engine.drain() for change in batch.transitions):
            key, minute = int(change.key[0]), change.window + 1 - _START // 60
            if "ok" in (change.previous, change.state):
                (ended if change.state == "ok" else opened)[change.alert, traffic[key]][key].append(
                    minute
                )
    return opened, ended


def _table(title: str, lines: dict[str, Callable[[float], str]]) -> None:
    print()
    row(title, *(f"{traffic:g}/min" for traffic in _TRAFFIC))
    row(*["---"] * (len(_TRAFFIC) + 1))
    for name, cell in lines.items():
        row(name, *map(cell, _TRAFFIC))


def _median_wait(found: dict[int, list[int]], since: int, runs: int) -> str:
    waits = [min((m - since for m in own if m > since), default=np.inf) for own in found.values()]
    median = np.median([*waits, *[np.inf] * (runs - len(waits))])
    return "never" if np.isinf(median) else f"{median:.0f}"


def healthy(runs: int) -> None:
    runs //= 5
    for title, burstiness in (("bursty errors", 0.1), ("independent errors", 0)):
        opened, _ = simulate(
            _spec("page", "ticket", "silent"), [_HEALTHY] * 30 * _DAY, runs, burstiness
        )

        def each(rule: str, opened: Minutes = opened) -> Callable[[float], str]:
            return lambda at: f"{sum(map(len, opened[rule, at].values())) / runs:.2f}"

        rules = (*_RULES, "ticket", "silent")
        _table(f"false alarms in 30 days, {title}", {rule: each(rule) for rule in rules})


def breaches(runs: int) -> None:
    for error in (1, 0.1, 0.02):
        opened, _ = simulate(_spec("page"), [_HEALTHY] * _WARM_UP + [error] * _DAY, runs)

        def wait(rule: str, opened: Minutes = opened) -> Callable[[float], str]:
            return lambda at: _median_wait(opened[rule, at], _WARM_UP, runs)

        def pages(rule: str, opened: Minutes = opened) -> Callable[[float], str]:
            def cell(at: float) -> str:
                counts = [sum(m > _WARM_UP for m in own) for own in opened[rule, at].values()]
                return f"{sum(counts) / max(1, np.count_nonzero(counts)):.2f}"

            return cell

        lines = {f"{rule}, median minutes to page": wait(rule) for rule in _RULES}
        lines |= {f"{rule}, pages in a run that had any": pages(rule) for rule in _RULES[:2]}
        _table(f"a day at {error:.0%} errors", lines)


def recovery(runs: int) -> None:
    errors = [_HEALTHY] * _WARM_UP + [1] * 60 + [_HEALTHY] * (_DAY + 240)
    _, ended = simulate(_spec("page"), errors, runs)
    line = {
        "page, median minutes to end": lambda at: _median_wait(
            ended["page", at], _WARM_UP + 60, runs
        )
    }
    _table("after an hour's outage", line)


def main() -> None:
    parts = {part.__name__: part for part in (healthy, breaches, recovery)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--runs", type=int, default=100, help="`healthy` makes a fifth as many")
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options.runs)


if __name__ == "__main__":
    main()
