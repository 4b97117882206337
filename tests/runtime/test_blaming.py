"""The `blame` statement, fed as a pipeline feeds it."""

import itertools
from unittest.mock import Mock

import numpy as np
import orjson
import polars as pl
import pytest

from bbstream import parse
from bbstream.causes import Verdict, recent, sampling
from bbstream.clock import Clock
from bbstream.engine import Engine
from bbstream.events.model import NESTED
from bbstream.events.reader import EventReader
from bbstream.runtime.blaming import Blamer

START = 1_767_225_600
SPEC = (
    "success ok; time ts; by service; window 1m; blame region, version; prior uniform; report mean"
)
PAY = ("pay",)


def minute(number):
    return (START + 60 * number) * 10**6


class Live:
    def __init__(self, text=SPEC):
        self.blamer = Blamer(Clock(lambda: minute(10_000), itertools.count(step=10).__next__))
        self.random, self.minutes = np.random.default_rng(1), 0
        self.reader = EventReader(spec := parse(text))
        self.engine = Engine(spec, is_live=True)
        self.blamer.load(self.engine, {})

    def edit(self, text):
        self.reader = EventReader(spec := parse(text))
        self.engine.edit(spec)
        self.blamer.edit(self.engine)

    def feed(self, table, commits=True):
        self.blamer.see(self.engine.feed(self.reader.read_objects(table), minute(10_000)))
        list(self.engine.drain())
        if commits:
            self.blamer.after_commit()

    def run(self, minutes, bad=False, rate=0.3, size=600, commits=True, **columns):
        """Feeds traffic of which 1% fails, but for the events in the slice `bad`."""
        count, pick = minutes * size, self.random.choice
        table = pl.DataFrame(
            {
                "ts": START + 60 * self.minutes + np.arange(count) * 60 // size,
                "region": pick(["eu", "us", "ap"], count),
                "version": pick(["1.0", "1.1", "2.0"], count),
                "luck": self.random.random(count),
            }
        )
        table = table.with_columns(**{"service": pl.lit("pay"), **columns})
        self.feed(
            table.with_columns(ok=pl.col("luck") > pl.when(bad).then(rate).otherwise(0.01)), commits
        )
        self.minutes += minutes

    def named(self, key=PAY, since=None):
        return [str(each) for each in self.blamer.blame(key, since).slices]


EU, US = pl.col("region") == "eu", pl.col("region") == "us"
NEW = pl.col("version") == "2.0"


def test_names_the_slice_and_the_onset():
    live = Live()
    live.run(30)
    assert live.blamer.blame(PAY).verdict == Verdict.UNCHANGED
    live.run(3, EU & NEW)
    finding = live.blamer.blame(PAY, minute(32))
    assert live.named() == live.named(since=minute(32)) == ["region = eu and version = 2.0"]
    assert abs(finding.onset - minute(30)) <= 30 * 10**6
    assert finding.slices[0].before > 0.98
    assert finding.text.startswith("The slice to blame is region = eu and version = 2.0: its rate")


def test_an_earlier_larger_incident_takes_no_blame():
    live = Live()
    live.run(30)
    live.run(10, US, rate=0.9)
    live.run(20)
    assert live.named() == []
    live.run(4, EU, rate=0.15)
    assert live.named() == live.named(since=minute(63)) == ["region = eu"]


def test_an_alert_that_a_second_cause_keeps_open_names_that_one():
    live = Live()
    live.run(30)
    live.run(5, US, rate=0.9)
    live.run(5)
    assert live.named(since=minute(32)) == ["region = us"]
    live.run(4, EU, rate=0.2)
    assert live.named(since=minute(32)) == ["region = eu"]


@pytest.mark.parametrize("fault", [ValueError, pl.exceptions.PanicException])
def test_a_fault_in_blame_is_an_answer_and_is_logged_once(monkeypatch, caplog, fault):
    live = Live()
    live.run(2)
    monkeypatch.setattr("bbstream.runtime.blaming.blame_now", Mock(side_effect=fault("oops")))
    assert all("internal error" in live.blamer.blame(PAY).text for _ in range(2))
    assert caplog.text.count("An internal error in blame") == 1


def test_a_slice_that_keeps_failing_and_recovering_is_in_the_answer():
    live = Live()
    for _ in range(8):
        live.run(8)
        live.run(2, EU, rate=0.6)
    live.run(1)
    assert "region = eu" in live.blamer.blame(PAY, minute(80)).text


def test_just_after_a_start_it_compares_slices_with_each_other():
    live = Live()
    live.run(2, EU)
    finding = live.blamer.blame(PAY, minute(-5))
    assert [(str(each), each.before) for each in finding.slices] == [("region = eu", None)]
    assert finding.onset is None
    assert "compared with each other" in finding.text


def test_once_it_has_a_past_a_slice_that_was_always_bad_is_only_mentioned():
    live = Live()
    live.run(30, EU)
    finding = live.blamer.blame(PAY, minute(29))
    assert (finding.verdict, finding.slices) == (Verdict.UNCLEAR, ())
    assert "region = eu has been bad all along" in finding.text
    assert live.named(since=minute(1)) == ["region = eu"]


def test_an_outage_of_everything_names_no_slice():
    live = Live()
    live.run(30)
    live.run(3, True)
    assert live.blamer.blame(PAY, minute(32)).verdict == Verdict.ALIKE


def test_a_lost_commit_is_not_counted_twice():
    live = Live()
    live.run(1, EU)
    live.run(1, EU, commits=False)
    assert live.blamer.blame(PAY).n == 1200
    live.blamer.load(live.engine, {})
    assert live.blamer.blame(PAY).n == 600


def test_adding_and_removing_it_are_live_edits():
    live = Live(plain := SPEC.replace("blame region, version; ", ""))
    live.run(1, EU)
    assert live.blamer.blame(PAY) is None
    live.edit(SPEC)
    assert live.blamer.blame(PAY).verdict == Verdict.UNCLEAR
    live.run(1, EU)
    live.edit(SPEC.replace("uniform", "jeffreys"))
    assert live.named() == ["region = eu"]
    live.edit(plain)
    assert live.blamer.blame(PAY) is None


def test_each_named_outcome_is_blamed_alone():
    live = Live(SPEC.replace("success ok", "success ok as up; success ms < 300 as fast"))
    live.run(20, ms=pl.lit(5))
    live.run(3, EU, ms=pl.when(NEW).then(900).otherwise(5))
    assert live.named(("pay", "up")) == ["region = eu"]
    assert live.named(("pay", "fast")) == ["version = 2.0"]


def test_counters_are_blamed_by_their_rises():
    live = Live(SPEC.replace("success ok", "counts bad failures of all cumulative per region"))
    for step in range(20):
        bad = {"eu": 10 * step + 200 * max(step - 16, 0), "us": 10**6 + 10 * step}
        row = {"ts": START + 60 * step, "service": "pay", "all": 10**7 + 1000 * step}
        live.feed([row | {"region": region, "bad": count} for region, count in bad.items()])
    [found] = live.blamer.blame(PAY).slices
    assert (str(found), found.n, found.failures) == ("region = eu", 3000, 630)


@pytest.fixture
def small(monkeypatch):
    """Shrinks the limits, so that a few events reach them."""
    limits = {"ROWS": 6000, "RAW_ROWS": 2000, "SUMMED_ROWS": 3000}
    for name, value in limits.items():
        monkeypatch.setattr(recent, f"_MOST_{name}", value)
    return sum(limits.values())


def rows_held(live):
    held = live.blamer._state.recent
    return sum(part.height for part in (*held.raw, *held.summed, *held.trimmed))


def test_a_field_with_a_value_for_each_event_takes_bounded_room(small):
    live, unique = Live(), pl.col("luck").cast(pl.String)
    for bad in [False] * 30 + [EU] * 3:
        live.run(1, bad, size=2000, version=unique)
        assert rows_held(live) < small
    assert live.named() == ["region = eu"]
    assert live.blamer.blame(PAY).n == pytest.approx(6000, rel=0.15)


def test_one_bad_value_among_countless_is_kept_apart(small):
    live, is_one = Live(), pl.int_range(pl.len()) % 50 == 0
    version = pl.when(is_one).then(pl.lit("2.0")).otherwise(pl.col("luck").cast(pl.String))
    for bad in [False] * 20 + [NEW] * 5:
        live.run(1, bad, rate=1, size=2000, version=version)
    assert live.named() == ["version = 2.0"]


def test_a_flood_of_keys_takes_bounded_room_and_spares_the_troubled_key(small):
    live = Live()
    for step in range(12):
        live.run(1, EU if step >= 9 else False)
        live.minutes -= 1
        live.run(1, size=2500, service=pl.col("luck").cast(pl.String))
        assert rows_held(live) < small
    assert live.named(since=minute(12)) == ["region = eu"]


def test_old_times_are_merged_and_the_onset_stays_sharp(small):
    live = Live()
    for _ in range(12):
        live.run(120, size=30)
    assert live.blamer._state.recent.trimmed[0]["time"].n_unique() < 200
    live.run(5, EU, rate=0.9, size=30)
    assert live.named() == ["region = eu"]
    assert abs(live.blamer.blame(PAY).onset - minute(1440)) <= 60 * 10**6


def test_a_busy_pipeline_is_blamed_from_a_sample_that_spares_small_keys(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_SPARE", 1000)
    live, is_small = Live(), pl.int_range(pl.len()) % 100 == 0
    service = pl.when(is_small).then(pl.lit("pay")).otherwise(pl.lit("search"))
    for bad in [False] * 8 + [pl.when(is_small).then(EU).otherwise(NEW)] * 2:
        live.run(1, bad, rate=0.5, size=10_000, service=service)
    assert rows_held(live) < 30_000
    small, huge = live.blamer.blame(PAY), live.blamer.blame(("search",))
    assert ([str(each) for each in small.slices], small.n) == (["region = eu"], 200)
    assert [str(each) for each in huge.slices] == ["version = 2.0"]
    assert huge.slices[0].n == pytest.approx(6600, rel=0.15)
    assert huge.slices[0].rate == pytest.approx(0.5, abs=0.07)
    assert (small.is_estimate, "from a sample" in small.text) == (False, False)
    assert (huge.is_estimate, "from a sample" in huge.text) == (True, True)


def test_a_key_that_gets_worse_is_counted_in_full_for_a_while(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_SPARE", 200)
    live = Live()
    for bad in [False] * 8 + [EU & NEW]:
        live.run(1, bad, rate=0.1, size=8000)
    [found] = live.blamer.blame(PAY).slices
    assert str(found) == "region = eu and version = 2.0"
    assert 8000 < rows_held(live) < 10_000


def test_a_sample_of_counts_keeps_the_large_rows(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_SPARE", 400)
    live = Live(SPEC.replace("success ok", "counts bad failures of all"))
    small = [{"region": "us", "version": str(each), "bad": 0, "all": 1} for each in range(2000)]
    rows = [*small, {"region": "eu", "version": "2.0", "bad": 5000, "all": 10_000}]
    live.feed(pl.DataFrame(rows).with_columns(ts=START, service=pl.lit("pay")))
    assert rows_held(live) <= 400
    finding = live.blamer.blame(PAY)
    assert (finding.failures, finding.n) == (5000, pytest.approx(12_000, rel=0.03))


@pytest.mark.parametrize("chosen", [slice(None), slice(None, None, 7), slice(13, None, 50)])
def test_fields_that_are_read_late_are_those_of_the_right_lines(chosen):
    """Most lines fit a template. The last choice of rows holds only those that don't."""
    records = [
        {"ts": START, "ok": True, "region": f"r{row}", "version": None if row % 3 else "é"}
        for row in range(3000)
    ]
    for row in range(14, 3000, 50):
        records[row] = {"ok": True, "ts": START, "region": [row] if row % 4 else 'a"b'}
    lines = [b"" if row == 5 else orjson.dumps(each) for row, each in enumerate(records)]
    reader = EventReader(parse(SPEC.replace("by service; ", "")))
    decoded = reader.decoder.of_values(lines)
    assert decoded.put_off
    events = reader.read(decoded, list)
    rows = events.accepted["row"].to_numpy()[chosen]
    assert events.slices(rows).rows() == [
        (NESTED if isinstance(each["region"], list) else each["region"], each.get("version"))
        for each in map(records.__getitem__, rows)
    ]


def test_a_field_of_lists_is_told_of_and_nothing_is_said_to_be_alike(caplog):
    live = Live()
    for minutes, bad in (30, False), (3, True):
        live.run(minutes, bad, version=pl.concat_list("version", "region"))
    finding = live.blamer.blame(PAY, minute(32))
    assert finding.verdict == Verdict.UNCLEAR
    assert "The field version holds lists" in finding.text
    assert caplog.text.count("The field version holds lists") == 1
