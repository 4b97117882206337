"""Puts random traffic through the engine. Each run is a key, so that many runs share one engine."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from bbstream.engine import Due, Engine, ReportBatch
from bbstream.errors import UsageError
from bbstream.runtime.gates import Gates, Verdict
from bbstream.runtime.options import Options
from bbstream.simulation.result import AlertTimes, Result
from bbstream.simulation.scenario import Scenario
from bbstream.simulation.traffic import Traffic
from bbstream.spec.conditions import Field
from bbstream.spec.durations import format_duration
from bbstream.spec.model import Spec

logger = logging.getLogger(__name__)

_RUN = Field("$run", is_metadata=True)  # the key field that holds each simulated run's number
_KEYS_PER_ENGINE = 2_000  # a larger engine is no quicker, and takes more memory
_BATCHES_PER_DRAW = 10_000
_PARTS_PER_ENGINE = 100_000  # the most clusters or strata that one engine's keys have in all
_USERS_PER_ENGINE = 4_000_000


def simulate(
    spec: Spec,
    scenario: Scenario,
    runs: int,
    *,
    seed: int = 0,
    require: str | None = None,
    trust_prior: bool = False,
    on_progress: Callable[[float], object] = lambda _: None,
) -> Result:
    """Runs a bound spec on drawn traffic. `on_progress` is told the share that is done."""
    has_gate = bool(spec.requirements) or require is not None
    if not (spec.alerts or has_gate):
        raise UsageError("There is nothing to simulate. Give the spec an `alert` or a `require`.")
    counting = _counting_trials(spec, scenario)
    options = Options(require=require, trust_prior=trust_prior)
    Gates(counting, options, logger.warning)  # built only to warn, once, about a bad --require
    for caveat in _caveats(spec, scenario):
        logger.warning("%s", caveat)
    alerts = {
        alert.name: AlertTimes([[] for _ in range(runs)], [[] for _ in range(runs)])
        for alert in spec.alerts
    }
    random, passed = np.random.default_rng(seed), 0
    size = max(1, _keys_per_engine(counting, scenario) // len(scenario.traffic))
    drawn, length = replace(counting, within=spec.within), scenario.past + scenario.duration
    for cohort in (range(first, min(first + size, runs)) for first in range(0, runs, size)):
        gates, traffic = Gates(counting, options), Traffic(drawn, scenario, cohort, random)
        for time, batch in _reports(gates, scenario, traffic):
            _record(batch, time, scenario.past, alerts)
            on_progress((cohort.start + len(cohort) * time / length) / runs)
        passed += sum(
            _has_baseline(spec, scenario, traffic.trials[run - cohort.start].tolist())
            for run in (_passing(gates.final_verdict()) if gates.requirements else ())
        )
    return Result(runs, alerts, passed if has_gate else None, scenario.phases[-1].start)


def _counting_trials(spec: Spec, scenario: Scenario) -> Spec:
    """The spec adapted to simulated counts: the run is a key field, and no event is parsed."""
    return replace(
        spec,
        parses=(),
        each=None,
        per=None,
        trial=None,
        within=None,
        weight=None,
        counts=None,
        emit=None,
        outcomes=(),
        cluster=spec.cluster if scenario.users else None,
        stratify=spec.stratify if spec.stratify and spec.stratify.every else None,
        by=(_RUN, *spec.group_fields),
        window=spec.window and replace(spec.window, grace=0, offset=0),
    )


def _keys_per_engine(spec: Spec, scenario: Scenario) -> int:
    """How many keys share an engine: fewer if each has many users or strata, to bound memory."""
    every = spec.stratify and spec.stratify.every
    parts = scenario.users if spec.cluster else scenario.duration // every if every else 0
    return min(
        _KEYS_PER_ENGINE,
        _PARTS_PER_ENGINE // max(1, parts),
        _USERS_PER_ENGINE // max(1, scenario.users),
    )


def _reports(
    gates: Gates, scenario: Scenario, traffic: Traffic
) -> Iterator[tuple[int, ReportBatch]]:
    """Yields each batch of reports with its time, and shows the gate those that it may judge."""
    spec, step, length = gates.spec, scenario.step, scenario.past + scenario.duration
    engine = Engine(spec.without_measures())
    engine.mute_alerts(scenario.past + 1 if scenario.past else None)
    # With a window, many steps can be fed at once, since the engine reports on each window. Without
    # one, it reports only the totals so far, so feed a step at a time.
    stride = step * max(1, _BATCHES_PER_DRAW // traffic.trials.size) if spec.window else step
    for start in range(0, length, stride):
        end = min(start + stride, length)
        engine.feed(events := traffic.draw(start, end), end)
        if gates.requirements and scenario.ramp and _has_times(spec):
            # The gate checks events for a changing split between arms, which takes a --ramp.
            gates.see(events)
        engine.release(Due(end if end < length else _last_end(spec, end), changed=True))
        for batch in engine.drain():
            if spec.window:
                gates.observe(batch)
                gates.after_commit()
            yield end, batch
        engine.mark_saved()  # or the engine's list of unsaved changes would grow for ever
    if gates.requirements and not spec.window:
        for batch in engine.recall():
            gates.observe(batch)


def _has_times(spec: Spec) -> bool:
    """Whether the spec's real events would have times, of their own or from their source."""
    return bool(spec.time or spec.is_timed or (spec.source and not spec.source.traits.is_path))


def _passing(verdict: Verdict) -> Iterator[int]:
    """The runs that pass, each judged as if it were alone."""
    for run, keys in groupby(verdict.keys, lambda each: each.key[0]):
        if replace(verdict, keys=list(keys), unmatched=()).objection is None:
            yield int(run or 0)


def _last_end(spec: Spec, time: int) -> int:
    """The end of the first window that holds the run's last moment, or `time` with no window."""
    window = spec.window
    return int(window.end(window.first_holding(time - 1))) if window else time


def _record(batch: ReportBatch, time: int, past: int, alerts: dict[str, AlertTimes]) -> None:
    for change in batch.changes:
        alert, run = alerts[change.alert], int(change.key[0] or 0)
        when = (min(change.time, time) if batch.spec.window else time) - past
        if change.state == "firing" and change.previous in ("ok", "pending"):
            alert.pages[run].append(when)
        elif change.state == "ok" and change.previous == "firing":
            alert.ends[run].append(when)


def _has_baseline(spec: Spec, scenario: Scenario, trials: list[int]) -> bool:
    """Whether a run's baseline arm had a trial. If not, the run fails whatever its gate says."""
    baseline = spec.compare.baseline if spec.compare else None
    return baseline is None or any(
        count for key, count in zip(scenario.keys, trials, strict=True) if key[-1] == baseline
    )


def _caveats(spec: Spec, scenario: Scenario) -> Iterator[str]:
    for name, length in (("half-life", spec.halflife), ("`forget after`", spec.forget)):
        if length and not spec.window and length < min(scenario.step, scenario.duration):
            yield (
                f"Each step's trials come at once, and a step of {format_duration(scenario.step)} "
                f"is longer than the {name}. Give a shorter --every."
            )
    if spec.requirements and len(scenario.outcomes) < len(spec.outcomes):
        yield "--key draws one outcome alone, so a `require` that asks about another one fails."
    if spec.cluster and not scenario.users:
        yield "No user comes twice, so `cluster` plays no part. Add --users and --likeness."
    if scenario.ramp and spec.stratify and spec.stratify.fields:
        yield (
            "The fields of `stratify by` have one value here, so it can't make up for the ramp. "
            "If they stand for time, simulate `stratify every` in its place."
        )
    if scenario.ramp and spec.compare and spec.requirements and not _has_times(spec):
        yield "The spec has no `time`, so the gate's Ramp check can't see the ramp."
    if len({share for _, share in spec.split}) > 1 and len(set(scenario.traffic)) == 1:
        yield "Every arm gets the same traffic, unlike in `split`. Give each its own --traffic."
