import pytest

from bbstream.clock import Clock
from bbstream.connectors.protocols import Progress
from bbstream.runtime.monitors.delays import StallLog
from bbstream.spec.durations import SECOND
from tests.engine.driver import LATER, Driver, Event, pick

MINUTES = "time t; window 1m grace 10s; prior uniform; report mean"


def at(time, partition="p", outcome=1):
    return Event(outcome, time=time, partition=partition)


def test_a_window_closes_at_its_end_plus_grace():
    driver = Driver(MINUTES, live=True)
    assert driver.feed(at(5), at(69), at(59)) == []
    (report,) = driver.feed(at(70))
    assert report["n"] == 2
    assert report["window"] == {"start": "1970-01-01T00:00:00Z", "end": "1970-01-01T00:01:00Z"}


def test_an_event_is_late_only_when_none_of_its_windows_is_open():
    driver = Driver("time t; window 2m every 1m grace 0s; prior uniform; report mean", live=True)
    driver.feed(at(10), at(61), at(20), at(121), at(30))
    assert pick(driver.reports, "n") == [1, 3]
    assert driver.reasons == ["time 1970-01-01T00:00:30Z is late: its windows have closed"]


def test_catching_up_on_uneven_partitions_makes_nothing_late():
    driver = Driver(MINUTES, live=True)
    driver.tick(LATER, p=False, q=False)
    assert driver.feed(*(at(t) for t in range(0, 600, 30))) == []
    driver.feed(*(at(t, "q") for t in range(0, 600, 30)))
    assert driver.reasons == []
    assert pick(driver.reports, "n") == [4] * 9


def test_a_quiet_partition_lets_go_after_a_minute_caught_up():
    driver = Driver(MINUTES, live=True)
    driver.tick(1000, p=False, q=True)
    driver.feed(at(5), at(80), now=1000)
    assert driver.tick(1059, p=False, q=True) == []
    assert pick(driver.tick(1060, p=False, q=True), "n") == [1]


def test_when_all_are_idle_time_advances_by_what_elapses():
    driver = Driver(MINUTES, live=True)
    driver.feed(at(5), now=1000)
    driver.tick(1000, p=True)
    assert driver.tick(1060 + 64, p=True) == []
    assert pick(driver.tick(1060 + 65, p=True), "n") == [1]


def test_an_outage_is_not_idleness():
    driver = Driver(MINUTES, live=True)
    driver.feed(at(5), now=1000)
    driver.tick(1000, p=True)
    assert driver.tick(5000, p=False) + driver.tick(5001, p=True) + driver.tick(5060, p=True) == []


def test_time_spent_stopped_closes_no_window():
    driver = Driver(MINUTES, live=True)
    driver.feed(at(5), now=1000)
    driver.tick(1000, p=True)
    driver.restart(now=9000)
    assert driver.tick(9001, p=True) == []
    assert pick(driver.tick(9065, p=True), "n") == [1]


def test_filtered_events_move_time():
    driver = Driver(MINUTES, live=True)
    assert pick(driver.feed(at(5), at(80, outcome=None)), "n") == [1]


@pytest.mark.parametrize("outcome", [1, None])
def test_an_event_from_the_future_does_not_move_time(outcome):
    driver = Driver(MINUTES, live=True)
    assert driver.feed(at(5), at(9000, outcome=outcome), at(6), now=1000) == []
    assert len(driver.reasons) == (outcome is not None)
    assert all("more than 1h ahead" in reason for reason in driver.reasons)
    assert pick(driver.finish(), "n") == [2]


def test_a_live_event_from_the_next_hour_at_most_halves_the_past():
    driver = Driver("time t; decay halflife 10s; prior uniform; report mle", live=True)
    driver.feed(*[at(1000, outcome=0)] * 8, at(4000, outcome=1), now=1000)
    assert pick(driver.finish(), "successes", "failures") == [(1, 4)]


def test_time_never_passes_the_wall_clock():
    driver = Driver(MINUTES, live=True)
    assert driver.feed(at(5), at(3000), at(6), now=30) == []
    assert driver.reasons == []


def test_a_future_event_does_not_fade_the_rest():
    driver = Driver("time t; decay halflife 1s; prior uniform; report mean", live=True)
    driver.feed(at(5), at(9000), now=10)
    assert pick(driver.finish(), "n") == [1.0]


def test_a_pause_reports_only_the_windows_that_a_files_time_has_passed():
    driver = Driver(MINUTES)
    driver.feed(at(130), at(5), at(65))
    driver.engine.pause(LATER * 10**6)
    assert pick(driver.drain(), "n") == [1, 1]
    driver.restart()
    driver.feed(at(131), at(6))
    assert pick(driver.finish(), "n") == [2]
    assert len(driver.reasons) == 1


def test_closed_panes_leave_the_store():
    driver = Driver("by k; " + MINUTES, live=True)
    driver.feed(*(Event(1, (str(n),), 5) for n in range(50)))
    driver.commit()
    driver.feed(Event(None, ("a",), 500))
    driver.commit()
    assert [name for name in sorted(driver.store) if "place" not in name] == [
        '["course"]',
        '["spec"]',
    ]
    driver.feed(Event(None, ("a",), 90_000))
    driver.commit()
    assert sorted(driver.store) == ['["course"]', '["spec"]']


def test_windows_shorter_than_a_second_keep_their_fractions():
    driver = Driver("time t; window 500ms; prior uniform; report mean")
    driver.feed(at(0.7))
    assert pick(driver.finish(), "window") == [
        {"start": "1970-01-01T00:00:00.500Z", "end": "1970-01-01T00:00:01Z"}
    ]


@pytest.mark.parametrize(("emit", "period"), [("", 1), ("emit every 30s", 30)])
def test_live_input_reports_changed_keys_on_the_clock(emit, period):
    driver = Driver(f"by k; prior uniform; report mean; {emit}", live=True)
    driver.tick(0)
    assert driver.feed(Event(1, ("a",)), Event(1, ("b",))) + driver.tick(period - 0.5) == []
    assert pick(driver.tick(period), "key") == [{"k": "a"}, {"k": "b"}]
    driver.feed(Event(0, ("b",)))
    assert pick(driver.tick(2 * period), "key", "n") == [({"k": "b"}, 2)]
    assert driver.tick(3 * period) + driver.finish() == []


def test_time_goes_on_from_a_file_that_ended_before_a_quiet_pipe():
    driver = Driver(MINUTES, live=True)
    driver.tick(1000, file=False, pipe=False)
    driver.feed(at(5, "file"), at(80, "file"), now=1000)
    assert driver.tick(1000, pipe=True) == []
    assert pick(driver.tick(1060, pipe=True), "n") == [1]


@pytest.mark.parametrize("heartbeat", [None, -5000])
def test_a_partition_with_only_heartbeats_goes_idle(heartbeat):
    """They have no time, or one that is long past, and each makes it behind for a moment."""
    driver = Driver("time t; window 10s grace 0s; prior uniform; report mean", live=True)
    driver.tick(0, busy=True, quiet=True)
    driver.feed(Event(1, (), 0, "quiet"), Event(1, (), 0, "busy"), now=0)
    for now in range(1, 100):
        driver.engine.tick(now * SECOND, {"busy": True, "quiet": now % 20 != 0}, has_events=True)
        beats = [Event(None, (), heartbeat, "quiet")] * (heartbeat is not None and now % 20 == 0)
        driver.feed(*beats, Event(1, (), now, "busy"), now=now)
        assert driver.engine.lagging_partition == ("quiet" if now <= 60 or now == 80 else None)
    assert len(driver.reports) == 9


def test_a_stalled_watermark_is_logged_with_its_partition(caplog):
    driver = Driver("time t; window 10s; prior uniform; report mean", live=True)
    progress, seconds = Progress({"a/0": True, "a/1": False}), [0]
    log = StallLog(Clock(lambda: 0, lambda: seconds[0]))
    for now in range(0, 200, 10):
        seconds[0] = now
        driver.tick(seconds[0], **progress.caught_up)
        driver.feed(Event(1, (), seconds[0], "a/0"), now=seconds[0])
        stall = log.look(driver.engine, progress)
    assert stall == ("a/1", 190)
    assert caplog.text.count("a/1 holds time back") == 1
