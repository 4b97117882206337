"""Runs the steps of one test, and collects its failures."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bbstream.errors import BbstreamError
from bbstream.spec.model import EveryEvents, Spec
from bbstream.spec.spec_tests import GATE, Check, EventFile, Expect, Given, Replay, SpecTest
from bbstream.spec.variables import bind, expand
from bbstream.spec_tests import checks, stored_reports
from bbstream.spec_tests.harness import Harness

_DETAILS_SHOWN = 5


@dataclass(frozen=True)
class Failure:
    line: int
    message: str
    details: tuple[str, ...] = ()

    def render(self, origin: object) -> str:
        return "\n  ".join([f"{origin}:{self.line}: {self.message}", *self.details])


def run_test(spec: Spec, test: SpecTest, *, update: bool = False) -> list[Failure]:
    """Returns the test's failures. With `update`, stored reports that differ are rewritten."""
    harness = Harness(_without_needless_reports(bind(spec), test))
    failures: list[Failure] = []
    for step in test.steps:
        try:
            if isinstance(step, Given):
                harness.give(step)
            elif isinstance(step, Expect):
                failures += _expect(step, harness)
            else:
                failures += _replay(step, _stored_path(step, spec, test), harness, update)
        except (BbstreamError, OSError) as error:
            return [*failures, Failure(step.line, str(error))]
    return failures


def _without_needless_reports(spec: Spec, test: SpecTest) -> Spec:
    """Drops the slow `emit every N events`, unless `for`, `until` or `expect reports` needs it."""
    has_streaks = any(alert.reports > 1 or alert.until for alert in spec.alerts)
    has_replay = any(isinstance(step, Replay) for step in test.steps)
    if isinstance(spec.emit, EveryEvents) and not (has_streaks or has_replay):
        return replace(spec, emit=None)
    return spec


def _expect(step: Expect, harness: Harness) -> Iterator[Failure]:
    everything = harness.reports()
    reports = checks.latest(everything, step.scope)
    notes = tuple(f"note:     {reason}" for reason in harness.skipped.values())
    if not reports and any(check.path != GATE for check in step.checks):
        others = (f"there is one{checks.key_and_window(report)}" for report in everything)
        yield Failure(step.line, "there is no such report", _first_few(others) + notes)
    for check in step.checks:
        is_gate = check.path == GATE
        found = _wrong_verdict(check, harness) if is_gate else checks.mismatches(check, reports)
        if mismatches := _first_few(found):
            details = (f"expected: {check.text}", *mismatches, *notes)
            yield Failure(check.line, "this expectation fails", details)


def _wrong_verdict(check: Check, harness: Harness) -> Iterator[str]:
    verdict = harness.verdict()
    objection = verdict.objection
    if (("fail" if objection else "pass") == check.expected) != (check.operator == "=="):
        yield f'actual:   "fail", as {objection}' if objection else 'actual:   "pass"'
        yield from sorted(verdict.lines, key=lambda line: line.startswith("pass"))


def _replay(step: Replay, path: Path, harness: Harness, update: bool) -> Iterator[Failure]:
    reports = harness.reports()
    try:
        differences = _first_few(stored_reports.differences(path, reports, step.tolerance))
    except BbstreamError as error:
        differences = (str(error),)
    if differences and update:
        stored_reports.store(path, reports)
    elif differences:
        hint = "if these reports are right, run `bbstream test --update`"
        yield Failure(step.line, f"the reports differ from {step.path}", (*differences, hint))


def _stored_path(step: Replay, spec: Spec, test: SpecTest) -> Path:
    inputs = (item for each in test.steps if isinstance(each, Given) for item in each.inputs)
    if any(isinstance(item, EventFile) and Path(item.path) == Path(step.path) for item in inputs):
        raise BbstreamError(f"{step.path} holds this test's events; name another file for reports")
    return spec.folder / expand(step.path)


def _first_few(lines: Iterable[str]) -> tuple[str, ...]:
    every = list(lines)
    more = [f"and {len(every) - _DETAILS_SHOWN:,} more"] if len(every) > _DETAILS_SHOWN else []
    return (*every[:_DETAILS_SHOWN], *more)
