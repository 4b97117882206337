"""An outage of Prometheus or a failed scrape is neither silence nor success."""

import pytest

from bbstream import parse
from bbstream.backtest.inputs import backtest_inputs
from bbstream.connectors.prometheus import ranges
from bbstream.runtime.options import Options
from tests.connectors.prometheus.history import END, MINUTES, SINCE

QUIET = "success code < 500; by job; window 1m; alert silent when gone quiet"
OTHERS = "gaps_total{job!='outage'}"


def fired(outcome):
    assert outcome.status == 0, outcome.log
    return {r["key"]["job"] for r in outcome.reports if r["alerts"]["silent"] == "firing"}


def test_an_outage_of_prometheus_is_no_silence_and_loses_nothing(read, monkeypatch):
    monkeypatch.setattr(ranges, "_LONGEST_RANGE", 400_000)
    outcome = read("gaps_total{job='outage'}", QUIET)
    assert fired(outcome) == set()
    assert sum(report["n"] for report in outcome.reports) == 10 * (4 * MINUTES - 1)


def test_only_a_job_that_is_scraped_and_has_no_traffic_is_silent(read, monkeypatch):
    whole = read(OTHERS, QUIET)
    assert fired(whole) == {"idle"}
    monkeypatch.setattr(ranges, "_LONGEST_RANGE", 590_000)
    assert read(OTHERS, QUIET).reports == whole.reports


@pytest.mark.parametrize(
    ("selector", "jobs"), [(OTHERS, ["idle"]), ("gaps_total{job='outage'}", [])]
)
def test_a_backtest_agrees(prometheus, selector, jobs):
    spec = parse(
        f'from prometheus "{prometheus.url}" "{selector}"; {QUIET}; prior uniform; report mean'
    )
    result = backtest_inputs(spec, Options(since=SINCE), until=END * 10**6)
    assert [incident.key[0] for incident in result.incidents] == jobs


def test_a_gate_does_not_pass_on_what_came_before_the_scrapes_failed(read):
    outcome = read("stopped_total", require="mean > 0.9")
    assert outcome.status
    assert 'every scrape of the job "stopped" is failing' in outcome.log


def test_a_gate_passes_on_whole_history(read):
    assert read("gaps_total", require="mean > 0.9", until=END * 10**6).status == 0


@pytest.mark.parametrize(
    ("selectors", "until", "why"),
    [
        ("gaps_total", None, "the counters have no samples after"),
        ("gone_total", END * 10**6, "the counters have no samples after"),
        ("gaps_total gone_total", END * 10**6, 'the counters of the job "gone" have no samples'),
    ],
)
def test_a_gate_does_not_pass_on_samples_that_end_early(read, selectors, until, why):
    outcome = read(selectors, require="mean > 0.9", until=until)
    assert outcome.status
    assert why in outcome.log


def test_a_service_whose_scrapes_fail_is_not_silent_though_its_job_goes_on(read):
    assert fired(read("pods_total", QUIET.replace("by job", "by job, service"))) == set()


@pytest.mark.parametrize(
    ("selector", "keys", "passes"),
    [
        ("pods_total", "by service", False),
        ("pods_total{service='mail'}", "", False),
        ("pods_total{service='pay'}", "by service", True),
        ("pods_total", "", True),
    ],
)
def test_a_gate_needs_a_working_scrape_of_each_key(read, selector, keys, passes):
    outcome = read(selector, f"success code < 500; {keys}", require="mean > 0.9", until=END * 10**6)
    assert (outcome.status == 0) == passes
    assert ('the job "pods" with service="mail" is failing' not in outcome.log) == passes


def test_a_missed_scrape_is_no_restart_where_series_have_no_instance(read):
    assert read("merged_total").reports[-1]["n"] == 22 + 4
