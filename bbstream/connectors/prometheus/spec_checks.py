"""Checks that a spec fits the metrics and the labels that its selectors match."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from bbstream.connectors.prometheus.client import Client
from bbstream.connectors.prometheus.counter_checks import name_in, names_of, nearest
from bbstream.connectors.prometheus.options import ReadOptions
from bbstream.connectors.prometheus.rows import Rows
from bbstream.connectors.prometheus.series import FORGET_AFTER, NAME, Labels, bound_of, bound_text
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.fields import tests_in
from bbstream.events.needs import fields_in, fields_of
from bbstream.events.values import quoted
from bbstream.events.warnings import Warnings
from bbstream.spec.conditions import Comparison, Field, operands
from bbstream.spec.model import BUCKET, Counts, Spec
from bbstream.text import printable

_MISSPELT = 0.9  # a metric's name that is this similar to another's may be a typo of it


def check_metrics(
    client: Client, selectors: Sequence[str], options: ReadOptions, found: Collection[str], now: int
) -> None:
    """Fail if no selector covers a metric that `counts` names. Warn if it has no series yet."""
    named = [name_in(selector) for selector in selectors]
    for name in sorted({*options.summed} - {*found}):
        if name not in named and (all(named) or name not in options.may_lack):
            raise UsageError(
                f"`counts` names the metric {quoted(name)}, which no selector matches. "
                f"Add {quoted(name)} to the `from prometheus` line."
            )
        others = {*names_of(client, None, now - FORGET_AFTER, now)} - {*options.summed} - {*found}
        twin = nearest(name, others, _MISSPELT)
        options.warnings.add(
            f"no series of {quoted(name)} exists yet, so it is taken as zero"
            + (f". Did you mean {quoted(twin)}?" if twin else ""),
            closes_gate=twin is not None,
        )


def check_series(spec: Spec, rows: Rows, series: Sequence[Labels], warnings: Warnings) -> None:
    names: dict[str, set[str]] = defaultdict(set)  # each metric's label names
    for labels in series:
        names[labels.get(NAME, "")].update(labels)
    for counts in rows.counts:
        if counts.part.name in names and counts.trials.name in names:
            _check_pair(
                counts, names, rows.key_labels - {each.field.name for each in spec.defaults}
            )
        if any(
            each.get(NAME) == counts.part.name and bound_of(each) == math.inf for each in series
        ):
            raise BbstreamError(
                f'With its bucket le="+Inf", {quoted(counts.part.name)} counts every event. Choose '
                "one bucket in its selector, or else write: success le <= 0.3"
            )
    events = [own for metric, own in names.items() if Field(metric) not in rows.metrics]
    for text in (*_bound_warnings(spec, series), *_overlap_warnings(spec, events)):
        warnings.add(text)


def _check_pair(counts: Counts, names: dict[str, set[str]], key_labels: set[str]) -> None:
    """Fail if a key's label is on only one metric of a `counts`, since the two can't be paired."""
    for has, lacks in ((counts.part, counts.trials), (counts.trials, counts.part)):
        for label in sorted(key_labels & (names[has.name] - names[lacks.name]))[:1]:
            raise BbstreamError(
                f"{quoted(has.name)} has the label {quoted(label)} and {quoted(lacks.name)} "
                "doesn't, so `counts` can't match them up by it. Take it out of `by` and `where`. "
                "To read only some of its values, put it in that metric's selector."
            )


def _overlap_warnings(spec: Spec, metrics: Sequence[set[str]]) -> Iterator[str]:
    """Warn if `success` reads a counter and a histogram, as they often count the same requests."""
    for rule in (rule for rule in spec.rules if not isinstance(rule.test, Counts)):
        read = {field.name for field in fields_of(rule) | fields_in(spec.where, *spec.by)}
        own = {field.name for field in fields_in(rule.test)}
        kinds = {BUCKET.name in labels for labels in metrics if own <= labels}
        if len(kinds) > 1 and not read & {BUCKET.name, NAME}:
            yield (
                "`success` reads both a counter and a histogram. If they count the same events, "
                "each counts twice: add `where le is null`"
            )


def _bound_warnings(spec: Spec, series: Sequence[Labels]) -> Iterator[str]:
    """Warn of a test of `le` that the histogram's bucket bounds can't answer exactly."""
    histograms = defaultdict(set)
    for labels in series:
        if (bound := bound_of(labels)) is not None:
            histograms[frozenset((labels | {BUCKET.name: ""}).items())].add(bound)
    layouts = set(map(frozenset, histograms.values()))
    # A rule with `for` or `where` may be meant for only some of the histograms.
    is_for_all = not (spec.where or any(rule.keys or rule.where for rule in spec.rules))
    tests = (test for test in tests_in(spec) if test.subject == BUCKET and layouts)
    for test, limit in ((each, value) for each in tests for value in operands(each)):
        if isinstance(limit, str | bool):
            continue
        lacking = [bounds for bounds in layouts if limit not in bounds]
        shown = bound_text(float(limit))
        if len(lacking) == len(layouts) or (lacking and is_for_all):
            bounds = frozenset[float]().union(*lacking)
            below = max((each for each in bounds if each < limit), default=-math.inf)
            above = min((each for each in bounds if each > limit), default=math.inf)
            near = [bound_text(each) for each in (below, above) if math.isfinite(each)]
            subject = "the histogram has" if len(lacking) == len(layouts) else "some series have"
            yield printable(
                f"{subject} no bucket that ends at {shown}, so the test of `le` is only as fine as "
                f"the buckets are. The nearest bound{'s are' if near[1:] else ' is'} "
                f"{' and '.join(near) or '+Inf'}"
            )
        elif isinstance(test, Comparison) and test.operator in ("<", ">="):
            meant = "<=" if test.operator == "<" else ">"
            yield (
                f"`le {test.operator} {shown}` takes the whole bucket that ends at {shown} for "
                f"events of {shown} or more. Did you mean `le {meant} {shown}`?"
            )
