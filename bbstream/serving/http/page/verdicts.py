"""The verdict of a gate or an experiment, and its reason, in words."""

import math
from collections.abc import Mapping
from typing import Any

from bbstream.engine import Key, ReportBatch
from bbstream.errors import UsageError
from bbstream.lang.printer import format_condition
from bbstream.runtime.alerting.wording import name_fields
from bbstream.serving.http.check import check, verdict
from bbstream.serving.http.page.rates import LEVEL, read
from bbstream.serving.registry import Running
from bbstream.serving.report_cache import CachedReport
from bbstream.spec.measures import Measure
from bbstream.spec.model import Requirement, Spec
from bbstream.text import counted, printable, sentence

_MOST_KEYS = 6
_ANY_AGE = "3650d"  # the `max_age` for experiments, so that one that has ended keeps its verdict


def gate(running: Running, key: Key | None = None) -> dict[str, Any] | None:
    """What the check route answers for the whole spec, or for a key and the arms beside it."""
    spec = running.pipeline.spec
    if not spec.requirements:
        return None
    group = key[: len(spec.group_fields)] if key else ()
    answer = _ask(running, _choosing(spec, group))
    judged = sorted(answer["keys"], key=lambda each: each["pass"])
    if answer["pass"]:
        why = "Every requirement is met, and survives the checks of its evidence."
    elif failed := sum(not each["pass"] for each in judged):
        why = f"It fails for {failed:,} of {counted(len(judged), 'key')}."
    else:
        why = sentence(answer["reason"].removeprefix("the condition is not met: "))
    return {
        "passes": answer["pass"],
        "why": why,
        "requirements": [_written(each, spec) for each in spec.requirements],
        "keys": [
            {"name": name_fields(each["key"]), "passes": each["pass"], "why": _why(each)}
            for each in judged[:_MOST_KEYS]
        ],
        "more": max(0, len(judged) - _MOST_KEYS),
    }


def experiment(running: Running, key: Key, report: CachedReport) -> dict[str, str] | None:
    """How an arm compares: a tone (its colour), a few words, and the figures behind them."""
    spec = report.spec
    if spec.compare is None:
        return None
    if spec.is_baseline(key):
        return _said("plain", "Baseline", "The other arms are compared with it.")
    batch, row = ReportBatch(spec, [report.group]), [each.key for each in report.group].index(key)
    if spec.compare.baseline is None:
        chance = read(batch, Measure("p_best"))[row, 0]
        if len(report.group) < 2 or math.isnan(chance):
            return _said("plain", "No verdict", "There is nothing to compare it with yet.")
        odds = "over 99.9%" if chance > 0.999 else f"{chance:.1%}"
        why = f"The chance that it is the best arm is {odds}. A verdict needs a `baseline`."
        return _said("plain", "No verdict", why)
    # Prefer the anytime interval, which alone stays valid however often the page is looked at.
    name, parts = ("difference", (1, 2)) if spec.halflife else ("anytime_difference", (0, 1))
    low, high = read(batch, Measure(name, LEVEL), parts)[row]
    if math.isnan(low + high):
        return _said("plain", "No verdict", "It or the baseline has no events to compare.")
    figures = f"Its rate minus the baseline's is between {_points(low)} and {_points(high)} points."
    if low <= 0 <= high:
        return _said("plain", "No clear difference", figures)
    tone, word, claim = ("good", "better", "low > 0") if low > 0 else ("bad", "worse", "high < 0")
    # Confirm with a gate, which fails if the arms' traffic split is broken or has changed, if too
    # many records were rejected, or if the prior decides the result.
    question = {"require": f"{name}.{claim}", "max_age": _ANY_AGE}
    answer = _ask(running, _choosing(spec, key) | question)
    if not answer["pass"]:
        failed = next((each for each in answer["keys"] if not each["pass"]), None)
        why = _why(failed) if failed else sentence(answer["reason"])
        return _said("warn", f"Looks {word}, but is in doubt", f"{figures} {why}")
    return _said(tone, f"{word.capitalize()} than the baseline", figures)


def _ask(running: Running, query: Mapping[str, str]) -> dict[str, Any]:
    try:
        return check(running, query)
    except UsageError as error:
        return verdict(f"it can't be judged here: {error}")


def _choosing(spec: Spec, values: Key) -> dict[str, str]:
    """The parameters that choose the keys that start with these values. A null can't be chosen."""
    pairs = zip(spec.key_names, values, strict=False)
    return {f"key.{name}": value for name, value in pairs if value is not None}


def _written(requirement: Requirement, spec: Spec) -> str:
    keys = f" for {format_condition(requirement.keys)}" if requirement.keys else ""
    return printable(format_condition(requirement.condition, spec.report) + keys)


def _why(judged: Mapping[str, Any]) -> str:
    if judged["pass"]:
        return str(judged["reason"])
    if judged["check"] == "condition":
        return f"The requirement is not met: {judged['reason']}"
    return f"It fails the {judged['check']} check: {judged['reason']}"


def _points(difference: float) -> str:
    digits = 2 if abs(difference) < 0.1 else 3
    return ("+" if difference > 0 else "\N{MINUS SIGN}") + f"{100 * abs(difference):.{digits}g}"


def _said(tone: str, words: str, why: str) -> dict[str, str]:
    return {"tone": tone, "words": words, "why": why}
