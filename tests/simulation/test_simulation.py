"""`simulate`, on specs whose odds can be worked out by hand."""

import json
import math
import shlex

import pytest
from click.testing import CliRunner
from scipy import stats

from bbstream import parse
from bbstream.cli import main
from bbstream.engine import batch
from bbstream.simulation import AlertTimes, Result, read_scenario, runs, simulate
from bbstream.simulation.result import describe
from bbstream.spec.durations import UNITS

BASE = "prior uniform; report mean\n"
ANY_FAILURE = "alert a when failures > 0"
ARMS = 'compare arm in ("A", "B") baseline "A"\n'
DAY = 86_400


def invoke(spec, options):
    return CliRunner().invoke(main, ["simulate", "-e", BASE + spec, *shlex.split(options)])


def simulated(spec, options):
    result = invoke(spec, options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def alert(spec, options):
    return simulated(spec, options)["alerts"]["a"]


def about(share, runs=2000):
    return pytest.approx(share, abs=4 * math.sqrt(share * (1 - share) / runs))


def test_failures_come_as_a_poisson_process():
    found = simulated(ANY_FAILURE, "--rate 98% --traffic 10/d --for 6d --runs 2500")
    fired = about(1 - math.exp(-1.2))
    alerts = {"a": {"fired": fired, "pages": fired, "median_seconds": 4 * DAY}}
    assert found == {"runs": 2500, "alerts": alerts, "require": None}


def test_a_seed_fixes_the_figures():
    options = "--rate 98% --traffic 10/d --for 3d --seed "
    first, again, other = (simulated(ANY_FAILURE, options + seed) for seed in "112")
    assert first == again != other


def test_each_return_to_firing_is_a_page():
    found = alert(f"window 1m; {ANY_FAILURE}", "--rate 99% --traffic 50/m --for 10m --runs 1000")
    bad = 1 - math.exp(-0.5)
    assert found["pages"] == pytest.approx(bad + 9 * bad * (1 - bad), abs=0.12)


def test_a_return_from_silence_is_no_page():
    found = alert(f"window 1m; {ANY_FAILURE}", "--rate 0 --traffic 1/m --for 1h --runs 20")
    assert found["pages"] == 1


def test_time_passes_with_no_traffic():
    spec = "window 1m; report n over 1d; alert a when n over 30m == 0"
    found = alert(spec, "--rate 1 --traffic 2/d --for 8h --runs 100")
    assert found["fired"] == about(1 - math.exp(-2 * 7.5 / 24), 100)


def test_spans_and_streaks_time_the_page_from_the_change():
    spec = "window 1m offset 7s grace 20s; alert a when mle over 10m < 55% for 3m"
    found = alert(spec, "--rate 1 --then 0 --at 1h --traffic 1e4/m --for 2h --runs 5")
    assert found == {"fired": 1, "pages": 1, "median_seconds": 7 * 60}


def test_a_change_or_an_end_within_a_step_cuts_it():
    options = "--rate 1 --then 0 --at 6h --traffic 1e6/d --for 12h --runs 5"
    found = alert("alert a when mle > 49% and mle < 51% and n < 510000", options)
    assert found == {"fired": 1, "pages": 1, "median_seconds": DAY / 4}


def test_a_window_holds_its_own_share_of_a_step():
    spec = "window 90s every 1m; alert a when n > 1.51e6"
    options = "--rate 1 --traffic 1e6/m --for 5m --runs 5 --require 'n > 490000 and n < 1.01e6'"
    found = simulated(spec, options)
    assert (found["alerts"]["a"]["fired"], found["require"]) == (0, 1)


def test_units_enter_the_counts_after_within():
    spec = f'per user; trial t == "a"; success t == "b" within 7d; time ts; {ANY_FAILURE}'
    options = "--rate 1 --then 0 --at 2d --traffic 100/d --runs 5 --for "
    assert alert(spec, options + "9d")["fired"] == 0
    assert alert(spec, options + "12d")["median_seconds"] == 8 * DAY


def test_decay_fades_between_looks():
    spec = "decay halflife 1h; alert a when mle < 30%"
    options = "--rate 1 --then 0 --at 12h --traffic 1e5/h --for 15h --every 1h --runs 3"
    assert alert(spec, options)["median_seconds"] == 2 * 3600


def test_burstiness_scatters_each_steps_rate():
    options = "--rate 80% --traffic 1e9/d --for 1d --burstiness 0.1 --runs 2000"
    assert alert("alert a when mle < 70%", options)["fired"] == about(stats.beta.cdf(0.7, 7.2, 1.8))


def test_the_key_chooses_the_objective():
    spec = 'by a, b; objective 99%; objective 50% for b == "x"; alert a when burn > 1 and a != "y"'
    options = "--rate 90% --traffic 1e4/d --for 1d --runs 3 "
    keys = ("", "--key b=x", "--key b=z a=y")
    assert [alert(spec, options + key)["fired"] for key in keys] == [1, 0, 0]


def test_an_alert_counts_for_any_arm(monkeypatch):
    monkeypatch.setattr(runs, "_KEYS_PER_ENGINE", 4)
    options = "--rate 1 A=0 --then B=0 --at 1d --traffic 99/d --for 2d --runs 5 --require 'mle < 1'"
    found = simulated(ARMS + ANY_FAILURE, options)
    assert found["alerts"]["a"] == {"fired": 1, "pages": 2, "median_seconds": DAY}
    assert found["require"] == 1


@pytest.mark.parametrize(
    ("spec", "condition", "share"),
    [
        ("", "failures == 0", math.exp(-1)),
        (ANY_FAILURE, 'alerts.a == "ok"', math.exp(-1)),
        (ARMS, "failures == 0", math.exp(-1)),  # the baseline is not judged
        ("window 1m", "failures == 0", math.exp(-0.4)),  # the last two windows are
        ("window 3m every 1m", "failures == 0", math.exp(-0.6)),
        ("window 1m", "failures over 3m == 0", math.exp(-0.8)),
    ],
)
def test_a_gate(spec, condition, share):
    options = f"--rate 99% --traffic 20/m --for 5m --runs 1000 --require '{condition}'"
    assert simulated(spec, options)["require"] == about(share, 1000)


@pytest.mark.parametrize("traffic", ["A=9/m B=0/m", "A=0/m B=9/m", "0/m"])
def test_a_gate_stays_closed_if_an_arm_has_no_traffic(traffic):
    options = f"--rate 1 --traffic {traffic} --for 5m --runs 3 --require 'failures == 0'"
    assert simulated(ARMS, options)["require"] == 0


def test_conditions_mean_the_same_in_large_batches(monkeypatch):
    spec = """window 1m; alert a when (n > 9 and mle < 1) or (not mle > 0.4 and n over 3m < 3)
        until n == 0 or (mle == 1 and mean over 2m > 0.7)"""
    found = []
    for many in (1, 10**9):
        monkeypatch.setattr(batch, "_MANY_REPORTS", many)
        found.append(alert(spec, "--rate 60% --traffic 1/m --for 1h --runs 20"))
    assert found[0] == found[1]
    assert found[0]["pages"] > 1


def test_it_opens_no_input_or_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = 'from file "in"; to file "out"; alerts to file "${UNSET}"; parse as logfmt\n'
    assert alert(spec + ANY_FAILURE, "--rate 0 --traffic 99/d --for 1d --runs 2")["fired"] == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("", "--rate 95", "--rate: `95` is not a share"),
        ("", "--rate 1 --rate 0", "--rate is given twice"),
        ("", "--rate A=1", "no `compare`"),
        (ARMS, "--rate A=1", "no value for B"),
        (ARMS, "--rate 1 --traffic b=1/m", "no arm b. The spec lists A, B"),
        ("compare arm", "--rate 1", "lists no arms"),
        (ARMS, "--rate 1 --traffic B=30", "Write 30/m"),
        (ARMS, "--rate 1 --traffic B=1e30/s", "the limit"),
        ("", "--rate 1 --then 0", "go together"),
        ("", "--rate 1 --then 0 --at 2d", "shorter than --for"),
        ("", "--rate 1 --every 0s", "longer than 0"),
        ("", "--rate 1 --every 1ms", "steps of 1ms"),
        ("window 5m", "--rate 1 --every 1h", "looks every 5m"),
        ("", "--rate 1 --burstiness 1", "under 1"),
        ("", "--rate 1 --users 9", "--users and --likeness go together"),
        ("per user", "--rate 1 --users 9 --likeness 0.1", "counts once"),
        ("", "--rate 1 --drift 0 --then 0 --at 1h", "Give one"),
        ("", "--rate 1 --past 1d", "is for a spec with `window`"),
        (ARMS, "--rate 1 --ramp C=1/m", "no arm C"),
        ("", "--rate 1 --ramp 1e30/s", "the limit"),
        ("by shop", "--rate 1 --key shap=a", "one of shop"),
        ("", "--rate 1 --require 'meen > 0'", "did you mean `mean`?"),
    ],
)
def test_a_bad_option_is_named(spec, options, message):
    result = invoke(f"{spec}\n{ANY_FAILURE}", f"--traffic 1/m --for 1d {options}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_spec_with_no_alert_needs_a_gate():
    assert "nothing to simulate" in invoke("", "--rate 1 --traffic 1/m --for 1d").stderr


def test_progress_rises_to_the_end():
    spec, seen = parse(BASE + ANY_FAILURE), []
    scenario = read_scenario(spec, rates=["0.5"], traffic=["99/d"], duration=4 * UNITS["d"])
    simulate(spec, scenario, 2, on_progress=seen.append)
    assert seen == [0.25, 0.5, 0.75, 1]


def test_sentences_carry_the_monte_carlo_error():
    day = UNITS["d"]
    scenario = read_scenario(parse(BASE), rates=["1"], traffic=["1/d"], duration=100 * day)
    alerts = {
        "often": AlertTimes([[run * day] for run in range(1, 101)], []),
        "never": AlertTimes([[]] * 100, []),
    }
    assert list(describe(Result(100, alerts, 90, 0), scenario))[1:] == [
        "`often` fired in 100.0% of runs (97.5% to 100.0%).",
        "  The median time from the start was 50.5d (40d to 61d).",
        "`never` fired in 0.0% of runs (0.0% to 2.5%).",
        "The gate passed 90.0% of runs (83.0% to 94.7%).",
    ]


OUTCOMES = "success a as up; success b as fast\n"


def test_each_outcome_and_arm_takes_the_most_particular_rate():
    spec = parse(BASE + OUTCOMES + ARMS)
    rates = ["0.1", "fast=0.2", "B=0.3", "up.B=0.4"]
    scenario = read_scenario(spec, rates=rates, traffic=["1/m"], duration=UNITS["d"])
    assert dict(zip(scenario.keys, scenario.phases[0].rates, strict=True)) == {
        ("up", "A"): 0.1,
        ("up", "B"): 0.4,
        ("fast", "A"): 0.2,
        ("fast", "B"): 0.3,
    }


def test_a_specs_own_gate_is_simulated_on_its_outcomes():
    spec = f'{OUTCOMES}require failures == 0 for outcome == "fast"'
    options = "--traffic 100/d --for 1d --runs 2000 --rate 50% fast=99%"
    assert simulated(spec, options)["require"] == about(math.exp(-1))
    assert "which has" in invoke(spec, f"{options} --key outcome=slow").stderr


def test_a_built_in_alert_is_simulated():
    spec = "window 1m; objective 99.9%; alert a when burning fast"
    found = alert(spec, "--rate 99.99% --then 50% --at 1h --traffic 60/m --for 2h --runs 5")
    assert (found["fired"], found["pages"], found["median_seconds"]) == (1, 1, 60)


def test_a_ramp_and_a_drift_move_steadily_to_their_ends():
    """B's traffic falls as its rate rises, so its pooled rate is a third, and not a half."""
    spec = f"""{ARMS}require n > 0.99e6 and n < 1.01e6 and mle > 33% and mle < 33.7%
        alert a when arm == "A" and mle == 0 and n > 3.98e6 and n < 4.02e6"""
    options = "--rate 0 --drift B=1 --traffic 4e6/d B=2e6/d --ramp B=0/d --for 1d --runs 3"
    found = simulated(spec, options)
    assert (found["require"], found["alerts"]["a"]["fired"]) == (1, 1)


def test_a_burst_lasts_its_whole_step_under_a_ramp():
    options = "--rate 80% --traffic 1e9/d --ramp 2e9/d --for 1d --burstiness 0.1 --runs 2000"
    assert alert("alert a when mle < 70%", options)["fired"] == about(stats.beta.cdf(0.7, 7.2, 1.8))


def test_the_users_of_a_run_stay_and_have_the_given_likeness():
    """With endless trials, the rate of one user is 50% ± 30%, whose variance is 0.36 * 0.25."""
    spec = "alert a when mle > 79% and mle < 81% or mle > 19% and mle < 21%"
    assert (
        alert(spec, "--rate 50% --traffic 1e6/d --for 3d --users 1 --likeness 0.36")["fired"] == 1
    )
    options = "--rate 30% --traffic 1e6/d --for 2d --users 400 --likeness 0.2 --runs 2000"
    spread = math.sqrt(0.2 * 0.3 * 0.7 / 400)
    assert alert(f"alert a when n > 1.5e6 and mle > {0.3 + spread}", options)["fired"] == about(
        0.16
    )


RAMP = (
    "--rate 4% --drift 12% --traffic A=1900/d B=100/d --ramp A=100/d B=1900/d --for 10d --runs 100"
)
WINNER = f"{ARMS}alert a when anytime_difference.low > 0\n"


def test_the_gates_ramp_check_is_simulated_if_events_have_times():
    gate = f"{ARMS}require anytime_difference.low > 0\n"
    assert simulated(gate, RAMP)["require"] > 0.5
    assert simulated(f"{gate}time ts", RAMP)["require"] < 0.05


def test_usual_learns_from_a_healthy_past():
    spec = "window 1h; alert a when below usual over 3d"
    options = "--rate 95% --traffic 1000/h --burstiness 0.005 --for 4h --runs 20"
    drop = f"{options} --then 60% --at 1h"
    assert alert(spec, options)["fired"] < 0.2
    assert alert(spec, drop) == {"fired": 1, "pages": 1, "median_seconds": 3600}
    assert alert(spec, f"{drop} --past 0s")["fired"] == 0


def test_the_past_fills_spans_and_pages_nobody():
    spec = "window 1m; alert a when n over 1h > 5000"
    found = alert(spec, "--rate 1 --traffic 100/m --for 5m --past 2h --runs 5")
    assert found == {"fired": 1, "pages": 1, "median_seconds": 60}


def test_stratify_keeps_a_ramp_from_making_a_winner():
    assert alert(WINNER, RAMP)["fired"] > 0.5
    assert alert(f"{WINNER}stratify every 1d", RAMP)["fired"] < 0.05


def test_cluster_keeps_returning_users_from_making_a_winner():
    options = "--rate 30% --traffic 5000/d --for 3d --users 50 --likeness 0.2 --runs 100"
    assert alert(WINNER, options)["fired"] > 0.2
    assert alert(f"{WINNER}cluster by user", options)["fired"] < 0.05
