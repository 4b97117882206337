"""Searches on bits, against plain loops over the bytes."""

from itertools import accumulate

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bbstream.events import bits

RUNS = st.sampled_from([b"x", b"x" * 9, b".", b"." * 62, b"." * 150])
TEXTS = st.lists(RUNS, max_size=12).map(lambda runs: b"".join(runs) + b"x")


def marks_in(text):
    [marks] = bits.marked(np.frombuffer(text, np.uint8), bits.equal_to(ord("x")))
    return marks


@given(TEXTS)
def test_marks_are_found_and_counted(text):
    marks, places = marks_in(text), range(len(text))
    assert bits.offsets(marks).tolist() == [at for at in places if text[at] == ord("x")]
    every = np.arange(len(text))
    assert bits.next_from(marks, every).tolist() == [text.index(b"x", at) for at in places]
    assert bits.count_before(marks, every).tolist() == [text.count(b"x", 0, at) for at in places]


@given(TEXTS, st.sampled_from([0, 1, 63, 64, 65, 128, 5000]))
def test_marks_are_moved(text, distance):
    found = bits.offsets(marks := marks_in(text))
    assert bits.offsets(bits.after(marks)).tolist() == (found + 1).tolist()
    earlier = found[found >= distance] - distance
    assert bits.offsets(bits.before(marks, distance)).tolist() == earlier.tolist()


@given(TEXTS)
def test_bytes_between_pairs_of_marks(text):
    counts = accumulate(byte == ord("x") for byte in text)
    inside = bits.offsets(bits.between_pairs(marks_in(text)))
    assert inside[inside < len(text)].tolist() == [at for at, n in enumerate(counts) if n % 2]
