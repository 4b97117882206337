import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

from bbstream.charts import PlotData
from bbstream.cli import main
from bbstream.events.reader import EventReader
from bbstream.lang import parse

MODEL = "prior uniform; report mean"


@pytest.fixture
def invoke(tmp_path):
    def run(command, spec, rows, *options):
        events = tmp_path / "events.csv"
        events.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), "utf-8")
        arguments = [command, "-e", spec, str(events), *map(str, options)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run


@pytest.fixture
def texts(invoke, tmp_path):
    """The words in the picture of a spec."""

    def draw(spec, rows):
        assert invoke("plot", spec, rows, "-o", tmp_path / "out.svg").exit_code == 0
        nodes = ElementTree.parse(tmp_path / "out.svg").iter("{http://www.w3.org/2000/svg}text")
        return [node.text for node in nodes]

    return draw


def survey_of(spec, events, batch):
    spec = parse(spec)
    reader = EventReader(spec)
    starts = range(0, len(events), batch)
    return PlotData(spec, (reader.read_objects(events[start : start + batch]) for start in starts))


def test_fit_prints_a_line_to_paste_and_takes_rows_as_keys(invoke):
    rows = [("id", "k", "m"), *((i, 7 * i % 23 + 40 * (i % 2), 70) for i in range(40))]
    by_row = invoke("fit", f"counts k of m; {MODEL}", rows, "--components", 2)
    by_key = invoke("fit", f"counts k of m; by id; {MODEL}", rows, "--components", 2)
    assert by_row.stdout == by_key.stdout
    assert "each row" in by_row.stderr
    assert parse(by_row.stdout + "report mean").prior.weights == pytest.approx([0.5, 0.5], abs=0.02)


def test_fit_fails_on_a_single_key(invoke):
    result = invoke("fit", MODEL, [(1,), (0,), (1,)])
    assert (result.exit_code, result.stdout) == (1, "")
    assert "a single key" in result.stderr


def test_fit_needs_no_prior_report_or_times_and_says_when_it_is_unsure(invoke):
    rows = [("id", "k", "m"), *((i, k, 100) for i, k in enumerate([28, 38, 22, 33]))]
    result = invoke("fit", "counts k of m; by id; window 1m; forget after 1d", rows)
    assert (result.exit_code, result.stdout[:11]) == (0, "prior Beta(")
    assert "weakly determined" in result.stderr


def test_other_priors_are_drawn_with_their_posteriors(invoke, tmp_path):
    out = tmp_path / "out.svg"
    invoke("plot", "prior uniform", [(1,), (1,), (0,)], "-o", out, "--prior", "Beta(2, 5)")
    for text in ("Beta(1, 1)", "Beta(2, 5)", "mean 60%", "mean 40%"):
        assert f">{text}<" in out.read_text()
    wrong = invoke("plot", "prior uniform", [(1,)], "-o", out, "--prior", "Beta(2)")
    assert (wrong.exit_code, wrong.stderr[:10]) == (2, "--prior:1:")


@pytest.mark.parametrize("scale", [1, 10**8])
def test_one_key_gets_its_update_its_predictions_and_its_history(texts, scale):
    rows = [("k", "m"), (2, 3), (18 * scale, 27 * scale)]
    found = texts("counts k of m; prior jeffreys; report predictive M=7, interval level=80%", rows)
    assert {"prior", "likelihood", "posterior", "predictive", "The next 7 events"} <= set(found)
    assert "Mean and 80% interval over time" in found
    assert ("zoomed out" in found) == (scale > 1)


def test_arms_are_overlaid_and_their_names_stay_text(texts):
    rows = [("arm", "k", "m"), ("_old", 7, 13), ("$a_1$ <b>", 10, 13)]
    found = texts(f'counts k of m; compare arm baseline "_old"; {MODEL}', rows)
    assert "_old (baseline): 7 of 13, P(best) 11.8%" in found
    assert "$a_1$ <b>: 10 of 13, P(best) 88.2%" in found


def test_many_keys_are_ranked_and_the_middle_is_left_out(texts):
    rows = [("id", "k", "m"), *((f"s{i}", i, 100) for i in range(100))]
    found = texts(f"counts k of m; by id; {MODEL}", rows)
    shown = [int(text[1:]) for text in found if text[0] == "s" and text[1:].isdigit()]
    assert shown == [*range(99, 79, -1), *range(19, -1, -1)]
    assert "… 60 more …" in found


def test_no_events_draws_the_prior_as_a_png(invoke, tmp_path):
    assert invoke("plot", MODEL, [], "-o", tmp_path / "out.png").exit_code == 0
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_another_format_is_refused(invoke, tmp_path):
    result = invoke("plot", MODEL, [(1,)], "-o", tmp_path / "out.jpg")
    assert result.exit_code == 2
    assert ".png or .svg" in result.stderr


def test_without_matplotlib_it_says_what_to_install(invoke, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = invoke("plot", MODEL, [(1,)], "-o", tmp_path / "out.png")
    assert result.exit_code == 1
    assert "bbstream[plot]" in result.stderr


def test_a_long_history_is_short_and_exact():
    outcomes = np.arange(200_000) % 3 == 0
    places, successes, _ = survey_of(MODEL, outcomes, batch=7_000).histories[()]
    assert len(places) < 500
    assert places[-1] == len(outcomes)
    assert successes.tolist() == np.ceil(places / 3).tolist()


def test_a_fading_history_ends_at_the_engines_counts_in_any_order():
    times = np.random.default_rng(0).permutation(5_000).tolist()
    events = [{"t": 1767225600 + time, "value": time % 4 == 0} for time in times]
    data = survey_of(f"time t; decay halflife 1m; {MODEL}", events, batch=900)
    history, [latest] = data.histories[()], data.latest
    assert len(history.positions) < 700
    assert history.successes[-1] == pytest.approx(latest.successes)
    assert history.failures[-1] == pytest.approx(latest.failures)


def test_thinning_windows_keeps_an_outage():
    events = [{"t": 1767225600 + time, "value": time != 2_345} for time in range(5_000)]
    history = survey_of(f"time t; window 1s; {MODEL}", events, batch=5_000).histories[()]
    assert len(history.positions) < 1_300
    assert history.failures.sum() == 1


def test_hopping_windows_end_with_a_full_one(texts):
    rows = [("t", "value"), *((1767225600 + time, 1) for time in range(600))]
    found = texts(f"time t; window 5m every 1m; {MODEL}", rows)
    assert any("300 of 300 in the last window" in text for text in found)


def test_each_named_outcome_has_its_own_history():
    spec = f"success ms < 3 as fast; success ms < 8 as served; {MODEL}"
    histories = survey_of(spec, [{"ms": ms} for ms in range(10)], 4).histories
    assert {key: each.successes[-1] for key, each in histories.items()} == {
        ("fast",): 3,
        ("served",): 8,
    }


@pytest.mark.parametrize("command", ["plot", "fit"])
def test_events_from_the_future_are_logged_as_rejected(command, invoke, tmp_path):
    rows = [("t", "k", "a", "b"), ("2026-01-01", "x", 1, 2), ("2926-01-01", "x", 2, 4)]
    options = ["-o", tmp_path / "out.svg"] if command == "plot" else []
    result = invoke(command, f"counts a of b cumulative; by k; time t; {MODEL}", rows, *options)
    assert "1 accepted, 0 filtered, 1 rejected" in result.stderr
