"""What a key's own page shows."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from bbstream.engine import Key, history_needed
from bbstream.events.values import composed
from bbstream.lang.printer import format_when
from bbstream.runtime.alerting.wording import failed_of
from bbstream.serving.http.page.blame import blame
from bbstream.serving.http.page.chart import chart
from bbstream.serving.http.page.pipeline_view import MOST_ROWS, about, explained
from bbstream.serving.http.page.verdicts import gate
from bbstream.serving.http.queries import last_reports, numbers_in
from bbstream.serving.registry import Running
from bbstream.serving.report_cache import CachedReport
from bbstream.spec.columns import report_columns
from bbstream.spec.durations import format_duration
from bbstream.spec.model import Alert, Spec
from bbstream.spec.variables import fill_key
from bbstream.text import printable

_MOST_INCIDENTS = 20
_MOST_NUMBERS = 12  # of one measure, since a predictive may have a thousand
# Only a host that the spec itself spells out is linked to, and never one that a key could choose.
_WEB_ADDRESS = re.compile(r"https?://[\w.:-]+([/?#]\S*)?")


def key_view(running: Running, query: Mapping[str, str]) -> dict[str, Any]:
    """The key is given as in `key_link`. If it has no report, the view has no `row`."""
    cache, spec = running.cache, running.pipeline.spec
    names = [f"key.{name}" for name in spec.key_names]
    key = tuple(composed(query[name]) if name in query else None for name in names)
    report = cache.reports([key]).get(key)
    if report is None or any(name.startswith("key.") for name in query.keys() - names):
        return about(running)
    incidents = cache.incidents(key)[:_MOST_INCIDENTS]
    arms = [each.key for each in report.group if each.key != key][:MOST_ROWS]
    if not (rows := explained(running, [key, *arms])):
        return about(running)  # it has just been forgotten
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
