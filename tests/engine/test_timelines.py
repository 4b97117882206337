"""Following timelines on arrays gives what a row at a time gives."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bbstream.engine.counts import Forgotten, KeyCounts
from bbstream.engine.rows import Listed
from bbstream.engine.timelines import Timelines

KEYS = ("a",), ("b",), ("c",)
# Each has a key, what it adds to the key's level, and whether the key is forgotten before it.
ROWS = st.tuples(st.sampled_from(KEYS), st.integers(-3, 3), st.sampled_from([False] * 9 + [True]))


@given(st.lists(ROWS, min_size=1, max_size=80), st.lists(st.integers(0, 5), min_size=3, max_size=3))
def test_a_level_that_rises_and_drains(drawn, starts):
    before = dict(zip(KEYS, starts, strict=True))
    levels, wanted = dict(before), []
    for key, added, is_forgotten in drawn:
        levels[key] = max(0, levels[key] * (not is_forgotten) + added)
        wanted.append(levels[key])

    rows = Listed([[KeyCounts(key, 1, 1, 0, True)] for key, *_ in drawn], np.int64)
    forgotten = [(row, Forgotten(each[0])) for row, each in enumerate(drawn) if each[2]]
    added, known = np.array([each[1] for each in drawn]), [before[key] for key in rows.keys]
    lines = Timelines(rows, forgotten, added > 0, np.array(known) > 0)
    firsts = np.array(lines.firsts(known, 0), float)[:, None]
    found = np.zeros(len(drawn))
    found[lines.rows] = lines.scan(firsts, lambda at, level: (level + added[at, None]).clip(0))[
        :, 0
    ]
    assert found.tolist() == wanted
