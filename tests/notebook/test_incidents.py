from datetime import UTC, date, datetime

import pandas as pd
import polars as pl
import pytest

import bbstream
from tests.backtest.support import DOWN, minutes

ROWS = minutes(60, bad=[*range(10, 30), 59])


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_incidents_come_as_a_table_of_the_callers_kind(kind):
    found = bbstream.incidents(DOWN, kind(ROWS), since=date(2026, 1, 1), against=f"{DOWN} for 5m")
    assert isinstance(found, kind)
    assert found["end"][0] == datetime(2026, 1, 1, 0, 31, tzinfo=UTC)
    assert list(found["change"]) == ["earlier", "new"]
    summary = bbstream.incidents(DOWN, kind(ROWS), until="2026-01-01T00:20Z", summary=True)
    assert (list(summary["key.service"]), list(summary["rate"])) == (["pay"], [0.75])


def test_a_time_that_cannot_be_read_is_the_users_to_fix():
    with pytest.raises(bbstream.BbstreamError, match="'30d' is not a time"):
        bbstream.incidents("time t; window 1m; prior uniform", [], since="30d")
