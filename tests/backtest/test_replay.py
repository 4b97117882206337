"""A backtest has exactly the incidents of `run` and of a live run, however the input is cut up."""

import json
import random
from datetime import datetime
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bbstream import parse
from bbstream.backtest import backtest, rows, sums
from bbstream.engine import DistributedEngine
from bbstream.events.reader import EventReader
from tests.backtest.support import DOWN, START, lines_of, minutes
from tests.engine.driver import Driver

COUNTS = "counts bad failures of total"
WINDOWS = ["1m", "1m grace 20m", "3m every 1m", "4m every 2m offset 30s", "5m every 2m"]
ALERTS = [
    "mle < 0.7",
    "mean < 0.7 for 3 reports",
    "n == 0",
    "mle < 0.6 until n >= 8 and mle > 0.9",
]
ALERTS_ON_SPANS = ["mle over 12m < 0.8", "n over 12m == 0 until n > 0"]
BUILT_IN = ["burning fast", "burning slowly", "gone quiet", "below usual"]


@st.composite
def specs(draw):
    window = draw(st.sampled_from(WINDOWS))
    has_spans = window != "5m every 2m"  # spans need a window of whole steps
    conditions = st.sampled_from(ALERTS + (ALERTS_ON_SPANS + BUILT_IN) * has_spans)
    alerts = draw(st.lists(conditions, min_size=1, max_size=3, unique=True))
    return "\n".join(
        [
            draw(st.sampled_from([COUNTS, f"{COUNTS} as a; {COUNTS} as b where total > 2"])),
            "time ts; where kind == 1; prior jeffreys; objective 99%",
            f"window {window}",
            draw(st.sampled_from(["by service", "compare service", ""])),
            draw(st.sampled_from(["report mean", *["report n over 24m"] * has_spans])),
            draw(st.sampled_from(["", "forget after 6m"])),
            *(f"alert a{number} when {each}" for number, each in enumerate(alerts)),
        ]
    )


def traffic(seed):
    """Keys that turn healthy, broken or silent at random. Some of their events are filtered."""
    draw, events = random.Random(seed), []
    for service in ("a", "b", "c"):
        share = 0
        for minute in range(draw.randrange(40, 90)):
            if draw.random() < 0.15:
                share = draw.choice([0, 0, 0.5, 1, None, None])
            for _ in range(0 if share is None else draw.randrange(1, 3)):
                total, time = draw.randrange(9), START + 60 * minute + draw.randrange(60)
                counts = {"bad": int(total * share), "total": total}
                kind = int(draw.random() < 0.9)
                events.append({"ts": time, "service": service, "kind": kind, **counts})
    events.sort(key=lambda event: event["ts"] + draw.uniform(0, [0, 600, 10**6][seed % 3]))
    return events


def replayed(spec, events, **options):
    def read(spec, check):
        reader = EventReader(spec)
        return (check(reader.read_objects(events[i : i + 70])) for i in range(0, len(events), 70))

    return backtest(parse(spec), read, warn=lambda _: None, **options)


def raised_by_run(runner, spec, events):
    """The incidents as the reports of `run` show them, and its alerts' forgotten keys."""
    changes = runner.folder / "changes.jsonl"
    text = f'{spec}\nalerts to file "{changes}"'
    outcome = runner.on(lines_of(events), text, "in.jsonl")
    assert outcome.status == 0, outcome.log
    moves = [
        (report["window"]["end"], 1, report["key"], alert, state)
        for report in outcome.reports
        for alert, state in report["alerts"].items()
    ]
    forgotten = (each for each in map(json.loads, changes.open()) if "reason" in each)
    moves += [(each["window"]["end"], 0, each["key"], each["alert"], "ok") for each in forgotten]
    found, still_open = [], {}
    for time, _, key, alert, state in sorted(moves, key=lambda move: move[:2]):
        subject = str(key), alert
        if state == "firing" and subject not in still_open:
            still_open[subject] = {"key": key, "alert": alert, "start": time, "end": None}
            found.append(still_open[subject])
        elif state == "ok" and subject in still_open:
            still_open.pop(subject)["end"] = time
    return found


def seconds(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(sums, "_ROWS_PER_SORT", 90)
    monkeypatch.setattr(sums, "_ROWS_PER_BLOCK", 15)
    monkeypatch.setattr(sums, "_BLOCKS_PER_PART", 1)
    monkeypatch.setattr(sums, "_SAMPLE", 3)
    monkeypatch.setattr(sums, "_BYTES_IN_MEMORY", 4000)


@settings(max_examples=30)
@given(specs(), st.integers(0, 10**6))
def test_the_incidents_are_those_of_run(runner, small_blocks, spec, seed):
    events, window = traffic(seed), parse(spec).window
    expected = raised_by_run(runner, spec, events)
    for each in expected:
        # Counted directly: the events from the first report's window to that of the last.
        first = seconds(each["start"]) - window.size / 1e6
        last = seconds(each["end"]) - window.step / 1e6 if each["end"] else float("inf")
        key = dict(each["key"])
        least = 3 if key.pop("outcome", None) == "b" else 0
        own = [e for e in events if e["kind"] and e["total"] >= least and key.items() <= e.items()]
        own = [e for e in own if first <= e["ts"] < last]
        each |= {"n": sum(e["total"] for e in own), "failures": sum(e["bad"] for e in own)}
    found = list(rows.incident_rows(replayed(spec, events)))
    assert sorted(found, key=str) == sorted(expected, key=str)
    assert [each["start"] for each in found] == sorted(each["start"] for each in found)


def raised_live(spec, events, cuts):
    """The incidents of a live engine, which is given the events in order and in pieces of any size,
    and is restarted from what it has saved after some of them."""
    driver, reader, starts, found = Driver(spec, live=True), EventReader(parse(spec)), {}, set()
    while events:
        count = cuts.choice([1, 5, 40, 400])
        driver.engine.feed(reader.read_objects(events[:count]), (START + 10**6) * 10**6)
        events = events[count:]
        for change in (each for batch in driver.engine.drain() for each in batch.changes):
            subject = change.key, change.alert
            if change.state == "firing":
                starts.setdefault(subject, change.time)
            elif change.state == "ok" and subject in starts:
                found.add((*subject, starts.pop(subject), change.time))
        if cuts.random() < 0.3:
            driver.restart()
    last_closed = driver.spec.window.end(driver.spec.window.first_open(driver.engine.watermark) - 1)
    return found | {(*subject, start, None) for subject, start in starts.items()}, last_closed


@settings(max_examples=12)
@given(specs(), st.integers(0, 10**6), st.sampled_from([4, 50, 10**5]))
def test_the_incidents_are_those_of_a_live_run_however_it_is_cut_up(spec, seed, batch_size):
    events = traffic(seed)
    in_order = sorted(events, key=lambda event: event["ts"])
    expected, until = raised_live(spec, in_order, random.Random(seed))
    with mock.patch("bbstream.backtest.replay._REPORTS_PER_BATCH", batch_size):
        found = replayed(spec, events, until=until).incidents
    assert {(each.key, each.alert, each.start, each.end) for each in found} == expected


@settings(max_examples=8)
@given(specs(), st.integers(0, 10**6), st.integers(10 * 60, 35 * 60))
def test_two_periods_that_meet_make_the_whole(small_blocks, spec, seed, offset):
    events, cut = traffic(seed), (START + offset) * 10**6
    whole, before = replayed(spec, events), replayed(spec, events, until=cut)
    after = replayed(spec, events, since=cut)
    assert before.period.end == after.period.start
    assert sum(key.n for key in before.keys + after.keys) == sum(key.n for key in whole.keys)
    assert after.incidents == [e for e in whole.incidents if e.period.end > after.period.start]
    assert [(e.key, e.alert, e.start, e.end) for e in before.incidents] == [
        (e.key, e.alert, e.start, e.end if e.period.end <= cut else None)
        for e in whole.incidents
        if e.start <= cut
    ]


def test_the_engine_never_holds_the_whole_history(small_blocks, monkeypatch):
    merge, held = DistributedEngine.merge, []

    def watched(engine, block):
        merge(engine, block)
        held.append(len(engine.snapshot()))

    monkeypatch.setattr(DistributedEngine, "merge", watched)
    assert len(replayed(f"{DOWN}; report mean", minutes(600, bad=[300])).incidents) == 1
    assert 15 < max(held) < 40


def test_counts_stay_exact_when_later_blocks_have_more_keys_and_larger_numbers(small_blocks):
    spec = f"""{COUNTS}; by service; time ts; window 1m
        prior jeffreys; report mean; alert low when mle < 0.5"""
    large = 2**40 + 1
    events = [{"ts": START + 60, "service": str(n), "total": 100, "bad": 0} for n in range(300)]
    events += [
        {"ts": START, "service": "299", "total": 100, "bad": 0},
        {"ts": START + 120, "service": "299", "total": large, "bad": large},
    ]
    result = replayed(spec, events, timelines=1)
    assert [(each.key, each.n) for each in result.incidents] == [(("299",), large)]
    assert [each.n for each in result.keys] == [200 + large, *[100] * 299]
    assert result.keys[0].timeline.n.tolist() == [100, 100, large]
