"""One test, step by step."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bbstream.errors import BbstreamError
from bbstream.examples import checks, replay
from bbstream.examples.bench import Bench
from bbstream.spec.examples import EventFile, Example, Expect, Given, Replay
from bbstream.spec.model import EveryEvents, Spec
from bbstream.spec.variables import bind, expand

_DETAILS_SHOWN = 5


@dataclass(frozen=True)
class Failure:
    line: int
    message: str
    details: tuple[str, ...] = ()

    def render(self, origin: object) -> str:
        return "\n  ".join([f"{origin}:{self.line}: {self.message}", *self.details])


def run_example(spec: Spec, example: Example, *, update: bool = False) -> list[Failure]:
    """With `update`, stored reports that differ are rewritten and are no failure."""
    bench = Bench(_cheapest(bind(spec, os.environ), example))
    failures: list[Failure] = []
    for step in example.steps:
        try:
            if isinstance(step, Given):
                bench.give(step)
            elif isinstance(step, Expect):
                failures += _expect(step, bench)
            else:
                failures += _replay(step, _stored_path(step, spec, example), bench, update)
        except (BbstreamError, OSError) as error:
            return [*failures, Failure(step.line, str(error))]
    return failures


def _cheapest(spec: Spec, example: Example) -> Spec:
    """Drop `emit every N events` where only the last report is looked at and none shapes it."""
    has_streaks = any(alert.reports > 1 for alert in spec.alerts)
    has_replay = any(isinstance(step, Replay) for step in example.steps)
    if isinstance(spec.emit, EveryEvents) and not (has_streaks or has_replay):
        return replace(spec, emit=None)
    return spec


def _expect(step: Expect, bench: Bench) -> Iterator[Failure]:
    everything = bench.reports()
    reports = checks.latest(everything, step.scope)
    notes = tuple(f"note:     {reason}" for reason in bench.skipped.values())
    if not reports:
        others = (f"there is one{checks.whose(report)}" for report in everything)
        yield Failure(step.line, "there is no such report", _first_few(others) + notes)
    for check in step.checks:
        if complaints := _first_few(checks.complaints(check, reports)):
            details = (f"expected: {check.text}", *complaints, *notes)
            yield Failure(check.line, "this expectation fails", details)


def _replay(step: Replay, path: Path, bench: Bench, update: bool) -> Iterator[Failure]:
    reports = bench.reports()
    try:
        differences = _first_few(replay.differences(path, reports, step.tolerance))
    except BbstreamError as error:
        differences = (str(error),)
    if differences and update:
        replay.store(path, reports)
    elif differences:
        hint = "if these reports are right, run `bbstream test --update`"
        yield Failure(step.line, f"the reports differ from {step.path}", (*differences, hint))


def _stored_path(step: Replay, spec: Spec, example: Example) -> Path:
    inputs = (item for each in example.steps if isinstance(each, Given) for item in each.inputs)
    if any(isinstance(item, EventFile) and Path(item.path) == Path(step.path) for item in inputs):
        raise BbstreamError(f"{step.path} holds this test's events; name another file for reports")
    return spec.folder / expand(step.path, os.environ)


def _first_few(lines: Iterable[str]) -> tuple[str, ...]:
    every = list(lines)
    more = [f"and {len(every) - _DETAILS_SHOWN:,} more"] if len(every) > _DETAILS_SHOWN else []
    return (*every[:_DETAILS_SHOWN], *more)
