from tests.engine.driver import Driver, Event, pick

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
