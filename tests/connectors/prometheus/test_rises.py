"""Rises don't depend on where ranges end, nor on being saved and restored between them."""

import msgspec
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bbstream.connectors.prometheus.rises import take_rises
from bbstream.connectors.prometheus.samples import Result, decode
from bbstream.connectors.prometheus.series import FORGET_AFTER, SeriesSnapshot, SeriesTable

START, SCRAPES = 1_700_000_000_000, 8
LABELS = [{"code": "200"}, {"code": "500"}, {"le": "1"}, {"le": "+Inf"}, {"instance": "other"}]
VALUES = st.lists(st.none() | st.integers(0, 9), min_size=SCRAPES, max_size=SCRAPES)


def rises_in(table, series, scrapes):
    results = []
    for labels, values in zip(LABELS, series, strict=True):
        own = [
            [START / 1000 + 15 * at, str(values[at])] for at in scrapes if values[at] is not None
        ]
        results.append(Result(*(msgspec.Raw(msgspec.json.encode(each)) for each in (labels, own))))
    rises = take_rises(table, decode(results, table.number(results)[0]), START)
    return [(str(table.labels[number]), *rest) for number, *rest in zip(*rises, strict=True)]


def empty_table():
    return SeriesTable(SeriesSnapshot.read(None), ())


@settings(max_examples=40)
@given(st.lists(VALUES, min_size=5, max_size=5), st.sets(st.integers(1, SCRAPES - 1)))
def test_any_pages_give_the_same_rises(series, cuts):
    table, found = empty_table(), []
    for scrapes in np.split(np.arange(SCRAPES), sorted(cuts)):
        found += rises_in(table, series, scrapes.tolist())
        table = SeriesTable(SeriesSnapshot.read(table.snapshot.saved), ())
    assert sorted(found) == sorted(rises_in(empty_table(), series, range(SCRAPES)))
    assert all(size > 0 for *_, size in found)


def test_series_that_have_ended_are_forgotten():
    table = empty_table()
    rises_in(table, [[1, 2], *[[1, None]] * 4], range(2))
    table.forget(START + FORGET_AFTER + 1)
    assert table.labels == LABELS[:1]
    assert [size for *_, size in rises_in(table, [[1, 2, 5], *[[None] * 3] * 4], [2])] == [3]
