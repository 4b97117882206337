import pytest

from bbstream import BbstreamError
from tests.engine.driver import Driver, Event, batch, pick

LOW = "prior uniform; report mean; emit every event\nalert low when mean < 0.4 for 2 reports"
BAD, GOOD = Event(0), Event(1)


def states(reports, name="low"):
    return [report["alerts"][name] for report in reports]


def test_only_changes_to_and_from_firing_are_sent():
    driver = Driver(LOW)
    driver.feed(BAD, BAD, BAD, GOOD, GOOD, GOOD)
    assert states(driver.reports) == ["pending", "firing", "firing", "firing", "ok", "ok"]
    assert pick(driver.alerts, "alert", "previous", "state", "n") == [
        ("low", "pending", "firing", 2),
        ("low", "firing", "ok", 5),
    ]


def test_null_never_fires():
    driver = Driver("prior uniform; report mean\nalert odd when not map > 0.5")
    assert states(driver.finish(), "odd") == ["ok"]


def test_an_unchanged_alert_keeps_its_state_through_an_edit_and_a_restart():
    driver = Driver(LOW, live=True)
    driver.feed(BAD, BAD)
    assert states(driver.edit(LOW + "\nreport se")) == ["firing"]
    driver.restart(LOW + "\nreport map")
    assert states(driver.drain() + driver.feed(BAD)) == ["firing", "firing"]
    assert len(driver.alerts) == 1


def test_a_re_report_does_not_advance_the_count():
    driver = Driver(LOW, live=True)
    driver.feed(BAD)
    assert states(driver.edit(LOW + "\nreport se")) == ["pending"]


def test_a_changed_alert_starts_afresh_and_ends_the_old_page():
    driver = Driver(LOW, live=True)
    driver.feed(BAD, BAD, BAD)
    assert states(driver.edit(LOW.replace("0.4", "0.39"))) == ["pending"]
    assert pick(driver.alerts, "state") == ["firing", "pending"]
    assert driver.engine.firing["low"] == 0


def test_another_arms_events_do_not_advance_the_count():
    driver = Driver("compare arm; " + LOW)
    driver.feed(Event(0, ("a",)), Event(1, ("b",)), Event(1, ("b",)))
    assert states(r for r in driver.reports if r["key"] == {"arm": "a"}) == ["pending"] * 3


def test_silence_is_never_an_all_clear_even_if_the_prior_would_agree():
    driver = Driver(
        "time t; window 1m; prior uniform; report mean\n"
        "alert low when mean < 0.4; alert lowish when mean < 0.6; alert thin when n < 5"
    )
    driver.feed(Event(0, time=10), Event(1, time=310))
    assert [list(report["alerts"].values()) for report in driver.finish()] == [
        ["firing", "firing", "firing"],
        ["no_data", "no_data", "firing"],
        ["ok", "ok", "firing"],
    ]


def test_the_end_of_the_input_is_not_silence():
    driver = Driver("by k; time t; window 1m; prior uniform; report mean; alert silent when n == 0")
    driver.feed(Event(1, ("a",), 10), Event(1, ("b",), 70))
    assert pick(driver.finish(), "n") == [1, 1]


def test_a_silent_arm_takes_no_part_in_the_comparison():
    driver = Driver(
        "compare arm; time t; window 1m; prior uniform; report p_best; alert s when n == 0"
    )
    driver.feed(Event(1, ("a",), 10), Event(0, ("b",), 70), Event(0, ("b",), 130))
    assert pick(driver.finish(), "key", "p_best")[1:3] == [
        ({"arm": "a"}, None),
        ({"arm": "b"}, None),  # it has nobody to beat
    ]


def minutes(alert, *outcomes, key="a"):
    """One string of outcomes a minute, and the driver after they have all been reported."""
    driver = Driver(
        f"by k; time t; window 1m grace 0s; prior uniform; report mean\n{alert}", live=True
    )
    for minute, text in enumerate(outcomes):
        driver.feed(*(Event(int(outcome), (key,), 60 * minute) for outcome in text))
        driver.restart()
    driver.feed(Event(None, (key,), 60 * len(outcomes)))
    return driver


@pytest.mark.parametrize(
    ("alert", "outcomes", "expected"),
    [
        ("mle < 0.5 until mle > 0.8", ["0", "", "", "01", "1"], "firing firing firing ok"),
        # The prior alone would meet `until`.
        ("mle < 0.5 until mean > 0.4", ["0", "", "1"], "firing firing ok"),
        ("failures > 0 until successes > 0", ["0", "01", "1"], "firing firing ok"),
        ("mle < 0.5 for 2m until mle > 0.8", ["0", "01", "0", "0"], "pending ok pending firing"),
        ("mle over 3m < 0.5 for 3m", ["0", "", "", ""], "pending pending firing no_data"),
        ("mle over 3m < 0.5 and mean < 0.9", ["0", "", "1"], "firing no_data ok"),
        ("mle over 3m < 0.5 or mean < 0.1", ["0", "", "1"], "firing firing ok"),
        ("n == 0 and n over 9m > 0 for 2m", ["1", "", "", "1"], "ok pending firing ok"),
    ],
)
def test_spans_for_and_until(alert, outcomes, expected):
    reports = minutes(f"alert a when {alert}", *outcomes).reports
    assert [report["alerts"]["a"] for report in reports] == expected.split()


def test_labels_go_into_messages_and_editing_them_keeps_the_streak():
    alerts = 'alert b when n > 0; alert a when mle < 0.5 for 2m labels team="%s" annotations x="y"'
    driver = minutes(alerts % "old", "0")
    driver.edit(driver.spec.text.replace("old", "new"))
    driver.feed(Event(0, ("a",), 60), Event(None, ("a",), 120))
    plain, labelled = driver.alerts
    assert "labels" not in plain
    assert pick([labelled], "state", "labels", "annotations") == [
        ("firing", {"team": "new"}, {"x": "y"})
    ]


@pytest.mark.parametrize(("outcomes", "previous"), [(["0"], "firing"), (["0", ""], "no_data")])
def test_a_renamed_alert_ends_once_with_its_own_labels(outcomes, previous):
    driver = minutes('alert a when mle < 0.5 labels team="x"', *outcomes)
    driver.alerts.clear()
    driver.restart(driver.spec.text.replace("alert a", "alert b").replace('"x"', '"y"'))
    driver.restart()  # before the end has been sent
    driver.drain()
    driver.restart()
    driver.drain()
    assert pick(driver.alerts, "alert", "key", "state", "previous", "reason", "labels") == [
        ("a", {"k": "a"}, "ok", previous, "alert removed", {"team": "x"})
    ]


def test_a_forgotten_keys_end_comes_before_its_next_page():
    spec = "by k; time t; window 1m; forget after 5m; prior uniform; report mean"
    driver = Driver(f"{spec}; alert a when mle < 0.5 until mle > 0.5")
    driver.feed(Event(0, ("a",), 0), Event(0, ("a",), 3600))
    driver.finish()
    assert [(each["state"], each["window"]["end"][11:16]) for each in driver.alerts] == [
        ("firing", "00:01"),
        ("ok", "00:06"),
        ("firing", "01:01"),
    ]


def test_muted_alerts_send_no_old_incident_but_do_send_one_that_goes_on():
    driver = Driver("by k; time t; window 1m; prior uniform; report mean; alert a when mle < 0.5")
    driver.engine.mute_alerts(before=200 * 10**6)
    outcomes = {"over": "01111", "ends": "00011", "open": "10000"}
    driver.feed(
        *(Event(int(o), (k,), 60 * m) for k, text in outcomes.items() for m, o in enumerate(text))
    )
    driver.finish()
    changes = [
        (each["key"]["k"], each["state"], each["window"]["end"][15]) for each in driver.alerts
    ]
    assert changes == [("ends", "ok", "4"), ("open", "firing", "4")]


def test_reports_of_many_arms_are_made_as_they_are_taken_and_an_id_is_refused_at_once():
    driver = Driver("compare k; prior uniform; report mean; emit every event")
    driver.engine.feed(batch(driver.spec, [Event(1, (str(n % 100),)) for n in range(50_000)]), 0)
    assert len(driver.engine) < 5
    assert len(driver.take()) < 10_100
    with pytest.raises(BbstreamError, match="more than 1,000 arms"):
        Driver(driver.spec.text).engine.feed(
            batch(driver.spec, [Event(1, (str(n),)) for n in range(2000)]), 0
        )
