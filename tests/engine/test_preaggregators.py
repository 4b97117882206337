"""Units and counters, against models that see all the events at once."""

from collections import Counter

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bbstream import parse
from bbstream.engine import Engine, forgetting, limits
from bbstream.errors import BbstreamError
from bbstream.events.reader import EventReader

START, MINUTE = 1_767_225_600, 60
NOW = (START + 10**7) * 10**6
TRIALS = 'per user; trial kind == "t"; time ts; compare arm; success kind == "s"'
COUNTERS = "counts bad failures of all cumulative per pod; by k"


class Run:
    """After each batch it saves only its changes, and starts again from them."""

    def __init__(self, statements, is_live=False):
        self.spec = parse(f"{statements}; prior uniform; report mle")
        self.engine, self.is_live, self.saved = Engine(self.spec, is_live=is_live), is_live, {}
        self.reader, self.reasons = EventReader(self.spec), []

    def feed(self, events, restarts=True):
        batch = self.engine.feed(self.reader.read_objects(events), NOW)
        self.reasons += batch.rejected["reason"].to_list()
        self.engine.drain_dicts()
        if restarts and self.engine.can_save:
            self.restart(self.engine.changes())
        return self

    def restart(self, changes):
        self.saved = {k: v for k, v in (self.saved | dict(changes)).items() if v is not None}
        self.engine = Engine.restore(self.spec, self.saved, NOW, is_live=self.is_live)

    def counts(self):
        reports = self.engine.peek().drain_dicts()
        return {
            tuple(r["key"].values()): (r["successes"], r["failures"]) for r in reports if r["n"]
        }


def event(user, kind, minute, arm=None):
    return {
        "user": user,
        "kind": kind,
        "ts": START + minute * MINUTE,
        "arm": arm if kind == "t" else None,
    }


EVENTS = st.lists(
    st.builds(
        event,
        st.integers(1, 3),
        st.sampled_from("ttsssv"),
        st.integers(0, 20),
        st.sampled_from("AB"),
    ),
    min_size=1,
    max_size=16,
)


def expected(events, within, is_timed=True):
    outcomes, waiting, mixed = Counter(), 0, 0
    for user in {each["user"] for each in events}:
        trials = [(e["ts"], e["arm"]) for e in events if (e["user"], e["kind"]) == (user, "t")]
        if not trials:
            continue
        time, arm = min(trials) if is_timed else trials[0]
        mixed += len({arm for _, arm in trials}) > 1
        if within and max(each["ts"] for each in events) < time + within:
            waiting += 1
            continue
        delays = [e["ts"] - time for e in events if (e["user"], e["kind"]) == (user, "s")]
        outcomes[arm, any(not is_timed or 0 <= d <= (within or d) for d in delays)] += 1
    return {(arm,): (outcomes[arm, True], outcomes[arm, False]) for arm, _ in outcomes}, (
        waiting,
        mixed,
    )


@given(EVENTS, st.integers(1, 6), st.sampled_from([None, 1, 5]), st.booleans(), st.booleans())
def test_units_are_the_same_in_any_order_and_across_restarts(
    events, size, within, is_live, restarts
):
    run = Run(TRIALS + (f" within {within}m" if within else ""), is_live)
    for start in range(0, len(events), size):
        run.feed(events[start : start + size], restarts)
    assert (run.counts(), run.engine.units) == expected(events, within and within * MINUTE)


@given(EVENTS, st.integers(1, 6))
def test_without_time_the_first_trial_counts_and_any_success(events, size):
    run = Run(TRIALS.replace("time ts; ", ""))
    for start in range(0, len(events), size):
        run.feed(events[start : start + size])
    assert (run.counts(), run.engine.units) == expected(events, None, is_timed=False)


@given(
    st.lists(st.tuples(EVENTS.map(lambda each: each[0]), st.sampled_from("xyz")), min_size=8),
    st.integers(1, 9),
    st.sampled_from([None, 1, 5]),
    st.booleans(),
)
def test_a_unit_is_one_trial_in_each_group_that_it_has_a_trial_in(pairs, size, within, restarts):
    events = [each | {"exp": exp if each["arm"] else None} for each, exp in pairs]
    events.append(event(9, "v", 20) | {"exp": None})
    run, seen = Run(TRIALS + (f" within {within}m" if within else "") + "; by exp"), []
    for start in range(0, len(events), size):
        run.engine.on_trials = seen.append
        run.feed(events[start : start + size], restarts)
    want = {}
    for exp in "xyz":
        own = [each for each in events if each["exp"] in (exp, None)]
        want |= {(exp, *key): n for key, n in expected(own, within and within * MINUTE)[0].items()}
    assert run.counts() == want
    sums = pl.concat(seen).group_by("key_0", "key_1", "at").agg(pl.sum("successes", "failures"))
    assert sums.filter((pl.col("successes") < 0) | (pl.col("failures") < 0)).is_empty()
    assert sums["successes"].sum() == sum(successes for successes, _ in want.values())


def test_forgetting_one_group_leaves_a_units_trials_in_the_others():
    def trial(exp, minute):
        return event(1, "t", minute, "A") | {"exp": exp}

    run = Run(f"{TRIALS}; by exp").feed([trial("x", 0), trial("y", 1)])
    run.restart(forgetting(run.saved, {("x", "A")}).items())
    run.feed([trial("y", 2), event(1, "s", 3)]).feed([trial("x", 4)])
    assert run.counts() == {("x", "A"): (0, 1), ("y", "A"): (1, 0)}


def test_a_unit_alone_is_one_trial_in_each_key():
    run = Run("per user; by k")
    for values in ([0, 0], [0, 1], [0]):
        run.feed(
            [
                {"user": u, "k": k, "value": v and u % 2}
                for v in values
                for u in range(900)
                for k in ("a", None)
            ]
        )
    assert run.feed([{"k": "a", "value": 1}, {"user": " ", "value": 1}]).counts() == {
        ("a",): (450, 450),
        (None,): (450, 450),
    }
    assert run.reasons == ["no unit: user is missing"] * 2


def test_waiting_units_enter_as_time_passes_on_an_idle_input():
    run = Run(f"{TRIALS} within 2h", is_live=True).feed([event(1, "t", 0, "A"), event(1, "s", 1)])
    sent = []
    for seconds in (0, 3600, 7000, 7300):
        run.engine.tick(NOW + seconds * 10**6, {"": True})
        sent.append([report["successes"] for report in run.engine.drain_dicts()])
    assert sent == [[], [], [], [1]]


def test_a_unit_whose_trial_comes_long_after_its_first_event_still_falls_due():
    run = Run(f"{TRIALS} within 5h")
    for each in [event(1, "s", 0), *(event(2, "t", at, "A") for at in (100, 200))]:
        run.feed([each], restarts=False)
    for each in [event(1, "t", 210, "B"), event(3, "v", 300), event(3, "v", 600)]:
        run.feed([each], restarts=False)
    assert run.counts() == {("A",): (0, 1), ("B",): (0, 1)}


def test_a_forgotten_key_takes_its_units_along():
    run = Run(f"{TRIALS}; forget after 10m", is_live=True)
    run.feed([event(1, "t", 0, "A"), event(2, "t", 0, "B")]).feed([event(2, "t", 9, "B")])
    assert run.feed([event(3, "t", 12, "B")]).counts() == {("B",): (0, 2)}
    assert run.feed([event(1, "s", 13)]).feed([event(1, "t", 14, "A")]).counts()["A",] == (0, 1)
    run.restart(forgetting(run.saved, {("B",)}).items())
    assert run.feed([event(2, "s", 15), event(3, "t", 15, "B")]).counts() == {
        ("A",): (0, 1),
        ("B",): (0, 1),
    }


def test_state_holds_no_units_name_and_needs_every_block():
    run = Run("per user").feed([{"user": f"someone-{n}", "value": 1} for n in range(200)])
    assert b"someone" not in b"".join(run.saved.values())
    with pytest.raises(BbstreamError, match="damaged"):
        run.restart([('["units",null,1]', None)])


def test_too_many_units_stop_the_run(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNITS", 2)
    with pytest.raises(BbstreamError, match="more than 2 units"):
        Run("per user").feed([{"user": n, "value": 1} for n in range(3)])


def sample(minute, bad, total, pod="a"):
    return {"ts": START + minute * MINUTE, "k": "x", "pod": pod, "bad": bad, "all": total}


@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.booleans(), st.integers(0, 3), st.integers(0, 9)),
        max_size=12,
    ),
    st.randoms(),
    st.integers(1, 5),
)
def test_counters_add_their_rises(steps, random, size):
    samples, last, successes, failures = [], {}, 0, 0
    for minute, (pod, restarts, bad, good) in enumerate(steps):
        before = last.get(pod, (0, 0))
        now = (bad, bad + good) if restarts else (before[0] + bad, before[1] + bad + good)
        # A restart that no counter shows is a rise, and may then be one of more failures than all.
        if restarts and now[0] >= before[0] and now[1] >= before[1]:
            continue
        successes, failures = (
            (successes + good, failures + bad) if pod in last else (successes, failures)
        )
        last[pod] = now
        samples.append(sample(minute, *now, pod))
    live, finite = Run(f"{COUNTERS}; time ts", is_live=True), Run(f"{COUNTERS}; time ts")
    shuffled = random.sample(samples, len(samples))
    for start in range(0, len(samples), size):
        live.feed(samples[start : start + size])
        finite.feed(shuffled[start : start + size])
    assert (
        live.counts()
        == finite.counts()
        == ({("x",): (successes, failures)} if successes + failures else {})
    )


def test_a_live_sample_older_than_the_last_is_rejected():
    run = Run(f"{COUNTERS}; time ts", is_live=True).feed(
        [sample(0, 0, 0), sample(2, 1, 20), sample(1, 0, 10)]
    )
    assert run.feed([sample(1, 0, 10), sample(3, 1, 30)]).counts() == {("x",): (29, 1)}
    assert ["before that of the last sample" in reason for reason in run.reasons] == [True, True]


def test_failures_that_are_read_before_their_trials_wait_for_them():
    run = Run(COUNTERS).feed([sample(0, 0, 100), sample(1, 3, 102)])
    assert run.counts() == {("x",): (0, 2)}
    assert run.feed([sample(2, 3, 110)]).counts() == {("x",): (7, 3)}


def test_a_rise_is_in_the_window_of_its_sample():
    run = Run(f"{COUNTERS}; time ts; window 1m").feed(
        [sample(2, 3, 30), sample(0, 0, 5), sample(1, 1, 10)]
    )
    run.engine.finish()
    assert [(r["window"]["start"][14:16], r["n"]) for r in run.engine.drain_dicts()] == [
        ("00", 0),
        ("01", 5),
        ("02", 20),
    ]


def test_an_idle_series_is_forgotten():
    run = Run(f"{COUNTERS}; time ts; forget after 5m", is_live=True).feed([sample(0, 0, 5, "gone")])
    for minute in range(0, 10, 2):
        run.feed([sample(minute, 0, minute)])
    assert not any("gone" in name for name in run.saved)
    assert run.feed([sample(10, 0, 500, "gone")]).counts() == {("x",): (8, 0)}
