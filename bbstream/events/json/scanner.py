"""Steps through all the lines of a batch at once, with one cursor in each.

A step is a few array operations however many lines there are. A line that doesn't hold what a
step expects is set to false in `fits`, and where its cursor goes after that doesn't matter.
"""

from functools import reduce
from operator import and_

import numpy as np
from numpy.typing import NDArray

from bbstream.events import bits
from bbstream.events.records import Lines, Mask, Rows

Words = NDArray[np.uint64]

_WIDEST = 64  # `pass_text` compares at most this many bytes at a time


class Scanner:
    def __init__(self, lines: Lines) -> None:
        self.at = lines.starts
        self.fits: Mask = np.ones(len(lines), bool)
        self._lines = lines
        # Trailing zeros let a cursor look past the last byte, and end any string or number there.
        self._bytes = np.concatenate((lines.bytes, np.zeros(2 * _WIDEST, np.uint8)))
        text = self._bytes
        self._digit_stops = bits.below(text, "0") | ~bits.below(text, ":")  # ":" follows "9"
        self._string_stops = bits.equal_to(text, '"') | bits.below(text, " ")
        if b"\\" in lines.data:
            self._string_stops |= bits.equal_to(text, "\\")

    def pass_text(self, text: bytes) -> None:
        for start in range(0, len(text), _WIDEST):
            part = text[start : start + _WIDEST]
            self.fits &= self._looks_at(part)
            self.at = np.minimum(self.at + len(part), len(self._lines.data))

    def pass_characters(self) -> None:
        """Moves over the inside of a JSON string, up to its closing quote or its first escape."""
        self.at = bits.next_from(self._string_stops, self.at)

    def pass_scalar(self, *, is_read: bool) -> None:
        """Moves each cursor past a number, true, false or null.

        If the spec uses the value (`is_read`), a line fits only if its number is written as msgspec
        would write it: 1.5, not 1.50.
        """
        first = self._bytes[self.at]
        is_word = first > ord("9")
        if not is_word.all():
            self._pass_number(first, is_word, is_read)
        if is_word.any():
            [ahead] = self._words(1)
            is_four = _starts_with(ahead, b"true") | _starts_with(ahead, b"null")
            is_five = _starts_with(ahead, b"false")
            self.fits &= ~is_word | is_four | is_five
            self.at = self.at + is_word * (is_four * np.uint8(4) + is_five * np.uint8(5))

    def expect_line_end(self) -> None:
        self.fits &= self.at + self._looks_at(b"\r") == self._lines.ends

    def _pass_number(self, first: NDArray[np.uint8], is_word: Mask, is_read: bool) -> None:
        at, is_negative = self.at, first == ord("-")
        if is_negative.any():
            at = at + is_negative
            first = self._bytes[at]
        digits, is_zero = self._digits(at), first == ord("0")
        is_valid = (digits == 1) | ((digits > 1) & (digits <= 18) & ~is_zero)
        at = at + digits
        has_point = self._bytes[at] == ord(".")
        if is_read:
            is_valid &= has_point | ~(is_negative & is_zero)
        if has_point.any():
            decimals = self._digits(at + 1)
            at = at + has_point * (1 + decimals)
            is_fraction = (decimals > 0) & (decimals <= (7 if is_read else 20))
            if is_read:
                is_fraction &= (digits <= 8) & (self._bytes[at - 1] != ord("0"))
            is_valid &= ~has_point | is_fraction
        self.fits &= is_valid | is_word
        self.at = at

    def _digits(self, at: Rows) -> Rows:
        return bits.next_from(self._digit_stops, at) - at

    def _looks_at(self, text: bytes) -> Mask:
        if len(text) == 1:
            is_there: Mask = self._bytes[self.at] == text[0]
            return is_there
        parts = [text[start : start + 8] for start in range(0, len(text), 8)]
        return reduce(and_, map(_starts_with, self._words(len(parts)), parts))

    def _words(self, count: int) -> Words:
        """The next `count` 8-byte words at each cursor. Fetching several is as quick as one."""
        size = 8 * count
        windows = np.ndarray(len(self._bytes) - size, f"V{size}", self._bytes, strides=1)
        return windows[self.at].view("<u8").reshape(-1, count).T


def _starts_with(words: Words, text: bytes) -> Mask:
    starts: Mask = words & (256 ** len(text) - 1) == int.from_bytes(text, "little")
    return starts
