"""For a fixed arrival order and clock, results match a naive model however the input is cut, and
wherever the engine is saved and restored."""

from collections import Counter
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.driver import LATER, Driver, Event, pick

BASE = "prior mix 0.5 Beta(2,2) + 0.5 Beta(3,1); report mean\n"
ALERTS = "alert low when mean < 0.55 for 2 reports; alert silent when n == 0\n"

events = st.lists(
    st.builds(
        Event,
        outcome=st.sampled_from([0, 1, 1, None]),
        key=st.tuples(st.sampled_from(["a", "b", None]), st.sampled_from(["x", "y"])),
        time=st.integers(-10, 60),
        partition=st.sampled_from(["p", "q"]),
    ),
    max_size=25,
)
# After each event: go on in the same batch, start a new batch, or also save and restore.
cuts = st.lists(st.sampled_from(["", "", "cut", "restart"]), min_size=25, max_size=25)


def run(text, live, arrivals, cuts=()):
    driver, waiting = Driver(text, live=live), []
    driver.tick(LATER, p=False, q=False)
    for event, cut in zip(arrivals, [*cuts, *[""] * len(arrivals)], strict=False):
        waiting.append(event)
        if cut:
            driver.feed(*waiting)
            waiting = []
        if cut == "restart":
            driver.restart()
    driver.feed(*waiting)
    driver.finish()
    return driver


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "by k; emit every event\n" + ALERTS,
        "emit every 3 events\n" + ALERTS,
        "by k; compare arm; emit every 2 events\n" + ALERTS,
        "by k, j; emit at end",
        "by k; time t; window 10s every 4s grace 3s\n" + ALERTS,
        "by k; compare arm; time t; window 10s grace 0s\n" + ALERTS,
    ],
)
@settings(max_examples=25)
@given(arrivals=events, cuts=cuts)
def test_batching_and_restarts_change_nothing(text, live, arrivals, cuts):
    whole, pieces = run(BASE + text, live, arrivals), run(BASE + text, live, arrivals, cuts)
    assert pieces.reports == whole.reports
    assert pieces.alerts == whole.alerts
    assert pieces.reasons == whole.reasons


@given(arrivals=events, cuts=cuts, every=st.integers(1, 4))
def test_every_n_reports_at_each_keys_nth_event(arrivals, cuts, every):
    driver = run(f"{BASE} by k; emit every {every} events", False, arrivals, cuts)
    for name in ("a", "b", None):
        outcomes = [e.outcome for e in arrivals if e.key[0] == name and e.outcome is not None]
        stops = [n for n in range(1, len(outcomes) + 1) if n % every == 0 or n == len(outcomes)]
        got = [(r["n"], r["successes"]) for r in driver.reports if r["key"]["k"] == name]
        assert got == [(n, sum(outcomes[:n])) for n in stops]


@given(arrivals=events, cuts=cuts, decay=st.sampled_from(["", "time t; decay halflife 7s"]))
def test_summing_batches_ahead_of_their_reports_changes_nothing(arrivals, cuts, decay):
    text = f"{BASE} by k; {decay}"
    whole = run(text, False, arrivals)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bbstream.engine.segments._MOST_FRAMES", 2)
        patch.setattr("bbstream.engine.segments._MOST_ROWS", 8)
        patch.setattr("bbstream.engine.segments._LOOSE_ROWS", 0)
        patch.setattr("bbstream.engine.segments._PART_ROWS", 1)
        pieces = run(text, False, arrivals, cuts)
    assert pick(pieces.reports, "key") == pick(whole.reports, "key")
    for field in ("n", "successes"):
        assert pick(pieces.reports, field) == pytest.approx(pick(whole.reports, field), rel=1e-13)


@given(arrivals=events, cuts=cuts, every=st.integers(1, 3))
def test_decay_weighs_from_each_keys_newest_event(arrivals, cuts, every):
    text = f"{BASE} by k; time t; decay halflife 7s; emit every {every} events"
    driver = run(text, False, arrivals, cuts)
    for name in ("a", "b", None):
        own = [e for e in arrivals if e.key[0] == name and e.outcome is not None]
        stops = [n for n in range(1, len(own) + 1) if n % every == 0 or n == len(own)]
        want = [
            sum(e.outcome * 2 ** ((e.time - max(e.time for e in own[:n])) / 7) for e in own[:n])
            for n in stops
        ]
        got = [r["successes"] for r in driver.reports if r["key"]["k"] == name]
        assert got == pytest.approx(want, rel=1e-13)


@given(
    arrivals=events,
    cuts=cuts,
    live=st.booleans(),
    step=st.integers(1, 9),
    extra=st.integers(0, 12),
    grace=st.integers(0, 9),
)
def test_windows_match_a_model_that_counts_each_one_apart(arrivals, cuts, live, step, extra, grace):
    size = step + extra
    text = f"{BASE} by k; time t; window {size}s every {step}s grace {grace}s"
    want, late, newest = Counter(), 0, {"p": -99, "q": -99}
    for event in arrivals:
        watermark = min(newest.values()) if live else -99
        newest[event.partition] = max(newest[event.partition], event.time)
        starts = [s for s in range(-60 * step, 61, step) if s <= event.time < s + size]
        starts = [start for start in starts if start + size + grace > watermark]
        if event.outcome is not None:
            want.update((start, event.key[0]) for start in starts)
            late += not starts

    driver = run(text, live, arrivals, cuts)
    starts = [datetime.fromisoformat(r["window"]["start"]).timestamp() for r in driver.reports]
    got = [
        ((start, r["key"]["k"]), r["n"]) for start, r in zip(starts, driver.reports, strict=True)
    ]
    assert Counter(got) == Counter(want.items())
    assert starts == sorted(starts)
    assert len(driver.reasons) == late
    assert len(driver.engine) == 0


@pytest.mark.parametrize("text", ["by k", "by k; time t; window 10s every 5s\n" + ALERTS])
@settings(max_examples=25)
@given(arrivals=events)
def test_a_restart_between_any_two_chunks_owes_the_same_reports(text, arrivals):
    text = BASE + text
    whole, driver = Driver(text, live=True), Driver(text, live=True)
    last = Event(None, ("a",), 500), Event(None, ("a",), 500, "q")
    whole.tick(LATER, p=False, q=False)
    whole.feed(*arrivals, *last)
    whole.finish()

    driver.tick(LATER, p=False, q=False)
    driver.drain = lambda: None
    driver.feed(*arrivals, *last)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bbstream.engine.batching.REPORTS_PER_BATCH", 1)
        while True:
            driver.restart()
            if driver.spec.window is None:
                driver.engine.finish()
            if not driver.take():
                break
    assert driver.reports == whole.reports


names = st.sampled_from([None, "", "a", "a b", "a'", "ab", "a\\", "é", "\n"])


@given(keys=st.lists(st.tuples(names, names), min_size=1, max_size=30), size=st.integers(1, 5))
@settings(max_examples=30)
def test_totals_come_in_full_batches_in_the_order_of_their_keys_text(keys, size):
    driver, batches = Driver(f"{BASE} by k, j"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bbstream.engine.batching.REPORTS_PER_BATCH", size)
        patch.setattr("bbstream.engine.segments._PART_ROWS", 3)
        for half in (keys[::2], keys[1::2]):
            driver.feed(*(Event(1, key) for key in half))
        driver.engine.finish()
        batches += driver.engine.drain()
    found = [(each.key, each.events) for batch in batches for each in batch.counts]
    assert found == sorted(Counter(keys).items(), key=lambda pair: str(pair[0]))
    assert all(len(batch.counts) == size for batch in batches[:-1])
