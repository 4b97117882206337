import io
import warnings
from datetime import date

import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from polars.testing import assert_frame_equal

import bbstream
from bbstream.cli import main

MODEL = "prior uniform; report mean"
ROWS = {
    "t": [1767225600 + 20 * row for row in range(9)],
    "arm": list("ABABABABA"),
    "value": [1, 0, 1, 1, 0, 0, 1, 1, 1],
}
WIDE = """compare arm baseline "A"; time t; window 1m; prior uniform
report mean, interval, lift, hdi, predictive M=2, posterior, change over 3m
alert busy when n > 1"""
TIMES = ["window.start", "window.end", "change_3m.at"]


def command(tmp_path, table, name, *arguments):
    table.write_csv(path := tmp_path / "in.csv")
    return CliRunner().invoke(main, [name, str(path), *arguments], catch_exceptions=False)


@pytest.mark.parametrize("spec", [WIDE, f"by arm; {MODEL}; emit every 2 events"])
def test_run_gives_the_table_that_the_command_writes(tmp_path, spec):
    table = pl.DataFrame(ROWS)
    found = bbstream.run(spec, table)
    out = tmp_path / "out.csv"
    command(tmp_path, table, "run", "-e", spec, "--format", "csv", "--to", str(out))
    assert_frame_equal(found, pl.read_csv(io.BytesIO(out.read_bytes()), schema=found.schema))
    assert found.columns == out.read_text("utf-8-sig").splitlines()[0].split(",")
    assert found.height > 4


def test_pandas_gives_pandas_with_the_same_values():
    found, polars = bbstream.run(WIDE, pd.DataFrame(ROWS)), bbstream.run(WIDE, pl.DataFrame(ROWS))
    assert_frame_equal(pl.from_pandas(found), polars)
    assert {str(found[name].dt.tz) for name in TIMES} == {"UTC"}


def test_no_reports_still_make_the_columns():
    table = pl.DataFrame(ROWS)
    empty, full = bbstream.run(WIDE, table.clear()), bbstream.run(WIDE, table)
    assert empty.height == 0
    assert empty.drop("^posterior.*$").schema == full.drop("^posterior.*$").schema


def test_keys_are_not_escaped_as_for_a_spreadsheet():
    table = bbstream.run(f"by k; {MODEL}", [{"k": "=1", "value": 1}])
    assert table["key.k"].to_list() == ["=1"]


def test_a_spec_may_be_a_file(tmp_path):
    (path := tmp_path / "coin.bbs").write_text(MODEL)
    for spec in (path, str(path), bbstream.load(path)):
        assert bbstream.run(spec, [1, 1]).select("spec", "mean").row(0) == ("coin", 0.75)


@pytest.mark.parametrize("function", [bbstream.run, bbstream.plot])
@pytest.mark.parametrize(
    ("statements", "words"),
    [
        ("by arms", 'no column "arms"; did you mean "arm"'),
        ("success arm", "No event was accepted"),
        ('compare arm baseline "a"', "No event had the baseline"),
    ],
)
def test_it_fails_where_the_command_does(tmp_path, function, statements, words):
    spec, table = f"{MODEL}; {statements}", pl.DataFrame(ROWS)
    result = command(tmp_path, table, "run", "-e", spec, "--to", str(tmp_path / "out"))
    assert result.exit_code == 1
    with pytest.raises(bbstream.BbstreamError, match=words):
        function(spec, table)


def test_a_rejected_row_is_a_warning_at_the_callers_line():
    with pytest.warns(
        UserWarning, match='1 of 3 events were rejected.*position 1.*"maybe"'
    ) as seen:
        assert bbstream.run(MODEL, [1, "maybe", 0])["n"].item() == 2
    assert seen[0].filename == __file__


def test_fit_gives_the_commands_prior_and_its_warning(tmp_path):
    spec, table = "counts k of m", pl.DataFrame({"k": [28, 38, 22, 33], "m": [100] * 4})
    with pytest.warns(UserWarning, match="weakly determined"):
        prior = bbstream.fit(spec, table)
    assert command(tmp_path, table, "fit", "-e", spec).stdout == f"prior {prior}\n"


def test_a_well_determined_mixture_draws_no_warning():
    table = pl.DataFrame({"k": [7 * i % 23 + 40 * (i % 2) for i in range(40)], "m": [70] * 40})
    with warnings.catch_warnings(action="error"):
        prior = bbstream.fit("counts k of m", table, components=2)
    assert bbstream.Posterior(prior).cdf(0.45) == pytest.approx(0.5, abs=0.03)
    with pytest.raises(bbstream.BbstreamError, match="from 1 to 8"):
        bbstream.fit("counts k of m", table, components=0)


DAYS = [date(2026, 1, 2), date(2026, 1, 1), date(2026, 1, 2)]
PANDAS_KEYS = {
    "integer": pd.Series([10, 2, 10], dtype="int16"),
    "integer with nulls": pd.Series([2**60 + 1, None, 2**60 + 1], dtype="Int64"),
    "float": pd.Series([0.1, None, 0.1], dtype="float32"),
    "boolean": pd.Series([True, False, True]),
    "categorical": pd.Series(pd.Categorical(["b", "a", "b"], ["c", "b", "a"], ordered=True)),
    "bins": pd.Series(pd.cut([9, 1, 8], [0, 5, 10])),
    "date": pd.Series(DAYS),
    "zoned time": pd.Series(pd.to_datetime(DAYS)).dt.tz_localize("Asia/Tokyo"),
    "period": pd.Series(pd.to_datetime(DAYS)).dt.to_period("D"),
    "text": pd.Series(["07", "7", "07"]),
}
POLARS_KEYS = {
    "integer": pl.Series([10, None, 10], dtype=pl.UInt8),
    "boolean": pl.Series([True, False, True]),
    "categorical": pl.Series(["b", "a", "b"], dtype=pl.Categorical),
    "enum": pl.Series(["b", "a", "b"], dtype=pl.Enum(["c", "b", "a"])),
    "date": pl.Series(DAYS),
    "zoned time": pl.Series(DAYS).cast(pl.Datetime("ms", "Asia/Tokyo")),
}


@pytest.mark.parametrize("kind", PANDAS_KEYS)
@pytest.mark.parametrize("is_index", [False, True])
def test_reports_merge_back_into_pandas(kind, is_index):
    table = pd.DataFrame({"Shop": PANDAS_KEYS[kind], "value": [1, 0, 1]}).set_axis([7, 7, 3])
    reports = bbstream.run(f"by shop; {MODEL}", table.set_index("Shop") if is_index else table)
    assert reports["key.shop"].dtype == table["Shop"].dtype
    merged = table.merge(reports, how="left", left_on="Shop", right_on="key.shop")
    assert merged["n"].tolist() == [2, 1, 2]


@pytest.mark.parametrize("kind", POLARS_KEYS)
@pytest.mark.parametrize("given", [pl.DataFrame.clone, pl.DataFrame.lazy])
def test_reports_join_back_into_polars(kind, given):
    table = pl.DataFrame({"k": POLARS_KEYS[kind], "value": [1, 0, 1], "other": [1, 2, 3]})
    reports = bbstream.run(f"by k; {MODEL}", given(table))
    joined = table.join(reports, left_on="k", right_on="key.k", nulls_equal=True).sort("other")
    assert joined["n"].to_list() == [2, 1, 2]
    assert bbstream.run(f"by k; {MODEL}", table.clear())["key.k"].dtype == table["k"].dtype


def test_keys_and_arms_come_from_the_rows_that_count():
    table = pl.DataFrame({"k": [9, 5, 5, 6], "arm": [0, 1, 2, 1], "value": [1, 1, 0, 0]})
    reports = bbstream.run(f"where arm > 0; by k; compare arm; {MODEL}", table.to_arrow())
    assert reports.select("key.k", "key.arm", "successes").rows() == [
        (5, 1, 1),
        (5, 2, 0),
        (6, 1, 0),
    ]


@pytest.mark.parametrize(("default", "keys"), [("5", [5]), ('"none"', ["5", "none"])])
def test_a_default_that_is_not_in_its_column_leaves_the_keys_as_text(default, keys):
    table = pl.DataFrame({"k": [None, 5], "value": [1, 0]})
    reports = bbstream.run(f"default k = {default}; by k; {MODEL}", table)
    assert sorted(reports["key.k"]) == keys


@pytest.mark.parametrize("by", ["", "by id;"])
def test_each_named_outcome_is_fitted_as_if_it_were_alone(tmp_path, by):
    ids = range(30)
    table = pl.DataFrame({"id": ids, "a": [99 - i % 17 for i in ids], "b": [i % 13 for i in ids]})
    table = table.with_columns(c=0, m=100)
    spec = f"{by} counts b of m as b where id < 25; counts a of m as a; counts c of m as c"
    with pytest.warns(UserWarning, match='outcome "c".*every event is a failure'):
        priors = bbstream.fit(spec, table)
    assert priors == {
        "a": bbstream.fit(f"{by} counts a of m", table),
        "b": bbstream.fit(f"{by} counts b of m; where id < 25", table),
    }
    lines = command(tmp_path, table, "fit", "-e", spec).stdout
    keyed = [f'prior {priors[name]} for outcome == "{name}"' for name in "ba"]
    assert lines.splitlines() == ["prior uniform", *keyed]
    assert not bbstream.parse(f"{spec}; report mean\n{lines}").warnings
    with pytest.raises(bbstream.BbstreamError, match='outcome "c"'):
        bbstream.fit(f"{by} counts c of m as c", table)


def test_a_mixture_is_fitted_to_each_outcome_of_single_events(tmp_path):
    rates = [1, 2, 3, 17, 18, 19] * 5
    rows = [(key, i < rate, i < rate - 1) for key, rate in enumerate(rates) for i in range(20)]
    table = pl.DataFrame(rows, ["key", "up", "fast"], orient="row")
    spec = "success up as up; success fast as fast; by key; report mean\n"
    lines = command(tmp_path, table, "fit", "-e", spec, "--components", "2").stdout
    alone = command(tmp_path, table, "fit", "-e", "success up; by key", "--components", "2").stdout
    assert lines.splitlines()[1] == f'{alone.strip()} for outcome == "up"'
    assert [len(each.value.weights) for each in bbstream.parse(spec + lines).priors_for] == [2, 2]


@pytest.mark.parametrize("function", [bbstream.run, bbstream.gate, bbstream.plot])
def test_events_from_the_future_are_not_dropped_in_silence(function):
    spec = f"time t; window 1h; {MODEL}; require n > 0"
    past, future = ({"t": f"{year}-01-01T00:00:00Z", "value": 1} for year in (2026, 2926))
    with pytest.warns(UserWarning, match="1 of 2 events were rejected.*ahead of the clock"):
        function(spec, [past, future])
    with pytest.raises(bbstream.BbstreamError, match="ahead of the clock"):
        function(spec, [future])
