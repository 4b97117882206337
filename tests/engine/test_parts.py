"""Looking at one key, a step with state of its own, and counting in many places."""

from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given

from bbstream.engine import Engine, Observations, engine
from tests.engine.driver import LATER, Driver, Event, batch, pick
from tests.engine.test_invariants import ALERTS, BASE, events

SPECS = [
    "by k; emit every 2 events\n" + ALERTS,
    "by k; compare arm; report p_best",
    "by k; time t; decay halflife 7s",
    "by k; compare arm; time t; window 10s every 4s grace 3s; report p_best",
]


@pytest.mark.parametrize("text", SPECS)
@given(arrivals=events)
def test_a_peek_at_one_key_gives_its_share_of_a_peek_at_all(text, arrivals):
    driver = Driver(BASE + text, live=True)
    driver.feed(*arrivals)
    before, key = driver.engine.snapshot(), ("a", "x")[: len(driver.spec.key_fields)]
    everything = driver.engine.peek().drain_dicts()
    assert len(driver.engine.peek(key)) <= 2
    assert driver.engine.peek(key).drain_dicts() == [r for r in everything if r["key"]["k"] == "a"]
    assert driver.engine.snapshot() == before


class FirstOnly:
    """Lets through only each key's first batch."""

    kinds = ("seen",)

    def __init__(self):
        self._seen, self._unsaved = set(), set()

    def apply(self, events, now):
        fresh = events.accepted.filter(~pl.col("key_0").is_in([k for (k,) in self._seen]))
        self._unsaved |= {(key,) for key in fresh["key_0"]}
        self._seen |= self._unsaved
        return replace(events, accepted=fresh)

    def entries(self, keys=None):
        return ((("seen", key), 1) for key in self._seen if keys is None or key in keys)

    def changes(self):
        return self.entries(self._unsaved)

    def mark_saved(self):
        self._unsaved = set()

    def restore(self, entries):
        self._seen = {tuple(key) for (_, key), _ in entries}


def test_a_steps_state_is_saved_and_restored_with_the_counts(monkeypatch):
    monkeypatch.setattr(engine, "make_steps", lambda *_, **__: [FirstOnly()])
    driver = Driver(BASE + "by k")
    driver.feed(Event(1, ("a",)))
    driver.restart()
    driver.feed(Event(1, ("a",)), Event(1, ("b",)))
    assert driver.commit() - {'["course"]', '["spec"]'} == {'["seen",["b"]]', '["total",["b"]]'}
    assert pick(driver.finish(), "n") == [1, 1]


@pytest.mark.parametrize("text", SPECS[1:])
@given(arrivals=events)
def test_sums_from_combiners_report_what_the_events_would(text, arrivals):
    whole = Driver(BASE + text)
    whole.feed(*arrivals)
    keeper, holder, seen = Engine(whole.spec), Engine(whole.spec), Observations()
    for part in (arrivals[::2], arrivals[1::2]):
        combiner = keeper.combiner()
        combiner.add(combiner.check(batch(whole.spec, part), LATER))
        seen.add(combiner.observations(""))
        if len(combiner):
            holder.merge(combiner.take())
    keeper.advance(seen, LATER)
    holder.release(keeper.finish())
    found, want = holder.drain_dicts(), whole.finish()
    assert pick(found, "key") == pick(want, "key")
    assert pick(found, "n") == pytest.approx(pick(want, "n"), rel=1e-13)
