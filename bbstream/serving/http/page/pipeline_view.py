"""What the front page, a search and a pipeline's own page show of one pipeline."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any

from bbstream.engine import Key
from bbstream.errors import UsageError
from bbstream.events.values import composed
from bbstream.runtime.blaming import explained_alerts
from bbstream.serving.http.page.blame import blame
from bbstream.serving.http.page.health import doubts
from bbstream.serving.http.page.rows import Row, rows_of
from bbstream.serving.http.page.verdicts import experiment, gate
from bbstream.serving.registry import Running
from bbstream.spec.model import Spec

MOST_ROWS = 100
_MOST_EXPLAINED = 12  # keys whose blame or verdict is worked out. The rest have it on their pages
_MOST_SORTED = 20_000  # more keys are listed in the order in which they came, which costs nothing
_MOST_WORDS = 10
_URGENCY = ("firing", "no_data", "pending", "ok")


def pipeline_view(running: Running, query: Mapping[str, str]) -> dict[str, Any]:
    """List the keys that match `find`, those with a raised alert first.

    It skips `skip` keys and gives `rows` of them, or up to `raised` if that many have an alert.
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
    """What every view says of its pipeline."""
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
        # A gate is the spec's own verdict, so beside one only a clear difference is worth saying.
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
    """Firing comes first. After that, an alert that is earlier in the spec is more urgent."""
    return min((_URGENCY.index(state), place) for place, state in enumerate(states))
