"""Notices when OpenTelemetry spans were sampled in a way that biases their rate.

A sampler keeps a span if its trace's randomness, from 0 to 1, is at least a threshold, which it
writes into `traceState` as `ot=th:HEX`. Spans with one threshold are a fair sample. Spans with
several are not: keeping every error and 1% of the rest turns a rate of 0.99 into 0.5.

Keeping only the spans that meet the highest threshold makes the sample fair again, and its
intervals exact. Weights would mend the rate, but claim more events than were seen.
"""

import math
import re
from functools import lru_cache
from typing import Any

from bbstream.events.warnings import Warnings
from bbstream.spec.conditions import And, Comparison, Condition, Field
from bbstream.spec.model import Spec

RANDOMNESS = "traceRandomness"
_DIGITS = 14  # OpenTelemetry writes sampling thresholds and randomness with this many hex digits
_OT_ENTRY = re.compile(r"(?:^|,)\s*ot=([^,\s]*)")
_MEMBER = re.compile(r"(?:^|;)(th|rv):([0-9a-f]{1,14})(?=;|$)")
_TRACE_ID = re.compile(r"[0-9a-fA-F]{32}")
_MOST_KEYS = 100_000


class SamplingWatch:
    """Warns if spans with the same key were sampled at different thresholds."""

    def __init__(self, spec: Spec, warnings: Warnings) -> None:
        self._warnings = warnings
        self._key_names = [field.name for field in spec.event_key_fields]
        self._least_kept = _least_randomness(spec.where)
        self._first_thresholds: dict[str, float] = {}
        self._advised = 0.0

    def see(self, span: dict[str, Any], trace_state: str | None) -> None:
        threshold = (
            max(_threshold(trace_state), self._least_kept) if trace_state else self._least_kept
        )
        key = repr([*map(span.get, self._key_names)])
        if self._first_thresholds.get(key) == threshold:
            return
        if len(self._first_thresholds) > _MOST_KEYS:
            self._first_thresholds.clear()
        first = self._first_thresholds.setdefault(key, threshold)
        if first != threshold and (highest := max(first, threshold)) > self._advised:
            self._advised = _rounded_up(highest)
            self._warnings.add(
                "the spans were sampled at different rates (`ot=th` in traceState), which biases "
                f"their rate: add `where {RANDOMNESS} >= {self._advised}` for a fair sample",
                closes_gate=True,
            )


def randomness(trace_id: str | None, trace_state: str | None) -> float | None:
    """A trace's random number from 0 to 1: `rv` in its traceState, or else the end of its ID."""
    if explicit := _members(trace_state or "").get("rv"):
        return _fraction(explicit)
    return _fraction(trace_id[-_DIGITS:]) if trace_id and _TRACE_ID.fullmatch(trace_id) else None


@lru_cache(maxsize=256)
def _threshold(trace_state: str) -> float:
    return _fraction(_members(trace_state).get("th", "0"))


def _members(trace_state: str) -> dict[str, str]:
    entry = _OT_ENTRY.search(trace_state)
    return dict(_MEMBER.findall(entry[1])) if entry else {}


def _fraction(digits: str) -> float:
    return math.ldexp(int(digits, 16), -4 * len(digits))


def _rounded_up(threshold: float) -> float:
    """Rounds up until 1 - threshold has 2 significant digits, so small drifts don't warn again."""
    decimals = 1 - math.floor(math.log10(max(1 - threshold, 1e-14)))
    return float(math.ceil(threshold * 10**decimals) / 10**decimals)


def _least_randomness(where: Condition | None) -> float:
    """The X of `where traceRandomness >= X` in the spec, or 0 if it has no such test."""
    match where:
        case And(operands):
            return max(map(_least_randomness, operands))
        case Comparison(Field(name), ">" | ">=", float(least)) if name.endswith(RANDOMNESS):
            return least
    return 0
