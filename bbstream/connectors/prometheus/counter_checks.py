"""Checks that selectors match something, and that what they match are counters."""

import difflib
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from bbstream.connectors.prometheus.client import Client, Unavailable, minute_of, seconds
from bbstream.connectors.prometheus.options import ReadOptions
from bbstream.connectors.prometheus.samples import Ints, Result, Samples
from bbstream.connectors.prometheus.series import UP, SeriesTable
from bbstream.errors import BbstreamError
from bbstream.text import printable

_COUNTER_ENDINGS = ("_total", "_count", "_bucket")
_FEWEST_FALLS = 3


class CounterChecks:
    """Checks that each metric is a counter. It checks once, so a later odd value stops nothing."""

    def __init__(self, client: Client, table: SeriesTable, options: ReadOptions) -> None:
        self._client, self._table, self._options = client, table, options
        self._is_declared: dict[str, bool] = {}  # whether each metric is known to be a counter
        sampled = set(table.traits["metric"][table.last["time"] > 0])
        self._judged = {UP, *(name for name, number in table.metrics.items() if number in sampled)}

    def check_names(self, selectors: Sequence[str], start: int, end: int) -> set[str]:
        """Check and return the metrics that the selectors match from `start` to `end`."""
        found: set[str] = set()
        for selector in selectors:
            found.update(names := names_of(self._client, selector, start, end))
            if not (names or len(self._table) or name_in(selector) in self._options.may_lack):
                raise _no_match(self._client, selector, start, end)
        for name in sorted(found):
            self._learn(name)
        return found

    def check_samples(self, results: Sequence[Result], series: Ints, samples: Samples) -> None:
        """Refuse a new metric that isn't a counter. `series` has each result's series number."""
        table, metric = self._table, self._table.traits["metric"]
        for name in sorted(table.metrics.keys() - self._judged):
            own = np.flatnonzero(metric[series] == table.metrics[name])
            if any(len(results[each].histograms) > len("[]") for each in own.tolist()):
                raise _native_histogram(name)
            self._learn(name)
            own_samples = samples.take(metric[samples.series] == table.metrics[name])
            _check_values(name, own_samples, self._is_declared[name])
            if name not in self._options.summed:
                _check_buckets(table, name, series[own])
            if len(own):
                self._judged.add(name)

    def _learn(self, name: str) -> None:
        if name not in self._is_declared:
            self._is_declared[name] = _check_name(self._client, name)
        if ":" in name:
            self._options.warnings.add(
                f"{printable(name)} is recorded by a rule. If that sums counters, a restart of "
                "one counts the others' past again: read the counters themselves"
            )


def names_of(client: Client, selector: str | None, start: int, end: int) -> list[str]:
    """The names of the metrics that the selector matches, or of all metrics with no selector."""
    params = {"start": seconds(start), "end": seconds(end)}
    params |= {"match[]": selector} if selector else {}
    return client.get("label/__name__/values", params, list[str]) or []


def name_in(selector: str) -> str | None:
    found = re.match(r"\s*([A-Za-z_:][\w:]*)", selector)
    return found[1] if found else None


def nearest(name: str, names: Iterable[str], cutoff: float = 0.7) -> str | None:
    return next(iter(difflib.get_close_matches(name, list(names), 1, cutoff)), None)


def _no_match(client: Client, selector: str, start: int, end: int) -> BbstreamError:
    name, names = name_in(selector), names_of(client, None, start, end)
    if name in names:
        hint = f"There is a metric {name}, so check the labels."
    elif name and f"{name}_bucket" in names:
        hint = f"For a histogram, read {name}_bucket."
    elif name and (close := nearest(name, names)):
        hint = f"Did you mean {close}?"
    else:
        hint = "`bbstream init prometheus:URL` finds the counters that it has."
    since = minute_of(start)
    return BbstreamError(
        printable(f"{selector} matches no series in {client.name} since {since}. {hint}")
    )


def _declared_type(client: Client, name: str) -> str | None:
    """The type that the metric's targets declare. Recorded and backfilled metrics have none."""
    with suppress(Unavailable):  # not every server has this route
        found = client.get("metadata", {"metric": name}, dict[str, list[dict[str, Any]]])
        types = {each.get("type") for each in (found or {}).get(name, ())} - {"unknown"}
        return "counter" if "counter" in types else min(filter(None, types), default=None)
    return None


def _check_name(client: Client, name: str) -> bool:
    """Raise if a metric's type or name rules out a counter. Return True if it surely is one."""
    if name == UP:
        raise _not_a_counter(name, "it says whether a scrape worked")
    match _declared_type(client, name):
        case "counter":
            return True
        case "histogram":
            raise _native_histogram(name)
        case "summary":
            raise _not_a_counter(name, f"it holds a summary's quantiles. {name}_count is one")
        case str(other):
            raise _not_a_counter(name, f"its type is {other}")
    if name.endswith("_sum"):
        raise _not_a_counter(name, "it adds up sizes or durations")
    if re.search(r":(.*_)?(i?rate|ratio|increase)(?![a-z])", name):
        raise _not_a_counter(name, "it is a recorded rate. Read the counters that its rule reads")
    return name.endswith(_COUNTER_ENDINGS)


def _check_values(name: str, samples: Samples, is_declared: bool) -> None:
    """Refuse a metric whose first samples are fractional or negative, or fall like a gauge's."""
    series, _, value = samples
    if len(odd := value[~np.isnan(value) & ((value != np.floor(value)) | (value < 0))]):
        raise _not_a_counter(name, f"it has the value {odd[0]:g}")
    changes = np.diff(value)[series[1:] == series[:-1]]
    falls = (changes < 0).sum()
    if not is_declared and falls >= _FEWEST_FALLS and 4 * falls > (changes != 0).sum():
        raise _not_a_counter(name, "it keeps falling, as a gauge does")


def _check_buckets(table: SeriesTable, name: str, series: Ints) -> None:
    """Refuse a histogram without its +Inf bucket, as it would seem to have no slow events."""
    bounds = table.traits["bound"][series]
    if not np.isnan(bounds).all() and math.inf not in bounds:
        raise BbstreamError(
            f'The selector leaves out the bucket le="+Inf" of {printable(name)}, which counts all '
            "events. Take `le` out of the selector, and put it in the spec: success le <= 0.3"
        )


def _native_histogram(name: str) -> BbstreamError:
    return _not_a_counter(
        name,
        f"it is a native histogram. Read {name}_bucket, which Prometheus keeps beside it under "
        "always_scrape_classic_histograms",
    )


def _not_a_counter(name: str, why: str) -> BbstreamError:
    return BbstreamError(printable(f"{name} is not a counter of events: {why}."))
