"""`stratify` and `cluster` keep their promises, and all that shows a rate follows them."""

from pathlib import Path

import pytest

import bbstream
from bbstream.charts.data import PlotData
from bbstream.cli.terminal.table import Table
from bbstream.engine import as_dicts
from bbstream.events.reader import EventReader
from bbstream.serving.report_cache import ReportCache, as_batches
from bbstream.spec_tests import run_test
from benchmarks import dependence
from tests.engine.test_weighing import BY_PLACE, BY_USER, Reading, cell

ROWS = [cell("AB"[u % 3 > 0], u % 5, u % 4 * 3, 9) | {"user": u} for u in range(40)]


@pytest.mark.parametrize(("clusters", "least", "most"), [(10, 0.9, 0.995), (30, 0.93, 0.98)])
def test_an_interval_covers_clustered_events(clusters, least, most):
    sizes = dependence.SIZES["geometric, mean 10"]
    plain, clustered = dependence.coverage(clusters, sizes, 0.7, 0.3, runs=2000)
    assert plain < 0.7
    assert least <= clustered <= most


def test_an_interval_covers_when_a_few_clusters_hold_most_events():
    sizes = dependence.SIZES[dependence.ZIPF]
    assert 0.93 <= dependence.coverage(300, sizes, 0.9, 0.6, runs=1000)[1] <= 0.98


def test_an_interval_covers_when_large_clusters_fail_more_often():
    sizes = dependence.SIZES["log-normal, mean 10"]
    assert 0.93 <= dependence.coverage(100, sizes, 0.9, 0, runs=1000, trend=0.4)[1] <= 0.98


def test_a_ramp_makes_no_winner():
    assert dependence.ramped("", runs=40) > 0.5
    assert dependence.ramped("stratify every 1d", runs=40) < 0.05


@pytest.mark.parametrize("text", [BY_PLACE, BY_USER])
def test_the_cache_gives_the_committed_report_after_more_events(text):
    driver, cache = Reading(text, live=True).give(*ROWS), ReportCache()
    committed = driver.engine.peek().drain_dicts()
    cache.load(driver.engine, {})
    driver.give(*ROWS[:7])
    ((batch, _),) = as_batches(cache.reports(cache.keys({})))
    assert as_dicts(batch.frame) == committed


@pytest.mark.parametrize("text", [BY_PLACE, BY_USER])
def test_a_plot_draws_the_effective_counts(text):
    spec = bbstream.parse(text)
    data = PlotData(spec, [EventReader(spec).read_objects(ROWS)])
    sizes = Reading(text).give(*ROWS).last("effective_n")
    assert data.posteriors(data.latest).trials.tolist() == sizes
    assert data.posterior(data.latest[0]).trials.tolist() == sizes[:1]
    for report in data.latest:
        positions, successes, failures = data.histories[report.key]
        assert (positions[-1], successes[-1], failures[-1]) == (sum(report[2:4]), *report.evidence)
        assert len(positions) > 5


def test_the_table_has_no_sketch_of_the_plain_counts():
    driver = Reading(BY_USER).give(*ROWS * 30)
    driver.engine.finish()
    lines = Table(driver.spec, driver.engine.take().frame).lines(100)
    assert lines[0].plain.split() == ["n", "successes", "mle", "effective_n"]


def test_a_spec_test_may_give_bare_trials_which_are_independent():
    text = f"""{BY_USER}
        test "bare" {{ given 70 successes, 30 failures; expect effective_n = 100.0 }}
        test "one user" {{ given 50 * {{"user": 1, "k": 1, "n": 2}}; expect effective_n = 1.0 }}"""
    spec = bbstream.parse(text)
    assert [run_test(spec, test) for test in spec.tests] == [[], []]


@pytest.mark.parametrize("days", [("2026-01-05", "2026-01-06"), (1, 2), ("Mon", "Tue"), None])
def test_the_shipped_experiment_takes_any_name_for_a_day_or_none(days):
    cells = [(0, "A", 360, 9000), (0, "B", 40, 1000), (1, "A", 300, 5000), (1, "B", 300, 5000)]
    rows = [
        {"variant": variant, "signups": k, "visitors": n} | ({"day": days[day]} if days else {})
        for day, variant, k, n in cells
    ]
    text = (Path(__file__).parents[1] / "specs/ab-test.bbs").read_text("utf-8")
    assert (Reading(text).give(*rows).last("p_best")[1] < 0.6) == bool(days)
