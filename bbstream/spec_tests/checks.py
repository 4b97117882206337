"""Checks an `expect` against the latest report of each key that it is about."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from bbstream.clock import microseconds
from bbstream.engine import Report
from bbstream.lang.printer import format_value
from bbstream.spec.conditions import OPERATORS
from bbstream.spec.spec_tests import Check, Expected, Near, Scope
from bbstream.spec.variables import field_text
from bbstream.spec_tests.harness import bound_key

# This relative error is allowed, so that rounding in a float can't fail `ess = 42`.
_FLOAT_NOISE = 1e-13


def latest(reports: Sequence[Report], scope: Scope) -> list[Report]:
    wanted = bound_key(scope).items()
    by_key = {
        json.dumps(report["key"]): report
        for report in reports
        if wanted <= report["key"].items() and (scope.time is None or _end(report) <= scope.time)
    }
    return list(by_key.values())


def mismatches(check: Check, reports: Sequence[Report]) -> Iterator[str]:
    for report in reports:
        try:
            actual = _find(report, check.path)
        except IndexError:
            yield f"actual:   the list is shorter than that{key_and_window(report)}"
            continue
        if not _holds(check, actual):
            yield f"actual:   {format_value(actual)}{key_and_window(report)}"


def key_and_window(report: Report) -> str:
    """Words that identify a report in a message: ` for service "pay" in the window ending …`."""
    key = ", ".join(f"{name} {format_value(text)}" for name, text in report["key"].items())
    window = f" in the window ending {report['window']['end']}" if "window" in report else ""
    return (f" for {key}" if key else "") + window


def _end(report: Report) -> int:
    return microseconds(datetime.fromisoformat(report["window"]["end"]))


def _find(value: Any, path: Sequence[str | int]) -> Any:
    for step in path:
        value = None if value is None else value[step]
    return value


def _holds(check: Check, actual: Any) -> bool:
    if check.operator in ("==", "!="):
        return _matches(check.expected, actual) == (check.operator == "==")
    assert isinstance(check.expected, Near)
    return type(actual) in (int, float) and OPERATORS[check.operator](actual, check.expected.value)


def _matches(expected: Expected, actual: Any) -> bool:
    match expected, actual:
        case Near(value, tolerance), int() | float():
            noise = _FLOAT_NOISE * abs(actual) if isinstance(actual, float) else 0
            return bool(abs(actual - value) <= tolerance + noise)
        case str(text), str():
            return bool(field_text(text) == actual)
        case list(items), list():
            return len(items) == len(actual) and all(map(_matches, items, actual))
        case dict(members), dict():
            return members.keys() == actual.keys() and all(
                _matches(member, actual[name]) for name, member in members.items()
            )
    return expected is None and actual is None
