import numpy as np
import pytest

from bbstream.bayes.usual_departure import Judge
from bbstream.explanation.usual import MEAN, WANDER, fewest_to_fire, learnt, windows_to_fire
from bbstream.spec.durations import UNITS
from tests.explanation.test_explain import explain
from tests.test_usual import run

BASE = "window {}; prior jeffreys; report mean; alert a when {}"
HOUR, WEEK = UNITS["h"], 7 * UNITS["d"]


def test_it_says_what_is_needed_what_fires_it_and_how_often_falsely():
    text = explain(BASE.format("15m", "below usual"))
    for words in [
        "A key needs 2h of history",
        "After 4 days it allows for the time of day",
        "One window must have a chance under 1 in 290,000",
        "One window fires it with 7, 10, 34 and 238 failures",
        "A rise to 100% failures typically fires it after 15m, 15m, 15m and 15m",
        "fires it falsely about once in 4.1 years",
    ]:
        assert words in text


@pytest.mark.parametrize(
    ("window", "span"), [("1s", "14d"), ("1d", "2d"), ("1h every 5m", "1h"), ("7d", "700d")]
)
def test_any_window_and_span_can_be_explained(window, span):
    text = explain(BASE.format(window, f"above usual over {span}"))
    assert text.count("successes typically fires it") == 3


def test_a_span_of_one_window_asks_for_what_a_key_can_have():
    text = explain(BASE.format("1d", "below usual over 1d"))
    assert "2 windows of 1d in the last 2d" in text


@pytest.mark.parametrize("trials", [100, 10_000])
def test_the_figures_are_near_those_of_drawn_keys(trials):
    """Half of the keys have one bad window at the end, and half a rate of 10% from a day before."""
    judge, usual = Judge.of(HOUR, HOUR, WEEK), learnt(trials, 168)
    random, fewest = np.random.default_rng(1), fewest_to_fire(judge, trials, usual)
    bad = random.binomial(trials, MEAN * random.lognormal(0, WANDER**0.5, (60, 200)))
    bad[:15, -1], bad[15:30, -1] = 0.7 * fewest, 1.3 * fewest
    bad[30:, -24:] = random.binomial(trials, 0.1, (30, 24))
    firing = run(bad, trials, span="7d")["dip"]
    assert firing[:15, -1].mean() < 0.2 < 0.7 < firing[15:30, -1].mean()
    waits = firing[30:, -24:].argmax(axis=1) + 1
    assert windows_to_fire(judge, trials, usual, 0.1, 24) == pytest.approx(np.median(waits), abs=1)
