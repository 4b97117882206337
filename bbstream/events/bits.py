"""Marks some of the bytes of a text, with one bit for each byte.

NumPy then handles 64 bytes in each 64-bit word, so a batch of lines is searched with no loop over
the lines. The first byte is the lowest bit of the first word. Two words of zeros are added at the
end, so that a search may look ahead from the last byte.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Bits = NDArray[np.uint64]
Offsets = NDArray[np.int64]
Test = Callable[[Bytes], NDArray[np.bool_]]

_PIECE = 2**18  # the bytes tested at once, few enough to stay in the processor's cache
_MOST_ROUNDS = 3  # `offsets` takes this many marks from a word singly, then unpacks the rest


def marked(text: Bytes, *tests: Test) -> list[Bits]:
    """For each test, the bytes that pass it."""
    found = [np.zeros((len(text) // 64 + 3) * 8, np.uint8) for _ in tests]
    for start in range(0, len(text), _PIECE):
        piece = text[start : start + _PIECE]
        for bits, test in zip(found, tests, strict=True):
            packed = np.packbits(test(piece), bitorder="little")
            bits[start // 8 : start // 8 + len(packed)] = packed
    return [bits.view("<u8") for bits in found]


def equal_to(byte: int) -> Test:
    return lambda text: text == byte


def offsets(bits: Bits) -> Offsets:
    """The offsets of the marks, in order. Each round takes the lowest mark of every word."""
    at = np.flatnonzero(bits != 0)
    words, found = bits.take(at), []
    for _ in range(_MOST_ROUNDS):
        found.append((at << 6) + _zeros_below(words))
        words &= words - 1
        if not len(going_on := np.flatnonzero(words != 0)):
            break
        at, words = at.take(going_on), words.take(going_on)
    else:
        rest = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(bool))
        found.append((at.take(rest >> 6) << 6) + (rest & 63))
    return found[0] if len(found) == 1 else np.sort(np.concatenate(found), kind="stable")


def next_from(bits: Bits, at: Offsets) -> Offsets:
    """The first mark at or after each offset. There must be one."""
    word, bit = at >> 6, (at & 63).view(np.uint64)
    ahead = bits.take(word) >> bit | bits[1:].take(word) << 64 - bit
    found: Offsets = at + _zeros_below(ahead)
    if len(far := np.flatnonzero(ahead == 0)):
        filled = np.flatnonzero(bits != 0)
        word = filled.take(np.searchsorted(filled, word.take(far) + 1))
        found[far] = (word << 6) + _zeros_below(bits.take(word))
    return found


def count_before(bits: Bits, at: Offsets) -> Offsets:
    """The number of marks before each offset."""
    word, bit = at >> 6, (at & 63).view(np.uint64)
    totals = np.bitwise_count(bits).cumsum(dtype=np.int64)
    counts: Offsets = totals.take(word) - np.bitwise_count(bits.take(word) >> bit)
    return counts


def after(bits: Bits) -> Bits:
    """The bytes that follow a mark."""
    moved: Bits = bits << np.uint64(1)
    moved[1:] |= bits[:-1] >> 63
    return moved


def before(bits: Bits, distance: int) -> Bits:
    """The bytes that have a mark this many bytes later."""
    moved, later, shift = np.zeros_like(bits), bits[distance // 64 :], distance % 64
    moved[: len(later)] = later >> shift
    moved[: len(later[1:])] |= later[1:] << 64 - shift
    return moved


def between_pairs(bits: Bits) -> Bits:
    """The bytes that have an odd number of marks before them or on them."""
    odd = bits.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        odd ^= odd << shift
    odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> 63)
    return odd


def _zeros_below(words: Bits) -> NDArray[np.uint8]:
    """The place of each word's lowest mark."""
    places: NDArray[np.uint8] = np.bitwise_count((words - 1) & ~words)
    return places
