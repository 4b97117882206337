import numpy as np
import pytest

from bbstream import parse
from bbstream.bayes.burning import FAST_BURNS
from bbstream.explanation.builtins import delay, false_alarms
from bbstream.simulation import Phase, Scenario, simulate
from bbstream.simulation.result import waits
from bbstream.spec.builtins import BUILTINS
from bbstream.spec.durations import UNITS
from tests.explanation.test_explain import explain

MINUTE, HOUR = UNITS["m"], UNITS["h"]
BASE = "window {}; objective {}; prior jeffreys; report mean; alert page when burning fast"


def simulated(window, traffic, errors, hours, runs):
    spec = parse(BASE.format(window, "99.9%"))
    phases = Phase(0, (0.9995,)), Phase(6 * HOUR, (1 - errors,))
    step = spec.window.step
    scenario = Scenario(
        duration=hours * HOUR, step=step, phases=phases, traffic=(traffic / MINUTE,)
    )
    pages = simulate(spec, scenario, runs, seed=1).alerts["page"].pages
    return pages, BUILTINS["burning fast"].spans(spec.window)


def test_it_says_how_soon_and_how_often_falsely_for_each_objective():
    objectives = '99.9%; by s; objective 80% for s == "batch"'
    text = explain(BASE.format("1m", objectives) + "; alert silent when gone quiet")
    for words in [
        "90% sure that over 1.44% failed in 1h, or 95% sure that over 0.6% failed in 6h",
        "A total outage typically fires it after 14m, 3m, 2m and 1m, at 0.1, 1, 10 and 100",
        "falsely about once a year at the worst traffic, near 0.4 a minute",
        "For an objective of 80%, it must be 90% sure that over 60% failed in 1h",
        "A steady key that stops typically fires it after 2h 59m, 19m, 7m and 7m",
    ]:
        assert words in text


@pytest.mark.parametrize("window", ["1s", "1d"])
def test_any_step_can_be_explained(window):
    others = "; alert t when burning slowly; alert s when gone quiet"
    assert explain(BASE.format(window, "99.999%") + others).count("typically") == 5


@pytest.mark.parametrize(("traffic", "errors"), [(1, 1), (10, 0.05)])
def test_the_delay_is_near_the_simulated_median(traffic, errors):
    pages, spans = simulated("1m", traffic, errors, hours=7, runs=40)
    worked_out = delay(FAST_BURNS, spans, MINUTE, 0.001, traffic, errors)
    assert worked_out == pytest.approx(np.median(waits(pages, 6 * HOUR)), rel=0.2, abs=MINUTE)


def test_the_false_alarms_are_near_those_of_drawn_failures():
    """Draws 300 years of a healthy key's failures, and applies the rule at each."""
    random, spans = np.random.default_rng(1), [m * MINUTE for m in (1, 5, 30, 60, 360)]
    years, traffic = 300, 0.4
    times = np.cumsum(random.exponential(MINUTE / (traffic * 0.0005), int(years * 105.12)))
    successes = random.poisson(np.diff([0, *spans]) / MINUTE * traffic, (len(times), 5)).cumsum(1)

    def counts(place):
        failures = np.arange(1, len(times) + 1) - np.searchsorted(times, times - spans[place])
        return successes[:, place].astype(float), failures.astype(float)

    fires = np.any([burn.holds(counts, np.full(len(times), 0.001)) for burn in FAST_BURNS], axis=0)
    (worked_out,) = false_alarms(FAST_BURNS, spans, 0.001, np.array([traffic]))
    assert worked_out == pytest.approx(fires.sum() / years, rel=0.35)
