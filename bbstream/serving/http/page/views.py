"""What the pages show of one pipeline and of one key, as JSON."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any

from bbstream.engine import Key, history_needed
from bbstream.errors import UsageError
from bbstream.events.values import composed
from bbstream.lang.printer import format_when
from bbstream.runtime.alerting.wording import failed_of
from bbstream.runtime.blaming import explained_alerts
from bbstream.serving.http.page.chart import chart
from bbstream.serving.http.page.health import doubts
from bbstream.serving.http.page.rows import Row, rows_of
from bbstream.serving.http.page.verdicts import experiment, gate
from bbstream.serving.http.queries import last_reports, numbers_in
from bbstream.serving.registry import Running
from bbstream.serving.report_cache import CachedReport
from bbstream.spec.columns import report_columns
from bbstream.spec.durations import format_duration
from bbstream.spec.model import Alert, Spec
from bbstream.spec.variables import fill_key
from bbstream.text import percent, printable

MOST_ROWS = 100
_MOST_EXPLAINED = 12  # in a list of keys, only this many show their blame or verdict
_MOST_SORTED = 20_000  # past this many keys, skip the costly sort and list them as they came
_MOST_WORDS = 10
_URGENCY = ("firing", "no_data", "pending", "ok")
_MOST_INCIDENTS = 20
_MOST_NUMBERS = 12  # the most shown for one measure, since `predictive` may have 1,000
# Link an annotation only if the spec spells out its host, so that a key can never choose the host.
_WEB_ADDRESS = re.compile(r"https?://[\w.:-]+([/?#]\S*)?")
_LONGEST_TEXT = 1000  # the most characters shown of a slice, or of the sentence that blames it


def pipeline_view(running: Running, query: Mapping[str, str]) -> dict[str, Any]:
    """List the keys that match `find`, those with a raised alert first.

    Skip `skip` keys and list `rows` keys. If more than that have an alert, list up to `raised`.
    """
    try:
        skip, rows, most_raised = (int(query.get(n, 0)) for n in ("skip", "rows", "raised"))
    except ValueError:
        raise UsageError("`skip`, `rows` and `raised` are whole numbers.") from None
    raised, total = running.cache.raised(), len(running.cache)
    words = _search_words(running.pipeline.spec, query.get("find", ""))
    urgent = _matching(list(raised), words)
    end = skip + min(MOST_ROWS, max(rows, min(most_raised, len(urgent))))
    urgency = cache(_urgency)
    keys = sorted(_in_order(urgent), key=lambda key: urgency(raised[key]))
    if words or len(keys) < end:
        found = _matching(running.cache.keys({}), words)
        total = len(found)
        keys += [key for key in _in_order(found)[: end + len(raised)] if key not in raised]
    return about(running) | {
        "alerts": Counter(chain.from_iterable(raised.values())),
        "gate": gate(running),
        "rows": explained(running, keys[max(0, skip) : end]),
        "total": total,
        "raised": len(urgent),
    }


def about(running: Running) -> dict[str, Any]:
    """The fields on the pipeline's health that `pipeline_view` and `key_view` both include."""
    return {
        "doubts": list(doubts(running)),
        "newest": running.cache.intake.newest,
        "rejected": running.cache.intake.rejects[0],
        "has_alerts": bool(running.pipeline.spec.alerts),
    }


def explained(running: Running, keys: Sequence[Key]) -> list[Row]:
    """The keys' rows. The first few also get their blame and, if they are arms, their verdict."""
    rows, falls = rows_of(running, keys), explained_alerts(running.pipeline.spec)
    for key, report in running.cache.reports(list(rows)[:_MOST_EXPLAINED]).items():
        said = experiment(running, key, report)
        # The spec's gate gives the main verdict, so show an arm's only if it clearly differs.
        is_moot = said and said["tone"] == "plain" and report.spec.requirements
        rows[key]["verdict"] = None if is_moot else said
        is_falling = any(each["name"] in falls for each in rows[key]["alerts"])
        rows[key]["blame"] = blame(running, key) if is_falling else None
    return list(rows.values())


def _search_words(spec: Spec, text: str) -> list[str]:
    """The words that a key's values must hold.

    The names of the spec and of its fields are left out, so a key can be pasted as it is shown.
    """
    known = {word for name in (spec.name, *spec.key_names) for word in _words(name)}
    return [word for word in _words(text) if word not in known][:_MOST_WORDS]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,=]+", composed(text).casefold())


def _matching(keys: list[Key], words: Sequence[str]) -> list[Key]:
    for word in words:
        keys = [key for key in keys if word in " ".join(filter(None, key)).casefold()]
    return keys


def _in_order(keys: list[Key]) -> list[Key]:
    return sorted(keys, key=str) if len(keys) <= _MOST_SORTED else keys


def _urgency(states: tuple[str, ...]) -> tuple[int, int]:
    """A sort key for a key's alerts: by state, firing first, and then by order in the spec."""
    return min((_URGENCY.index(state), index) for index, state in enumerate(states))


def key_view(running: Running, query: Mapping[str, str]) -> dict[str, Any]:
    """One key's view. `query` names the key as in `key_link`. With no report there is no `row`."""
    cache, spec = running.cache, running.pipeline.spec
    names = [f"key.{name}" for name in spec.key_names]
    key = tuple(composed(query[name]) if name in query else None for name in names)
    report = cache.reports([key]).get(key)
    if report is None or any(name.startswith("key.") for name in query.keys() - names):
        return about(running)
    incidents = cache.incidents(key)[:_MOST_INCIDENTS]
    arms = [each.key for each in report.group if each.key != key][:MOST_ROWS]
    if not (rows := explained(running, [key, *arms])):
        return about(running)  # the key has just been forgotten
    return about(running) | {
        "row": rows[0],
        "arms": rows if arms else [],
        "gate": gate(running, key),
        "blame": rows[0].get("blame") or blame(running, key),
        "chart": chart(cache, key, report, incidents, query.get("range", "")),
        "usual_needs": [history_needed(report.spec, span) for span in report.spec.usual_spans[:1]],
        "incidents": [each._asdict() for each in incidents],
        "rules": [_rule(report, key, alert) for alert in report.spec.alerts],
        "spans": list(_spans(report, key)),
        "numbers": list(_numbers(report.spec, last_reports(cache, [key]).get(key, {}))),
    }


def _rule(report: CachedReport, key: Key, alert: Alert) -> dict[str, Any]:
    notes = [
        {
            "name": name,
            "text": printable(fill_key(text, report.spec, [key])[0]),
            "is_link": bool(_WEB_ADDRESS.fullmatch(text)),
        }
        for name, text in alert.annotations
    ]
    state, when = report.alerts(key)[alert.name], printable(format_when(alert, report.spec.report))
    return {"name": alert.name, "state": state, "when": when, "notes": notes}


def _spans(report: CachedReport, key: Key) -> Iterator[tuple[str, str]]:
    for span, (_, *outcomes) in zip(report.spec.spans, report.of(key)[0].spans, strict=False):
        yield f"last {format_duration(span)}", failed_of(*outcomes)


def _numbers(spec: Spec, report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for column in report_columns(spec):
        if column.source:
            found = numbers_in(column.name, report.get(column.name), column.parts)
            for name, value in islice(found, _MOST_NUMBERS):
                yield name, f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


def blame(running: Running, key: Key) -> dict[str, Any] | None:
    """What is to blame for the key's trouble, as JSON, or None if the spec has no `blame`."""
    starts, explained = running.cache.firing_since(key), explained_alerts(running.pipeline.spec)
    since = max(filter(None, map(starts.get, explained)), default=None)
    if (finding := running.pipeline.blamer.blame(key, since)) is None:
        return None
    return {
        "text": printable(finding.text[:_LONGEST_TEXT]),
        "has_past": finding.before is not None,
        "onset": finding.onset and int(finding.onset),
        "end": finding.end and int(finding.end),
        "slices": [
            {
                "name": printable(str(each)[:_LONGEST_TEXT]),
                "counts": failed_of(each.n - each.failures, each.failures)
                + ", estimated from a sample" * finding.is_estimate,
                "rate": percent(each.rate),
                "before": None if each.before is None else percent(each.before),
                "share": float(each.share),
            }
            for each in finding.slices
        ],
    }
