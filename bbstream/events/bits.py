"""Marks some of the bytes of a text, with one bit for each byte.

NumPy then handles 64 bytes in each 64-bit word, so a batch of lines is searched with no loop over
the lines. The first byte is the lowest bit of the first word. Two words of zeros are added at the
end, so that a search may look ahead from the last byte.
"""

from functools import lru_cache

import nanoarrow
import numpy as np
import polars as pl
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Bits = NDArray[np.uint64]
Offsets = NDArray[np.int64]

_FEW_IN_A_WORD = 3  # if a 64-bit word has more bits set than this, `offsets` uses Polars
_PIECE = 2**16  # `_dense_offsets` splits text into pieces this long, so offsets fit in 16 bits
_IN_PIECE = pl.Series(np.arange(_PIECE, dtype=np.uint16))
_EVEN = np.uint64(0x5555_5555_5555_5555)  # marks the bytes at even offsets


def equal_to(text: Bytes, character: str) -> Bits:
    return _from_booleans(pl.Series(text) == ord(character))


def below(text: Bytes, character: str) -> Bits:
    return _from_booleans(pl.Series(text) < ord(character))


def _from_booleans(column: pl.Series) -> Bits:
    """Copies out a boolean column's bits. Polars packs them several times as quickly as NumPy."""
    whole, rest = divmod(length := len(column), 8)
    bits = np.empty((length // 64 + 3) * 8, np.uint8)
    bits[whole:] = 0
    [chunk] = nanoarrow.c_array_stream(column.rechunk())
    bits[: whole + bool(rest)] = np.frombuffer(chunk.view().buffer(1), np.uint8)
    bits[whole] &= 2**rest - 1
    return bits.view("<u8")


def arrow_column(kind: object, length: int, *buffers: object) -> pl.Series:
    """Makes a column with no nulls from the buffers that Arrow defines for this kind of value."""
    return pl.Series(nanoarrow.c_array_from_buffers(kind, length, [None, *buffers]))


def offsets(bits: Bits) -> Offsets:
    """The offsets of the marks, in order."""
    counts = np.bitwise_count(bits)
    if (most := counts.max()) > _FEW_IN_A_WORD:
        return _dense_offsets(bits, counts)
    at = np.flatnonzero(counts != 0)
    words = bits.take(at)
    found = [(at << 6) + _zeros_below(words)]
    for _ in range(1, most):  # each round clears every word's lowest set bit, and finds the next
        words &= words - 1
        going_on = np.flatnonzero(words != 0)
        at, words = at.take(going_on), words.take(going_on)
        found.append((at << 6) + _zeros_below(words))
    return found[0] if most < 2 else np.sort(np.concatenate(found), kind="stable")


def _dense_offsets(bits: Bits, counts: NDArray[np.uint8]) -> Offsets:
    """`offsets` for many set bits: filters 0, 1, 2, ... by the bits, `_PIECE` bytes at a time."""
    starts = np.arange(0, length := 64 * len(bits), _PIECE)
    found = np.repeat(starts, np.add.reduceat(counts, starts // 64, dtype=np.int32))
    is_marked = arrow_column(nanoarrow.bool_(), length, bits)
    found += _in_pieces(len(starts)).slice(0, length).filter(is_marked).to_numpy()
    return found


@lru_cache(maxsize=64)
def _in_pieces(count: int) -> pl.Series:
    return pl.concat([_IN_PIECE] * count, rechunk=False)


def next_from(bits: Bits, at: Offsets) -> Offsets:
    """The offset of the first set bit at or after each offset in `at`. There must be one."""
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
    """Marks each byte that comes just after a marked byte."""
    moved: Bits = bits << np.uint64(1)
    moved[1:] |= bits[:-1] >> 63
    return moved


def before(bits: Bits, distance: int) -> Bits:
    """Marks each byte that comes `distance` bytes before a marked byte."""
    moved, later, shift = np.zeros_like(bits), bits[distance // 64 :], distance % 64
    moved[: len(later)] = later >> shift
    moved[: len(later[1:])] |= later[1:] << 64 - shift
    return moved


def between_pairs(bits: Bits) -> Bits:
    """Marks the bytes inside each pair of marks, as from an opening quote up to its closing one."""
    odd = bits.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        odd ^= odd << shift
    odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> 63)
    return odd


def _runs_from(runs: Bits, starts: Bits) -> Bits:
    """The runs of marks whose first mark is in `starts`, which must hold only first marks.

    Adding one at the start of a run of ones clears the whole run, as in 0111 + 0001 = 1000.
    """
    total = runs + starts
    carries = total < runs
    if (is_full := total == 2**64 - 1).any():  # a carry ripples through a word that is all ones
        carries = carries.take(np.maximum.accumulate(np.arange(len(runs)) * ~is_full))
    total[1:] += carries[:-1]
    cleared: Bits = runs & ~total
    return cleared


def escaped(backslashes: Bits) -> Bits:
    """The bytes that a backslash escapes. In a run of backslashes, every second one is escaped."""
    follows = after(backslashes)
    if not (follows & backslashes).any():
        return follows
    from_even = _runs_from(backslashes, backslashes & ~follows & _EVEN)
    return after(backslashes & ~(from_even ^ _EVEN))


def _zeros_below(words: Bits) -> NDArray[np.uint8]:
    """The index of each word's lowest set bit."""
    places: NDArray[np.uint8] = np.bitwise_count((words - 1) & ~words)
    return places
