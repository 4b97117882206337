"""The check route: a gate on a running pipeline's last committed reports.

The verdict is that of `--require`. This module first makes sure that the request is affordable,
and that the reports show how things are now.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bbstream.engine import Key
from bbstream.errors import UsageError
from bbstream.lang import parse_duration, parse_requirement, parse_share
from bbstream.runtime.gates import Gates, Question, Verdict
from bbstream.runtime.gates.rejects import for_keys
from bbstream.serving.http.queries import MOST_REPORTS, key_filter, last_reports
from bbstream.serving.registry import Running
from bbstream.spec.conditions import longest_change, predicates, quantities
from bbstream.spec.durations import format_duration
from bbstream.spec.measures import Needs
from bbstream.spec.model import Requirement, Spec

_PARAMETERS = ("require", "max_age", "trust_prior", "max_rejected")
_LONGEST_CONDITION = 2000  # characters
_MOST_TESTS = 20
_MOST_COST = 50_000  # a request's CPU budget, where a closed-form measure of one key costs 1
_COSTS = {Needs.ARMS: 50, Needs.BASELINE: 200, Needs.STEPS: 200}
# The costs of the measures that need a numerical search, such as root finding.
_SEARCHED = dict.fromkeys(("median", "quantile", "interval", "anytime", "map"), 10)
_SEARCHED["forecast"] = 200  # a forecast compares two Betas, so it costs as much as a baseline


def verdict(reason: str | None) -> dict[str, Any]:
    """The answer to a request on which no key was judged."""
    return {"pass": reason is None, "reason": reason, "keys": [], "reports": []}


def check(running: Running, query: Mapping[str, str]) -> dict[str, Any]:
    """Judge the gate that `query` asks for. Raises `UsageError` if the request is invalid."""
    gates = running.pipeline.gates
    spec, max_age = gates.spec, parse_duration(query.get("max_age", "5m"))
    question = _question(spec, query, running.cache.clock.now() - max_age)
    keys = sorted(running.cache.keys(question.only), key=str)
    _check_cost(question.requirements, spec, len(keys))
    reports = {"reports": list(last_reports(running.cache, keys).values())}
    if doubt := _doubt(running, question, keys, max_age):
        return verdict(doubt) | reports
    return _answer(gates.judge(question)) | reports


def _question(spec: Spec, query: Mapping[str, str], oldest: int) -> Question:
    only, text = key_filter(spec, query, _PARAMETERS), query.get("require", "")
    if len(text) > _LONGEST_CONDITION:
        raise UsageError(f"`require` is at most {_LONGEST_CONDITION:,} characters.")
    if (trusts_prior := query.get("trust_prior", "false").lower()) not in ("true", "false"):
        raise UsageError("`trust_prior` is true or false.")
    max_rejected = parse_share(query["max_rejected"]) if "max_rejected" in query else None
    # A condition in the request takes the place of the spec's own.
    requirements = spec.requirements
    if "require" in query or not requirements:
        condition = parse_requirement(text, spec, "`require`")
        if len(list(predicates(condition))) > _MOST_TESTS:
            raise UsageError(f"`require` has at most {_MOST_TESTS} comparisons.")
        requirements = (Requirement(condition),)
    return Question(requirements, only, trusts_prior == "true", max_rejected, oldest, is_live=True)


def _answer(found: Verdict) -> dict[str, Any]:
    found = replace(found, keys=[k._replace(reason=_for_route(k.reason)) for k in found.keys])
    if reason := found.objection:
        detail = next((f". For the first: {each.reason}" for each in found.keys if each.check), "")
        reason = f"the condition is not met: {reason}{detail}"
    keys = [
        {"key": found.spec.named(key), "pass": not failed, "check": failed, "reason": why}
        for key, failed, why, _ in found.keys
    ]
    return verdict(reason) | {"keys": keys}


def _for_route(reason: str) -> str:
    """Reword a reason's command-line options as this route's parameters."""
    for option, parameter in (
        ("--trust-prior", "trust_prior=true"),
        ("--max-rejected", "max_rejected"),
    ):
        reason = reason.replace(option, parameter)
    return reason


def _check_cost(requirements: Sequence[Requirement], spec: Spec, keys: int) -> None:
    read = {each for requirement in requirements for each in quantities(requirement.condition)}
    for each in read:
        is_usual = each.definition.needs is Needs.PAST
        if each.span and each.span not in (spec.usual_spans if is_usual else spec.spans):
            name, over = "usual" if is_usual else "n", format_duration(each.span)
            raise UsageError(
                f"The spec has no span of {over}. Add `report {name} over {over}` to it."
            )
    if (longest := longest_change(read)) > longest_change(spec.quantities()):
        over = format_duration(longest)
        raise UsageError(f"The reports keep no steps for that. Add `report change over {over}`.")
    cost = sum(_COSTS.get(each.definition.needs, _SEARCHED.get(each.name, 1)) for each in read)
    if keys > MOST_REPORTS or keys * cost * len(spec.prior.weights) > _MOST_COST:
        raise UsageError(
            f"{keys:,} keys are too many for this check. Choose some with key.FIELD=VALUE."
        )


def _doubt(running: Running, question: Question, keys: Sequence[Key], max_age: int) -> str | None:
    """Why the reports may not show how things are now."""
    pipeline, gates = running.pipeline, running.pipeline.gates
    spec, oldest = gates.spec, running.cache.clock.now() - max_age
    if not pipeline.status.is_working:
        return "the input can't be reached"
    if not (keys or any(map(question.chooses, gates.traffic.keys_with_rejects()))):
        return "no key matches" if question.only else "there is no report yet"
    # An arm is judged against the others in its group, so their events must be recent too.
    known = [own for key in keys if (own := gates.reports.get(key))]
    involved = {*keys, *(arm.key for own in known for arm in own.last.group)}
    if stale := sorted((key for key in involved if not _is_recent(gates, key, oldest)), key=str):
        subject = for_keys(spec, stale)
        return f"no event of the last {format_duration(max_age)} is in the reports{subject}"
    closing = [each.text for each in pipeline.reader.input_warnings() if each.closes_gate]
    if warnings := [*pipeline.status.input_warnings, *closing]:
        return f"the counts are in doubt: {warnings[0]}"
    needs_two = spec.window and spec.window.step == spec.window.size
    judged = (own for own in known if not spec.is_baseline(own.last.counts.key))
    if needs_two and any(own.is_restored and not own.earlier for own in judged):
        return "the pipeline has just started, and needs one more window"
    return None


def _is_recent(gates: Gates, key: Key, oldest: int) -> bool:
    """Whether the key's judged report has an event from the time `oldest` or later."""
    own = gates.reports.get(key)
    if own is None or own.newest is None:
        return False
    if (window := gates.spec.window) is None:
        return own.arrival is not None and own.arrival >= oldest
    end, arrival = window.end(own.newest.window), gates.traffic.arrival(key)
    if arrival is None:  # no event since the restart, so estimate the time from the report
        arrival = end - (window.size if own.newest.counts.is_tail else window.step)
    return bool(arrival >= oldest and end + window.step + window.grace >= oldest)
