"""Finds the counters in a Prometheus that say most about how its services are doing."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bbstream.connectors.prometheus.client import Client, over
from bbstream.connectors.prometheus.counter_checks import names_of
from bbstream.connectors.prometheus.series import NAME, REPLICA_LABELS, Labels, bound_of
from bbstream.starter.words import DURATIONS, FAILURE, is_nameable, mentions, words_in

HTTP_LABELS = (
    "code",
    "status",
    "status_code",
    "response_code",
    "http_status",
    "http_status_code",
    "http_response_status_code",
)
GRPC_LABEL = "grpc_code"
_KEY_LABELS = ("service", "service_name", "destination_service_name", "app", "application", "job")
_MONITORING = ("prometheus_", "promhttp_", "alertmanager_", "thanos_", "vm_", "grafana_", "go_")
_MOST_BLAMED, _MOST_VALUES = 4, 100
_USUAL_LIMIT = 0.3  # seconds
_FAST_SHARE = 0.995  # the share of past events that the guessed latency limit should call fast


class Metric(NamedTuple):
    name: str
    series: list[tuple[Labels, float]]  # each series' labels and last value

    def values(self, label: str) -> set[str | None]:
        return {labels.get(label) for labels, _ in self.series}


class Guess(NamedTuple):
    """The metrics to read: `statuses` (or `errors` of `requests`), a `histogram`, or both."""

    statuses: Metric | None = None
    status_label: str = ""
    errors: Metric | None = None
    requests: Metric | None = None
    histogram: Metric | None = None
    others: Sequence[str] = ()  # the names of the next best metrics

    @property
    def metrics(self) -> list[Metric]:
        chosen = filter(None, (self.statuses, self.errors, self.requests, self.histogram))
        return list({metric.name: metric for metric in chosen}.values())


class Search:
    """Looks for metrics with samples from `start` to `end`, within the selector if there is one."""

    def __init__(self, client: Client, selector: str | None, start: int, end: int) -> None:
        self._client, self._start, self._end = client, start, end
        self.matchers = (
            selector.partition("{")[2].rpartition("}")[0].strip(" ,") if selector else ""
        )
        self.names = sorted(filter(_is_plain, names_of(client, selector, start, end)), key=_rank)

    def selector(self, name: str) -> str:
        return f"{name}{{{self.matchers}}}" if self.matchers else name

    def guess(self) -> Guess | None:
        labelled = self._with_statuses()
        counters = [name for name in labelled if name.endswith(("_total", "_count"))]
        histograms = [name for name in self.names if _is_latency(name)]
        histograms = [name for name in histograms if name in labelled] or histograms
        pairs = list(self._pairs())
        best = min([*counters, *histograms, *(name for name, _ in pairs)], key=_rank, default=None)
        if best is None:
            return None
        histogram = next((name for name in histograms if _is_alike(name, best)), None)
        # If the histogram has a status label, read errors from it too. Reading its `_count` as well
        # would count each request twice.
        counter = histogram if histogram in labelled else _first_alike(counters, best)
        errors = None if counter else _first_alike([name for name, _ in pairs], best)
        chosen = (counter, errors, dict(pairs).get(errors or ""), histogram)
        statuses, failed, asked, buckets = (self._metric(name) if name else None for name in chosen)
        used = {_stem(name) for name in chosen if name}
        others = [name for name in (*counters, *histograms) if _stem(name) not in used]
        return Guess(statuses, labelled.get(counter or "", ""), failed, asked, buckets, others)

    def _with_statuses(self) -> dict[str, str]:
        """The metrics that have a label with a status in it, each with that label."""
        found: dict[str, str] = {}
        tests = dict.fromkeys(HTTP_LABELS, "[1-5](..|xx)") | {GRPC_LABEL: "OK"}
        for label, pattern in tests.items():
            matchers = ",".join(filter(None, (f"{label}=~'{pattern}'", self.matchers)))
            names = names_of(self._client, f"{{{matchers}}}", self._start, self._end)
            found = dict.fromkeys(names, label) | found
        return {name: found[name] for name in self.names if name in found}

    def _pairs(self) -> Iterator[tuple[str, str]]:
        """Each counter of errors, with the counter of attempts that it seems to be a part of."""
        known = set(self.names)
        for name in self.names:
            if name.endswith("_total") and mentions(name, FAILURE):
                words = [word for word in name.split("_")[:-1] if not mentions(word, FAILURE)]
                endings = (["total"], ["requests", "total"])
                likely = ["_".join([*words, *ending]) for ending in endings]
                likely.append("_".join(words) + "s_total")
                yield from [(name, each) for each in likely if each in known][:1]

    def _metric(self, name: str) -> Metric:
        query = f"last_over_time({over(self.selector(name), self._end - self._start)})"
        return Metric(name, self._client.vector(query, self._end))


def key_label(metrics: Sequence[Metric]) -> str | None:
    return next((name for name in _KEY_LABELS if _all_have(metrics, name)), None)


def blamed_labels(guess: Guess, key: str | None) -> list[str]:
    """The labels for `blame`. They have a few values, and don't restate the outcome."""
    metric = guess.metrics[0]
    unfit = {NAME, "le", "job", key, guess.status_label, "outcome", *REPLICA_LABELS}
    names = {name for labels, _ in metric.series for name in labels if is_nameable(name)} - unfit
    sizes = {name: len(metric.values(name)) for name in sorted(names)}
    fit = (name for name in sizes if 1 < sizes[name] <= _MOST_VALUES)
    fit = (name for name in fit if not mentions(name, f"{FAILURE} exception status code"))
    if guess.requests:
        fit = (name for name in fit if _all_have([guess.requests], name))
    return sorted(fit, key=sizes.__getitem__)[:_MOST_BLAMED]


def latency_limit(histogram: Metric) -> float | None:
    """The latency to count as slow: the lowest bucket bound of about 300 ms or more that nearly all
    events are under, or else the highest finite bound."""
    events: Counter[float] = Counter()
    for labels, value in histogram.series:
        if (bound := bound_of(labels)) is not None and math.isfinite(value):
            events[bound] += int(value)
    least = _USUAL_LIMIT * (1000 if mentions(histogram.name, "ms millis millisecond") else 1)
    bounds = sorted(filter(math.isfinite, events))
    enough = _FAST_SHARE * events[math.inf]
    fit = (bound for bound in bounds if bound >= 0.8 * least and events[bound] >= enough)
    return next(fit, max(bounds, default=None))


def _all_have(metrics: Sequence[Metric], label: str) -> bool:
    return all(None not in metric.values(label) for metric in metrics)


def _is_plain(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) is not None


def _is_latency(name: str) -> bool:
    return name.endswith("_bucket") and mentions(name, f"{DURATIONS} millisecond")


def _rank(name: str) -> tuple[object, ...]:
    """A sort key for metrics: requests that a service handles first, monitoring's own last."""
    is_outgoing = mentions(name, "client upstream outgoing")
    return (
        name.startswith(_MONITORING),
        is_outgoing,
        not mentions(name, "request http grpc"),
        len(name),
        name,
    )


def _stem(name: str) -> str:
    return re.sub(r"_(bucket|count)$", "", name)


def _is_alike(name: str, other: str) -> bool:
    return words_in(name)[:1] == words_in(other)[:1]


def _first_alike(names: Sequence[str], other: str) -> str | None:
    return next((name for name in names if _is_alike(name, other)), None)
