"""What can't be counted is refused by name, and what may mislead draws a warning."""

import pytest

from bbstream import SpecError, parse
from bbstream.connectors.prometheus import ranges
from tests.connectors.prometheus.history import SINCE


@pytest.mark.parametrize(
    ("selector", "status", "words"),
    [
        ("shop_totl", 1, "Did you mean shop_total?"),
        ("shop_total{job='shap'}", 1, "There is a metric shop_total, so check the labels"),
        ("seconds", 1, "For a histogram, read seconds_bucket"),
        ("rate(shop_total[5m])", 2, "is not a series selector"),
        ("queue_depth", 1, "queue_depth is not a counter of events: it keeps falling"),
        ("cpu_seconds_total", 1, "it has the value 0.5"),
        ("job:requests:rate5m", 1, "it is a recorded rate"),
        ("up", 1, "up is not a counter of events"),
        ("seconds_bucket{le='0.3'}", 1, 'leaves out the bucket le="+Inf"'),
        ("sharded_total", 1, "their values disagree"),
    ],
)
def test_a_selector_that_cannot_be_counted(read, selector, status, words):
    outcome = read(selector)
    assert (outcome.status, outcome.reports) == (status, [])
    assert words in outcome.log


def test_a_selector_that_matches_nothing_fails_a_live_run_too(read, each_server):
    outcome = read("shop_total nothing_total", until_end=False, since=None)
    assert outcome.status == 1
    assert "nothing_total matches no series" in outcome.log


def test_too_many_series(read, monkeypatch):
    monkeypatch.setattr(ranges, "MAX_SERIES", 5)
    assert "match 6 series, and the limit is 5" in read("shop_total").log


def test_a_label_that_the_spec_names_is_no_replica(read):
    outcome = read("sharded_total", "where replica is not null; success code < 500")
    assert outcome.counts == {"": (429, 429)}


def test_an_unknown_label_of_replicas_is_named(read):
    assert "scraped twice, under different values of side" in read("twice_total").log


def test_a_misspelt_label_is_named_with_the_nearest(read):
    outcome = read("shop_total", "success code < 500; by servce")
    assert outcome.status == 1
    assert 'did you mean "service"?' in outcome.log


def test_counts_names_a_metric_that_is_not_read(read):
    outcome = read("asked_total", "counts failed_total failures of asked_total")
    assert outcome.status == 2
    assert 'Add "failed_total" to the `from prometheus` line' in outcome.log


@pytest.mark.parametrize(
    ("selectors", "rest", "words"),
    [
        (
            "failed_total asked_total",
            "counts failed_total failures of asked_total; by reason",
            "can't match them up",
        ),
        (
            "seconds_bucket asked_total",
            "counts seconds_bucket of asked_total",
            "counts every event",
        ),
        ("seconds_bucket shop_total", "success code < 500", "each counts twice"),
    ],
)
def test_metrics_that_do_not_go_together(read, selectors, rest, words):
    assert words in read(selectors, rest).log


def test_a_misspelt_metric_of_errors_closes_a_gate(read):
    spec = "counts faled_total failures of asked_total"
    outcome = read("faled_total asked_total", spec, require="mean > 0.5")
    assert outcome.status
    assert 'Did you mean "failed_total"?' in outcome.log


@pytest.mark.parametrize(
    ("test", "words"),
    [("le <= 0.5", "The nearest bounds are 0.3 and 1"), ("le < 0.3", "Did you mean `le <= 0.3`?")],
)
def test_a_threshold_that_the_buckets_cannot_answer(read, test, words):
    assert words in read("seconds_bucket", f"success {test}").log


def test_a_threshold_on_a_bound_draws_no_warning(read):
    outcome = read("seconds_bucket", "success le <= 1", until=SINCE + 600 * 10**6)
    assert "WARNING" not in outcome.log


def test_history_that_is_absent_is_named(read, each_server):
    outcome = read("raced_total", "success job is not null", since=SINCE - 20 * 86_400 * 10**6)
    assert outcome.counts == {"": (40, 40)}
    assert "It may keep less history than that" in outcome.log


@pytest.mark.parametrize(
    "line",
    ["weight n", "per user", "time ts", "each a", "counts a of b cumulative", "parse as logfmt"],
)
def test_statements_that_mean_nothing_for_counters(line):
    with pytest.raises(SpecError, match="can't be used with `from prometheus`"):
        parse(f'from prometheus "${{URL}}" "a"; prior uniform; report mean; {line}')
