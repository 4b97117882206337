"""Joins the pieces into which a container runtime cuts a long line."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from itertools import repeat

from bbstream.events.recorded import RECORDED, unwrapped, wrapped
from bbstream.events.records import MAX_RECORD_BYTES, Lines

_LINE = re.compile(rb"(?s)([0-9][^ ]+ (stdout|stderr) )([PF])(?::[^ ]*)?(?: (.*))?")
UNFINISHED = "a partial line has not ended, so it is not counted"
SAVED_BYTES = 2**19  # the most bytes of unfinished lines that fit in one entry of Kafka's state


class PartialLines:
    """Holds the start of each line until its last piece comes. Lines must be given in order.

    It holds at most `room` bytes, and a line that doesn't fit in them is rejected.
    """

    def __init__(
        self, saved: Mapping[str, str] | None = None, room: int = MAX_RECORD_BYTES
    ) -> None:
        # Unfinished lines, by writer and stream. b"" marks a line dropped for lack of room.
        self._starts = {name: b64decode(text) for name, text in (saved or {}).items()}
        self._room = room

    def __bool__(self) -> bool:
        return bool(self._starts)

    def saved(self) -> dict[str, str]:
        return {name: b64encode(start).decode() for name, start in self._starts.items()}

    def join(
        self, lines: Iterable[bytes], writers: Iterable[str] | None = None
    ) -> list[bytes | None]:
        """Returns the whole line in place of each last piece, and None for each earlier piece."""
        return list(map(self._joined, lines, repeat("") if writers is None else writers))

    def join_lines(self, lines: Lines) -> Lines:
        if not (self._starts or b"out P" in lines.data or b"err P" in lines.data):
            return lines
        if not lines.data.lstrip().startswith(RECORDED):
            return Lines.join(line or b"" for line in self.join(lines.split()))
        about, messages = zip(*map(unwrapped, lines.split()), strict=True)
        joined = self.join(messages, (str(each.get("$key")) for each in about))
        return Lines.join(
            wrapped(a, line) if line else b"" for a, line in zip(about, joined, strict=True)
        )

    def _joined(self, line: bytes, writer: str) -> bytes | None:
        if not (self._starts or b" P" in line[:80]) or not (parts := _LINE.match(line)):
            return line
        name, piece = f"{writer} {parts[2].decode()}", (parts[4] or b"").rstrip(b"\r\n")
        start = self._starts.pop(name, None)
        if parts[3] == b"F":
            return line if start is None else parts[1] + (b"F " if start else b"P ") + start + piece
        if start or (start is None and piece):
            self._hold(name, (start or b"") + piece)
        elif start is not None:
            self._starts[name] = start
        return None

    def _hold(self, name: str, start: bytes) -> None:
        self._starts[name] = start if len(start) + len(name) <= self._room else b""
        # A container may die in mid-line, so when room runs out, drop the oldest unfinished lines.
        while sum(len(name) + len(start) for name, start in self._starts.items()) > self._room:
            oldest = next((name for name, start in self._starts.items() if start), None)
            if oldest is None:
                del self._starts[next(iter(self._starts))]
            else:
                self._starts[oldest] = b""
