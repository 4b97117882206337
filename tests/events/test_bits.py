"""Searches on bits, against plain loops over the bytes."""

import re
from itertools import accumulate

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bbstream.events import bits

RUNS = st.sampled_from([b"x", b"x" * 9, b".", b"." * 62, b"." * 150])
TEXTS = st.lists(RUNS, max_size=12).map(lambda runs: b"".join(runs) + b"x")


def marks_in(text):
    return bits.equal_to(np.frombuffer(text, np.uint8), "x")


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


@given(st.binary(max_size=200))
def test_no_mark_lies_past_the_end_of_the_text(text):
    found = bits.offsets(bits.below(np.frombuffer(text, np.uint8), "a"))
    assert found.tolist() == [at for at, byte in enumerate(text) if byte < ord("a")]


def test_dense_marks_are_found_in_every_piece_of_a_long_text():
    text = np.random.default_rng(1).choice(np.frombuffer(b"x..", np.uint8), 200_001)
    text[60_000:140_000] = ord(".")
    assert np.array_equal(bits.offsets(bits.equal_to(text, "x")), np.flatnonzero(text == ord("x")))


@given(st.lists(st.sampled_from([b"x", b".", b"x" * 63, b"x" * 130]), max_size=8).map(b"".join))
def test_a_backslash_that_is_escaped_escapes_nothing(text):
    escaped = bits.offsets(bits.escaped(marks_in(text + b".")))
    assert escaped.tolist() == [pair.start() + 1 for pair in re.finditer(b"x.", text + b".")]
