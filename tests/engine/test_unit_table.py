"""The table of units keeps every row as it grows."""

import numpy as np
import pytest

from bbstream.engine import unit_table
from bbstream.engine.unit_table import ABSENT, UnitTable, hashes_of


@pytest.mark.parametrize("holds_views", [False, True])
def test_a_large_table_grows_whether_or_not_a_view_is_held(monkeypatch, holds_views):
    monkeypatch.setattr(unit_table, "_LARGE_BYTES", 1_000)
    table, hashes, views = UnitTable(), hashes_of(b"%d" % n for n in range(2_000)), []
    for part in np.split(hashes, 20):
        table.add(part, np.full(len(part), ABSENT))
        if holds_views:
            views.append(table.units)
    assert table.find(hashes).tolist() == list(range(2_000))
    assert all((view["hash"] == hashes[: len(view)]).all() for view in views)
