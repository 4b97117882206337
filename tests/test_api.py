import gc
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bbstream

SPEC = bbstream.parse("by k; prior uniform; report mean")
ROWS = [{"k": "a", "value": 1}, {"k": "b", "value": 0}, {"k": "a", "value": 1}]


@pytest.mark.parametrize("form", [list, iter, pl.DataFrame, pd.DataFrame, pa.Table.from_pylist])
def test_every_kind_of_table_gives_the_same_reports(form):
    evaluator = bbstream.Evaluator(SPEC)
    assert evaluator.feed(form(ROWS)) == []
    assert [(r["key"], r["mean"]) for r in evaluator.finish()] == [
        ({"k": "a"}, 0.75),
        ({"k": "b"}, 1 / 3),
    ]


def test_looking_changes_nothing():
    spec = bbstream.parse("prior uniform; report mean; emit every 2 events; alert a when n > 0")
    evaluator = bbstream.Evaluator(spec)
    evaluator.feed(np.array([1]))
    before = evaluator.snapshot()
    assert [report["alerts"] for report in evaluator.reports()] == [{"a": "firing"}]
    assert evaluator.snapshot() == before


@pytest.mark.parametrize("snapshot", [b"", b"[1]", b"{}", b"7"])
def test_a_damaged_snapshot_is_refused(snapshot):
    with pytest.raises(bbstream.BbstreamError, match="can't be read"):
        bbstream.Evaluator(SPEC, snapshot=snapshot)


def test_every_public_name_resolves():
    assert all(getattr(bbstream, name) for name in bbstream.__all__)


def test_the_limit_on_keys_can_be_set():
    spec = bbstream.parse("by k; prior uniform; report mean")
    with pytest.raises(bbstream.BbstreamError, match=r"more than 2 keys.*max_keys"):
        bbstream.Evaluator(spec, max_keys=2).feed({"k": k, "value": 1} for k in "abc")


@pytest.mark.parametrize(
    ("statements", "events", "words"),
    [
        ("", ["maybe"], "No event was accepted"),
        ('compare arm baseline "a"', [{"arm": "A", "value": 1}], "baseline"),
        ('success r == "ok"', [{"r": "OK"}], "Letter case"),
    ],
)
def test_finish_warns_where_the_command_would(statements, events, words):
    evaluator = bbstream.Evaluator(bbstream.parse(f"prior uniform; report mean; {statements}"))
    evaluator.feed(events)
    with pytest.warns(UserWarning, match=words):
        evaluator.finish()


def test_pandas_keys_are_read_however_they_are_held():
    pd = pytest.importorskip("pandas")

    def keys(table):
        evaluator = bbstream.Evaluator(bbstream.parse("by service; prior uniform; report mean"))
        evaluator.feed(table)
        return [report["key"]["service"] for report in evaluator.finish()]

    table = pd.DataFrame({"Service": ["a", "b"], "value": [1, 0], "other": [1, "x"]})
    assert keys(table) == keys(table.set_index("Service")) == ["a", "b"]
    assert keys(table.assign(Service=pd.cut([1, 9], [0, 5, 10]))) == ["(0, 5]", "(5, 10]"]
    months = pd.period_range("2026-01", periods=2, freq="M")
    assert keys(table.assign(Service=months)) == ["2026-01", "2026-02"]


@pytest.mark.parametrize("reports", ["emit every event", "window 1m grace 0s"])
def test_a_live_evaluator_keeps_nothing_of_the_keys_that_it_has_forgotten(reports):
    text = f"success ok; by s; time t; forget after 2m; prior uniform; report mean; {reports}"
    evaluator, blocks = bbstream.Evaluator(bbstream.parse(text), live=True), []
    for minute in range(20):
        events = [
            {"ok": 1, "s": f"{minute}-{n}", "t": 1767225600 + 60 * minute} for n in range(500)
        ]
        evaluator.feed(events)
        if minute in (9, 19):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 5_000  # which is how many keys came and went in between
