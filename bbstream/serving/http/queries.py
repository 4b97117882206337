"""A pipeline's health and its last reports, as the API gives them."""

import base64
import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bbstream.engine import Key, Report, as_dicts
from bbstream.errors import UsageError
from bbstream.events.values import composed
from bbstream.runtime.status import Status
from bbstream.serving.registry import PipelineInfo, Running
from bbstream.serving.report_cache import ReportCache, as_batches
from bbstream.spec.model import Spec

MOST_REPORTS = 1000
_USUAL_REPORTS = 100


def summary(info: PipelineInfo) -> dict[str, Any]:
    about = {"name": info.name, "revision": info.revision, "status": info.status}
    about |= {"error": info.error, "owner": info.owner}
    if info.running is None:
        return about | {"lag": None, "keys": None, "firing": {}, "pages_owed": info.pages_owed}
    pipeline = info.running.pipeline
    status, spec = pipeline.status, pipeline.spec
    troubles = [*status.input_warnings, status.stall, status.is_over_limit and status.over_limit]
    errors = info.error or pipeline.watcher.refusal, "; ".join(map(str, filter(None, troubles)))
    return about | {
        "revision": spec.revision,
        "status": _status_word(status),
        "error": "\n".join(filter(None, errors)) or None,
        "lag": status.progress.lag,
        "keys": status.keys,
        "firing": status.firing,
        "pages_owed": status.pages_owed,
    }


def _status_word(status: Status) -> str:
    if not status.is_working:
        return "unreachable" if status.is_ready else "starting"
    return "catching up" if status.is_catching_up else "running"


def key_filter(spec: Spec, query: Mapping[str, str], others: Sequence[str]) -> dict[int, str]:
    """Return the wanted value for each position in the key, from the `key.FIELD` parameters.

    A misspelt parameter is an error, since without it a gate would judge something else.
    """
    indexes = {f"key.{name}": index for index, name in enumerate(spec.key_names)}
    for name in query.keys() - indexes.keys() - set(others):
        raise UsageError(f"There is no parameter {name!r}. Use {', '.join([*indexes, *others])}.")
    return {index: composed(query[name]) for name, index in indexes.items() if name in query}


def last_reports(cache: ReportCache, keys: Sequence[Key]) -> dict[Key, Report]:
    found: dict[Key, Report] = {}
    for batch, rows in as_batches(cache.reports(keys)):
        row_keys = (batch.counts[row].key for row in rows)
        found |= zip(row_keys, as_dicts(batch.frame[rows]), strict=True)
    return {key: found[key] for key in keys if key in found}


def list_reports(running: Running, query: Mapping[str, str]) -> dict[str, Any]:
    """Up to `limit` reports, in the order of keys, so `next` stays valid as keys come and go."""
    only = key_filter(running.pipeline.spec, query, ("limit", "next"))
    try:
        limit = int(query.get("limit", _USUAL_REPORTS))
        after = base64.urlsafe_b64decode(query.get("next", "")).decode()
    except ValueError:
        limit = 0
    if not 0 < limit <= MOST_REPORTS:
        raise UsageError(f"`limit` is from 1 to {MOST_REPORTS}, and `next` is as a page gave it.")
    keys = running.cache.keys(only)
    later = (pair for pair in zip(map(str, keys), keys, strict=True) if pair[0] > after)
    first = heapq.nsmallest(limit + 1, later)
    reports = last_reports(running.cache, [key for _, key in first[:limit]])
    cursor = base64.urlsafe_b64encode(first[-2][0].encode()).decode() if first[limit:] else None
    return {"reports": list(reports.values()), "next": cursor}


def numbers_in(name: str, value: Any, parts: tuple[str, ...] = ()) -> Iterator[tuple[str, float]]:
    """Yield each number in a measure's value, under the name of its column in CSV."""
    if isinstance(value, list):
        value = dict(zip(parts or range(len(value)), value, strict=False))
    if isinstance(value, dict):
        for part, member in value.items():
            yield from numbers_in(f"{name}.{part}", member)
    elif isinstance(value, int | float):
        yield name, value
