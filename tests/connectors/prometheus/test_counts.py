"""Backfilled history gives the true counts, on each kind of server."""

from collections import Counter
from datetime import datetime

import pytest

from bbstream.connectors.prometheus import ranges
from tests.connectors.prometheus.history import BUCKETS, SINCE, START, TRUE

BY_MINUTE = "by service; window 1m"


def by_minute(outcome):
    assert outcome.status == 0, outcome.log
    counts = Counter()
    for report in outcome.reports:
        minute = int(datetime.fromisoformat(report["window"]["start"]).timestamp() - START) // 60
        counts[report["key"]["service"], minute, True] += report["successes"]
        counts[report["key"]["service"], minute, False] += report["failures"]
    return +counts


def test_each_window_is_exact_through_restarts_and_late_series(read, each_server):
    assert by_minute(read("shop_total", f"success code < 500; {BY_MINUTE}")) == TRUE


def test_pages_neither_overlap_nor_leave_a_gap(read, each_server, monkeypatch):
    monkeypatch.setattr(ranges, "_LONGEST_RANGE", 600_000)
    assert by_minute(read("shop_total", f"success code < 500; {BY_MINUTE}")) == TRUE


@pytest.mark.parametrize("length", [ranges._LONGEST_RANGE, 1_010_000])
def test_counts_sums_two_metrics_by_key_and_step(read, monkeypatch, length):
    monkeypatch.setattr(ranges, "_LONGEST_RANGE", length)
    spec = f"counts failed_total failures of asked_total; {BY_MINUTE}; blame reason, instance"
    assert by_minute(read("failed_total asked_total", spec)) == TRUE


def test_replicas_count_once_and_cover_for_each_other(read, each_server):
    assert by_minute(read("ha_total", f"success code < 500; {BY_MINUTE}")) == TRUE


def test_selectors_that_overlap_count_once(read):
    outcome = read("shop_total shop_total{service='pay'}", f"success code < 500; {BY_MINUTE}")
    assert by_minute(outcome) == TRUE


def test_since_counts_the_first_rise_after_it(read, each_server):
    outcome = read("shop_total", f"success code < 500; {BY_MINUTE}", since=SINCE + 1800 * 10**6)
    assert by_minute(outcome) == {key: count for key, count in TRUE.items() if key[1] >= 30}


def test_a_first_sample_counts_only_if_its_target_was_being_read(read):
    outcome = read("first_total", "success code < 500; by instance")
    assert outcome.counts == {"old": (30, 33), "new": (5, 5)}


def test_an_outage_across_the_warm_up_makes_no_series_new(read):
    assert read("blind_total", since=SINCE + 720 * 10**6).counts == {"": (3, 3)}


def test_a_series_starts_afresh_after_days_with_no_sample(read):
    outcome = read("lapsed_total", since=SINCE - 3 * 86_400 * 10**6)
    assert outcome.counts == {"": (6, 6)}
    assert "so nothing is counted for that time" in outcome.log


def test_pushed_series_that_start_moments_apart_are_both_old(read):
    assert read("pushed_total").counts == {"": (10, 11)}


def test_up_shows_that_a_target_was_being_read_whatever_its_job_is_called(read, each_server):
    assert read("odd_total").counts == {"": (0, 3)}


def test_each_event_is_in_its_own_bucket_under_one_spelling(read, each_server):
    counts = read("seconds_bucket", "success le <= 0.3; by le").counts
    assert counts == {le: (n * (le in ("0.1", "0.3")), n) for le, n in BUCKETS.items()}


def test_named_outcomes_read_counters_histograms_and_sums_side_by_side(read):
    outcome = read(
        "failed_total asked_total seconds_bucket shop_total",
        "counts failed_total failures of asked_total as summed\n"
        "success le <= 1 as fast where le is not null\n"
        "success code < 500 as available where le is null",
    )
    shop = sum(count for key, count in TRUE.items() if key[2]), TRUE.total()
    fast = BUCKETS.total() - BUCKETS["+Inf"], BUCKETS.total()
    assert outcome.counts == {"summed": shop, "available": shop, "fast": fast}
    assert " 0 rejected" in outcome.log


def test_a_label_that_only_success_reads_does_not_split_the_sums(read):
    outcome = read(
        "failed_total asked_total odd_total",
        "counts failed_total failures of asked_total as summed; success reason is null as plain",
    )
    assert outcome.counts["summed"][1] == TRUE.total()
    assert outcome.counts["plain"] == (3, 3)
    assert " 0 rejected" in outcome.log


def test_a_missing_series_of_errors_is_zero(read):
    outcome = read("crashes_total raced_total", "counts crashes_total failures of raced_total")
    assert outcome.counts == {"": (40, 40)}
    assert "taken as zero" in outcome.log


@pytest.mark.parametrize("length", [ranges._LONGEST_RANGE, 50_000])
def test_a_metric_that_runs_a_little_ahead_makes_no_false_failure(read, monkeypatch, length):
    monkeypatch.setattr(ranges, "_LONGEST_RANGE", length)
    outcome = read("raced_total raced_ok_total", "counts raced_ok_total of raced_total; window 1m")
    assert [(r["successes"], r["n"]) for r in outcome.reports] == [(10, 10), (10, 10), (19, 20)]


def test_far_more_failures_than_trials_fail_those_trials_and_are_rejected(read):
    spec = "counts raced_errors_total failures of raced_total"
    outcome = read("raced_total raced_errors_total", spec)
    assert outcome.counts == {"": (30, 40)}
    assert 'more failures ("490") than trials' in outcome.log
