"""Lays out a JSON array, or a series of indented objects, as JSON lines, without parsing it."""

import numpy as np
from numpy.typing import NDArray

from bbstream.connectors.files.chunks import Chunks
from bbstream.errors import BbstreamError
from bbstream.events.records import NEWLINE, Mask

_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_IS_MARK = np.isin(np.arange(256), list(b'[]{},"\n'))


def one_value_a_line(chunks: Chunks, name: str, is_array: bool) -> Chunks:
    reformatter = _Reformatter(is_array)
    for chunk in chunks:
        yield reformatter.reformat(chunk)
    if not reformatter.is_outside:
        raise BbstreamError(
            f"{name} is cut short, or has a stray quote or bracket: its JSON never closes"
        )


def is_closed(text: bytes) -> bool:
    """Whether every bracket and string that opens in the text also closes in it."""
    reformatter = _Reformatter(is_array=True)
    reformatter.reformat(text)
    return reformatter.is_outside


class _Reformatter:
    """Puts each JSON value on one line. It remembers open strings and brackets between chunks."""

    def __init__(self, is_array: bool) -> None:
        self._is_array = is_array
        self._depth = 0
        self._in_string = False
        self._is_escaped = False

    @property
    def is_outside(self) -> bool:
        return self._depth == 0 and not self._in_string

    def reformat(self, chunk: bytes) -> bytes:
        data = np.frombuffer(self._without_escapes(chunk), np.uint8)
        places = np.flatnonzero(_IS_MARK[data])
        if not len(places):
            return chunk
        marks = data[places]
        is_free = ~self._is_in_string(marks)
        steps = _STEPS[marks] * is_free
        depths = self._depth + np.cumsum(steps, dtype=np.int32)
        self._depth = int(depths[-1])
        laid = np.frombuffer(chunk, np.uint8).copy()
        # Like a newline, a tab is white space between JSON tokens and invalid in a string.
        laid[places[marks == NEWLINE]] = ord("\t")
        is_closing = (steps == -1) & (depths == 0)
        is_comma = is_free & (marks == ord(",")) & (depths == int(self._is_array))
        if not self._is_array:
            laid[places[is_comma]] = ord(" ")
            return np.insert(laid, places[is_closing] + 1, NEWLINE).tobytes()
        laid[places[(steps == 1) & (depths == 1) & (marks == ord("["))]] = ord(" ")
        laid[places[is_comma | (is_closing & (marks == ord("]")))]] = NEWLINE
        return laid.tobytes()

    def _without_escapes(self, chunk: bytes) -> bytes:
        """Overwrite escaped quotes and backslashes, so each quote left opens or ends a string."""
        if self._is_escaped and chunk:
            chunk, self._is_escaped = b"_" + chunk[1:], False
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            self._is_escaped = chunk.endswith(b"\\")
        return chunk

    def _is_in_string(self, marks: NDArray[np.uint8]) -> Mask:
        inside: Mask = np.logical_xor.accumulate(marks == ord('"')) ^ self._in_string
        self._in_string = bool(inside[-1])
        return inside
