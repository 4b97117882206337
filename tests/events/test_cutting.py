"""Cutting spans out of text, against Python's slices."""

import numpy as np
import pytest

from bbstream.events.cutting import cut


@pytest.mark.parametrize("count", [0, 5, 3000])
@pytest.mark.parametrize("longest", [0, 1, 6, 7, 40])
def test_spans_of_any_number_and_length_are_cut_whole(count, longest):
    random = np.random.default_rng(count + longest)
    sizes = random.integers(0, longest + 1, 2 * count)
    pieces = ["".join(random.choice(list("aé7"), size)) for size in sizes]
    # The first span starts the text and the last ends it, with nothing to spare around them.
    pieces[-1:] = [""] * bool(count)
    edges = np.cumsum([0, *(len(piece.encode()) for piece in pieces)])
    text = np.frombuffer("".join(pieces).encode(), np.uint8)
    column = cut(text, edges[:-1:2], edges[1::2])
    assert column.to_list() == pieces[::2]
    assert column.n_unique() == len(set(pieces[::2]))  # equal strings have equal views
