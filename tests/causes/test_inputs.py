"""The forms of spec and input that blame reads, and its choice of fields."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bbstream
from bbstream import BbstreamError
from bbstream.causes import history
from tests.causes.support import (
    COUNTS,
    EU,
    EVENTS,
    MINUTE,
    NEW,
    NOW,
    US,
    at,
    counts,
    events,
    invoke,
    named,
    objects,
    verdict,
)

FAILED = pl.col("status") == 503


def fields_in(table, spec=EVENTS):
    columns = bbstream.blame(spec, table).columns
    return [name.removeprefix("slice.") for name in columns if name.startswith("slice.")]


def test_each_key_and_outcome_is_judged_alone():
    spec = (
        "success status < 500 and status >= 100 as up; success ms < 300 as fast; by device; time ts"
    )
    is_slow = NOW & US & (pl.col("device") == "web")
    table = events((NOW & EU & (pl.col("device") == "ios"), 0.3))
    table = table.with_columns(ms=pl.when(is_slow).then(900).otherwise(20))
    found = bbstream.blame(spec, table).select("key.device", "key.outcome", "slice")
    assert found.rows() == [("web", "fast", "region = us"), ("ios", "up", "region = eu")]


def test_weighted_rows_count_as_their_events():
    table = events((NOW & EU, 0.3))
    sums = table.group_by(table.columns).len("times")
    assert bbstream.blame(f"{EVENTS}; weight times", sums).equals(bbstream.blame(EVENTS, table))


def test_cumulative_counters_count_by_their_rises():
    table, series = counts((NOW & EU, 0.2)), ["region", "version", "device"]
    samples = table.with_columns(pl.col("bad", "total").cum_sum().over(series)).reverse()
    spec = "counts bad failures of total cumulative per region, version, device; time ts"
    assert bbstream.blame(spec, samples).equals(bbstream.blame(COUNTS, table.filter(MINUTE > 0)))


def test_filtered_and_rejected_events_leave_the_others_in_their_slices():
    table = events((NOW & EU, 0.3))
    table = table.with_columns(status=pl.when(pl.int_range(pl.len()) % 50 > 0).then("status"))
    with pytest.warns(UserWarning, match="rejected"):
        assert named(table, f'{EVENTS}; where device == "ios"') == ["region = eu"]


def test_events_that_lack_a_field_are_a_slice():
    table = events((NOW & NEW, 0.3)).with_columns(version=pl.when(~NEW).then("version"))
    assert named(table, EVENTS) == ["version is missing"]


def test_a_default_names_that_slice():
    table = events((NOW & NEW, 0.3)).with_columns(version=pl.when(~NEW).then("version"))
    assert named(table, f'{EVENTS}; default version = "none"; blame version') == ["version = none"]


def test_it_takes_the_fields_of_by_and_else_those_of_the_spec():
    table, spec = counts((NOW & EU & NEW, 0.5)), f"{COUNTS}; blame version"
    assert named(table, spec) == ["version = 2.0"]
    assert named(table, spec, by=["region"]) == ["region = eu"]


def test_it_chooses_the_fields_that_have_few_values_and_decide_nothing():
    table = events((NOW & EU, 0.3)).with_columns(
        request=pl.int_range(pl.len()), cluster=pl.lit("one"), minute=MINUTE
    )
    assert fields_in(table) == ["region", "version", "device"]
    assert fields_in(table, f"{EVENTS}; by device") == ["region", "version"]


@pytest.mark.parametrize("background", [0.01, 0])
def test_a_field_that_follows_from_the_outcome_takes_no_blame(background):
    table = events((NOW & EU, 0.3), otherwise=background)
    table = table.with_columns(error=pl.when(FAILED).then(pl.lit("timeout")))
    assert named(table, EVENTS) == ["region = eu"]


@pytest.mark.parametrize("background", [0.001, 0])
def test_a_new_version_that_always_fails_is_no_symptom(background):
    table = events((NEW, 1.0), otherwise=background).filter(NOW | ~NEW)
    assert named(table, EVENTS) == ["version = 2.0"]


def test_a_version_that_always_fails_is_named_when_few_failures_came_before_it():
    table = counts((NEW, 1.0), otherwise=0.00002).filter(NOW | ~NEW)
    assert 0 < table.filter(~NOW)["bad"].sum() < 20
    assert named(table) == ["version = 2.0"]


def test_with_no_past_it_says_which_field_it_took_for_a_symptom():
    with pytest.warns(UserWarning, match="No event is from before the onset"):
        found = verdict(counts((NEW, 1.0)), at=at(-5))
    assert "The field version was left out" in found["text"]


def test_nested_fields_of_dicts_are_found():
    rows = counts((NOW & EU, 0.2)).with_columns(where=pl.struct("region")).drop("region")
    assert named(iter(rows.to_dicts())) == ["where.region = eu"]


def test_pandas_gives_pandas():
    table = pd.DataFrame(counts((NOW & EU, 0.2)).to_dict(as_series=False))
    found = bbstream.blame(COUNTS, table)
    assert found["slice"].tolist() == ["region = eu"]
    assert found["onset"][0] == pd.Timestamp(at(30))
    assert bbstream.blame(COUNTS, table[table["region"] != "eu"]).empty


def test_a_field_of_the_spec_that_no_event_has_is_pointed_out():
    found = verdict(counts((NOW & EU, 0.2)), f"{COUNTS}; blame regoin, device")
    assert found["text"].endswith("No event has the field regoin.")


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (COUNTS, {"by": "regoin"}, 'no event has the field "regoin"; did you mean "region"'),
        (f"{COUNTS}; by region", {"by": "region"}, '"region" is a key field'),
        (f"{COUNTS}; by region, version, device", {}, "no slices to compare"),
        (COUNTS, {"at": at(99)}, f"from {at(99)}. The last one before it is at {at(35)}"),
        (COUNTS, {"length": "0s"}, "longer than 0s"),
        ("counts bad failures of total", {"at": at(30)}, "Add `time FIELD`"),
        ("success bad > 0; per device", {}, "can't be used with `per`"),
    ],
)
def test_mistakes_are_explained(spec, options, message):
    with pytest.raises(BbstreamError, match=message):
        bbstream.blame(spec, counts(), **options)


def test_a_large_tally_merges_times_but_not_across_the_onset(monkeypatch):
    table, onset = events((NOW & EU, 0.3)), "2026-01-01T00:30:07Z"
    exact = bbstream.blame(EVENTS, table, at=onset).drop("share")
    monkeypatch.setattr(history, "_MOST_ROWS", 4000)
    assert bbstream.blame(EVENTS, table, at=onset).drop("share").equals(exact)


def test_a_tally_that_is_still_too_large_is_sampled(monkeypatch):
    fields = {name: np.arange(12) for name in "abcde"}
    table = events((NOW & (pl.col("a") == 3), 0.5), size=60_000, fields=fields)
    table = table.with_columns(pl.col("ts") // 360 * 360)
    [exact] = bbstream.blame(EVENTS, table)["n"]
    monkeypatch.setattr(history, "_MOST_ROWS", 20_000)
    with pytest.warns(UserWarning, match="from a sample"):
        found = bbstream.blame(EVENTS, table)
    assert found.select("slice", "n").rows() == [("a = 3", pytest.approx(exact, rel=0.2))]


def test_a_field_of_lists_is_refused_by_name_or_left_out(tmp_path):
    table = counts((NOW & EU, 0.2)).with_columns(tags=pl.concat_list("region", "device"))
    table.drop("region").write_ndjson(path := tmp_path / "counts.jsonl")
    refused = invoke("-e", COUNTS, path, "--by", "version,tags")
    assert refused.exit_code
    assert "The field tags holds lists" in refused.stderr
    found = objects(invoke("-e", COUNTS, path, "--by", "tags[0]"))
    assert [each["slice"] for each in found] == [{"tags[0]": "eu"}]
    assert "slice.tags" not in bbstream.blame(COUNTS, table).columns
