"""Closing many windows at once gives the reports, alerts and state of closing them one by one."""

import random
from dataclasses import replace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bbstream import parse
from bbstream.engine import Engine, backlog, panes, windows
from bbstream.events.reader import EventReader
from bbstream.spec.model import RISE

START = 1767225600
NOW = (START + 10**7) * 10**6
BASE = "counts bad failures of total; time ts; prior jeffreys; objective 99%"
ALERTS = [
    "mean < 0.7 for 3 reports",
    "mle over 4h < 0.8 until n >= 8 and mle > 0.9",
    "n == 0",
    "burning fast",
    "burning slowly",
    "gone quiet",
]


@st.composite
def specs(draw):
    alerts = draw(st.lists(st.sampled_from(ALERTS), max_size=3, unique=True))
    return "\n".join(
        [
            BASE,
            draw(st.sampled_from(["window 20m", "window 1h every 20m offset 30s"])),
            draw(st.sampled_from(["by service", "compare service"])),
            draw(st.sampled_from(["report mean", "report n over 40m, change over 2h"])),
            draw(st.sampled_from(["", "", "forget after 3h"])),
            *(f"alert a{number} when {each}" for number, each in enumerate(alerts)),
        ]
    )


def traffic(seed):
    """Keys that break, pause and come back. Some of their events are late."""
    draw, events = random.Random(seed), []
    for service in "abc":
        step, share = draw.randrange(20), 0
        for _ in range(draw.randrange(20, 50)):
            step += draw.choice([1] * 15 + [4, 30])
            share = draw.choice([share] * 10 + [0, 0.5, 1])
            total, time = draw.randrange(30), START + 1200 * step + draw.randrange(1200)
            events.append(
                {"ts": time, "service": service, "total": total, "bad": int(total * share)}
            )
    return sorted(events, key=lambda event: event["ts"] + draw.uniform(0, 3000 * (seed % 2)))


def outcome(spec, events, *, is_live):
    engine = Engine(spec, is_live=is_live)
    engine.feed(EventReader(spec).read_objects(events), NOW)
    engine.pause(NOW)
    reports, changes = [], []
    for batch in engine.drain():
        for row, each in enumerate(batch.counts):
            states = [column[row] for column in batch.alert_states.values()]
            reports.append((each._replace(steps=str(each.steps)), states))
        changes += [str(change[1:]) for change in batch.changes]
    return reports, sorted(changes), engine.snapshot()


@settings(max_examples=15)
@given(specs(), st.integers(0, 10**6), st.booleans(), st.sampled_from([2, 40, 10_000]))
def test_the_length_of_a_stretch_changes_nothing(text, seed, is_live, batch_size):
    spec, events = parse(text), traffic(seed)
    with mock.patch.object(windows, "_LONGEST_STRETCH", 1):
        expected = outcome(spec, events, is_live=is_live)
    with mock.patch("bbstream.engine.batching.REPORTS_PER_BATCH", batch_size):
        assert outcome(spec, events, is_live=is_live) == expected


def test_a_large_table_of_panes_changes_nothing(monkeypatch):
    spec = parse(f"{BASE}; by service; window 1h every 20m; report n over 2h")
    expected = outcome(spec, traffic(1), is_live=False)
    monkeypatch.setattr(panes, "_MANY_PANES", 0)
    monkeypatch.setattr(windows, "_LONGEST_STRETCH", 5)
    assert outcome(spec, traffic(1), is_live=False) == expected


def test_the_rows_of_a_file_that_repeat_are_summed_while_they_wait(monkeypatch):
    monkeypatch.setattr(backlog, "_LOOSE_ROWS", 10)
    spec = parse(f"{BASE}; by service; window 1m; report mean")
    engine, reader = Engine(spec), EventReader(spec)
    events = [
        {"ts": START + 60 * (n % 3), "service": "ab"[n % 2], "total": 2, "bad": 1} for n in range(6)
    ]
    for _ in range(20):
        engine.feed(reader.read_objects(events), NOW)
    assert engine.unsaved < 30
    engine.finish()
    assert [(each["n"], each["failures"]) for each in engine.drain_dicts()] == [(40, 20)] * 6


@pytest.mark.parametrize("longest", [1, 1_000])
def test_minutes_that_prometheus_could_not_see_are_no_part_of_a_silence(monkeypatch, longest):
    monkeypatch.setattr(windows, "_LONGEST_STRETCH", longest)
    spec = parse(f"{BASE}; window 1m; report mean; alert silent when gone quiet")
    totals = {**dict.fromkeys(range(100), 10), **dict.fromkeys(range(102, 140), 0), 160: 10}
    events = [{"ts": START + 60 * minute, "total": n, "bad": 0} for minute, n in totals.items()]
    engine = Engine(replace(spec, weight=RISE))
    engine.feed(EventReader(spec).read_objects(events), NOW)
    engine.finish()
    states = [each["alerts"]["silent"] for each in engine.drain_dicts()]
    assert states.index("firing") == 104 + 38  # the fifth minute that was seen to be empty
