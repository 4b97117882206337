"""The state behind `usual`: it is bounded, and nothing but a key's own events moves it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bbstream.errors import BbstreamError
from tests.engine.driver import Driver, Event, pick

HOUR, DAY = 3600, 86_400
ALERTS = "alert dip when below usual over {0}; alert rise when above usual over {0}"


def spec(window="6h", span="14d", more=""):
    return f"""by k; time t; window {window} grace 0s; prior uniform; {more}
        report usual over {span} as usual; {ALERTS.format(span)}"""


def traffic(seed, step, steps, keys="ab"):
    """Each key has outages and silences, and some silences outlast a span."""
    random, events = np.random.default_rng(seed), []
    for key in keys:
        time = 0
        for _ in range(steps):
            time += step * random.choice([1, 3, 70], p=[0.9, 0.09, 0.01]).item()
            failing = random.choice([0.1, 0.95], p=[0.93, 0.07])
            outcomes = random.random(random.integers(1, 30)) > failing
            events += [Event(int(each), (key,), time) for each in outcomes]
    return sorted(events, key=lambda event: event.time)


def steady(times, key="a", failures=1):
    return [Event(int(n >= failures), (key,), time) for time in times for n in range(20)]


def judged(reports, key=None):
    chosen = [r for r in reports if r["n"] and key in (None, r["key"]["k"])]
    return pick(chosen, "key", "window", "usual", "alerts")


def whole(text, events):
    driver = Driver(text)
    return driver.feed(*events) + driver.finish()


SHAPES = [
    ("6h", 6 * HOUR, "14d"),
    ("12h every 6h", 6 * HOUR, "7d"),
    ("1d", DAY, "150d"),
    ("10m", 600, "5h"),
    ("20m", 1200, "30d"),
    ("7h", 7 * HOUR, "21d"),
]


@settings(max_examples=5)
@given(st.sampled_from(SHAPES), st.integers(0, 1000), st.data())
def test_batches_and_restarts_change_no_digit(shape, seed, data):
    window, step, span = shape
    events, text = traffic(seed, step, 70), spec(window, span)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(events)), min_size=3, max_size=12)))
    driver = Driver(text, live=True)
    for first, stop in zip([0, *cuts], [*cuts, None], strict=True):
        driver.feed(*events[first:stop])
        (driver.restart if data.draw(st.booleans()) else driver.commit)()
        saved = {name: value for name, value in driver.engine.snapshot().items() if "usual" in name}
        assert saved == {name: value for name, value in driver.store.items() if "usual" in name}
    driver.finish()
    assert judged(driver.reports) == judged(whole(text, events))


@pytest.mark.parametrize(("window", "step", "span"), SHAPES)
def test_neither_other_keys_nor_reports_of_empty_windows_change_a_digit(window, step, span):
    events = traffic(1, step, 80, keys="abc")
    alone = whole(spec(window, span), [each for each in events if each.key == ("a",)])
    among = whole(spec(window, span, f"report n over {100 * step}s"), events)
    assert any(report["usual"] for report in alone)
    assert judged(among, "a")[: len(judged(alone)) - 1] == judged(alone)[:-1]


def test_peeking_and_recalling_agree_with_the_reports_and_change_nothing():
    driver = Driver(spec("1h"), live=True)
    driver.feed(*steady(range(0, 30 * HOUR, HOUR)), *steady([30 * HOUR], failures=18))
    before = driver.engine.snapshot()
    [recalled] = (row for batch in driver.engine.recall() for row in batch.frame.to_dicts())
    assert recalled["usual"] == driver.reports[-1]["usual"]
    peeked = [judged(driver.engine.peek(key).drain_dicts()) for key in (None, ("a",))]
    assert driver.engine.snapshot() == before
    assert peeked == [judged(driver.feed(*steady([31 * HOUR])))] * 2
    assert driver.reports[-1]["alerts"]["dip"] == "firing"


def test_usual_is_a_live_edit_and_each_span_has_its_own_past():
    plain = "by k; time t; window 1h grace 0s; prior uniform; report mean"
    driver = Driver(plain, live=True)
    driver.feed(*steady(range(0, 10 * HOUR, HOUR)))
    driver.edit(f"{plain}, usual over 7d as week")
    reports = driver.feed(*steady(range(10 * HOUR, 18 * HOUR, HOUR)))
    assert [bool(each) for each in pick(reports, "week")] == [False] * 6 + [True] * 2

    driver.restart(f"{plain}, usual over 7d as week, usual over 1d as day")
    [report] = driver.feed(*steady([18 * HOUR]))
    assert report["week"]["mean"] == pytest.approx(0.95, abs=0.01)
    assert report["day"] is None

    driver.edit(plain)
    driver.commit()
    assert not [name for name in driver.store if "usual" in name]


@pytest.mark.parametrize("span", ["14d", "3650d"])
def test_a_keys_state_is_bounded_however_long_the_span(span):
    driver = Driver(spec("1h", span), live=True)
    driver.feed(*(Event(hour % 3 > 0, ("a",), hour * HOUR) for hour in range(0, 24 * 30, 11)))
    sizes = [len(value) for name, value in driver.engine.snapshot().items() if "usual" in name]
    assert len(sizes) <= 4
    assert sum(sizes) < 3000


@pytest.mark.parametrize(("more", "days"), [("", 9), ("forget after 1d", 2)])
def test_a_silent_keys_past_leaves_the_state(more, days):
    driver = Driver(spec("6h", "7d", more), live=True)
    driver.feed(*steady(range(0, 3 * DAY, 6 * HOUR), "gone"))
    for day in range(3, 4 + days):
        driver.commit()
        driver.feed(*steady([day * DAY]))
    driver.commit()
    assert not [name for name in driver.store if "usual" in name and "gone" in name]
    driver.feed(*steady([(4 + days) * DAY], "gone"))
    assert driver.finish()[-1]["usual"] is None


def test_keys_that_only_usual_remembers_count_towards_the_limit():
    driver = Driver(spec("1h"), live=True, max_keys=3)
    for number, key in enumerate("abcd"):
        driver.feed(Event(1, (key,), number * DAY))
    assert len(driver.reasons) == 1
    driver.live = False
    driver.restart()
    driver.feed(Event(1, ("e",), 5 * DAY))
    driver.finish()
    with pytest.raises(BbstreamError, match="more than 3 keys"):
        driver.feed(Event(1, ("f",), 6 * DAY))


def test_the_stretches_of_many_quiet_keys_are_judged_together_as_each_is_alone():
    def events(key):
        """After ten hours, most of a window's few events fail, which no one window proves."""
        failing = [1, 0] * 30 + [4 + int(key) % 2] * 12
        return [
            Event(int(n >= failures), (key,), window * 600)
            for window, failures in enumerate(failing)
            for n in range(6 + int(key) // 2)
        ]

    text, keys = spec("10m", "1d"), "012345"
    alone = {key: judged(whole(text, events(key))) for key in keys}
    together = whole(text, [event for key in keys for event in events(key)])
    assert {key: judged(together, key) for key in keys} == alone
    firing = [usual for *_, usual, alerts in judged(together) if alerts["dip"] == "firing"]
    assert firing[0]["p"] > 1e-4
