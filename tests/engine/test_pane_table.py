"""The table of panes holds what a dictionary would, and its changes keep a store up to date."""

from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bbstream.engine.pane_table import PaneTable

PANES = st.sampled_from([-(2**47), -1, 0, 1, 2**47, 2**47 + 1])
NUMBERS = st.sampled_from([0, 1, 2, 10**6])
ADDED = st.lists(st.tuples(PANES, NUMBERS, st.integers(-5, 5)), max_size=6)


def by_place(panes, numbers, counts):
    return dict(zip(zip(panes, numbers, strict=True), counts[:, 0], strict=True))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(ADDED, st.sets(NUMBERS), PANES, st.booleans()), max_size=8))
def test_it_agrees_with_a_dictionary_and_with_its_saved_changes(steps):
    table, expected, store = PaneTable(), Counter(), {}
    for added, chosen, stop, saves in steps:
        panes, numbers, counts = np.array(added, np.int64).reshape(-1, 3).T
        table.add(panes, numbers, np.column_stack([counts] * 3))
        for pane, number, count in added:
            expected[pane, number] += count
        due = [place for place in expected if place[0] < stop and place[1] in chosen]
        popped = table.pop(np.array(list(chosen), np.intp), stop)
        assert by_place(*popped) == {place: expected.pop(place) for place in due}
        assert by_place(*table.rows()) == dict(expected)
        if saves:
            store |= by_place(*table.changed())
            for place in zip(*table.removed(), strict=True):
                store.pop(place, None)
            table.mark_saved()
            assert store == dict(expected)
