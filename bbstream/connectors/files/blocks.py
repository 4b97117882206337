"""The two ways to cut a file up: into blocks for threads, and into splits for other machines."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from bbstream.connectors.files.cursors import Mark
from bbstream.events.model import Events
from bbstream.events.reader import EventReader

BLOCK_RECORDS = 250_000


@dataclass(frozen=True)
class Block:
    """Records that have been read, and can be decoded on any thread."""

    decode: Callable[[], Events]
    end: Mark
    fraction: float | None = None  # the share of the file read, where the byte offset can't show it
    # If the block is the file's last line and has no newline yet, where that line starts.
    unterminated_from: Mark | None = None
    may_be_cut: bool = False  # true if a half-written last line could still parse (not JSON)


class Split(NamedTuple):
    """A part of a file that can be read alone. Its records are numbered from its own start."""

    size: int  # roughly, in bytes
    read: Callable[[io.BufferedReader, str, EventReader], Iterator[Block | None]]


class RowWasCut(Exception):
    """A quoted cell goes on past the end of a split, so its file must be read whole."""
