"""Text, as a `Format`: JSON lines, bare values or a table, in any encoding or compression."""

import codecs
import io
import os
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import TypeVar

from bbstream.connectors.files.blocks import BLOCK_RECORDS, Block, RowWasCut, Split
from bbstream.connectors.files.chunks import CHUNK_BYTES, Chunks, is_regular, read_chunks
from bbstream.connectors.files.cursors import START, Mark
from bbstream.connectors.files.layout import HEAD_LINES, Head, Layout
from bbstream.connectors.files.text import open_text, whole_lines
from bbstream.events.delimited import TableDecoder
from bbstream.events.encodings import table_line_as_utf8
from bbstream.events.model import Events, Origin
from bbstream.events.reader import EventReader
from bbstream.events.records import MAX_RECORD_BYTES, Lines
from bbstream.events.rows import Spans

T = TypeVar("T")
_HEAD_LINE_BYTES = 2**17


def read_blocks(
    file: io.BufferedReader,
    name: str,
    reader: EventReader,
    start: Mark = START,
    is_followed: Callable[[], bool] = bool,
) -> Iterator[Block | None]:
    chunks, is_reshaped = yield from open_text(read_chunks(file, name, is_followed), name)
    layout = Layout()
    if not is_reshaped:
        is_live = is_followed() or not is_regular(os.fstat(file.fileno()))
        layout, chunks = yield from _find_layout(chunks, name, reader, is_live)
    text = _TextFile(name, reader, layout, "row" if is_reshaped else "line")
    yield from text.blocks(chunks, start)


def starts_with(file: io.BufferedReader, name: str, mark: Mark) -> bool:
    return mark.is_start_of(map(_terminated, _finite_lines(file, name)))


def split(file: io.BufferedReader, name: str, reader: EventReader, size: int) -> list[Split]:
    """Only a file whose lines are its own bytes can be split: no compression, no other encoding."""
    raw, chunks = os.pread(file.fileno(), CHUNK_BYTES, 0), _finite_lines(file, name)
    start = len(codecs.BOM_UTF8) * raw.startswith(codecs.BOM_UTF8)
    if not (first := next(chunks, b"")) or not raw.startswith(first, start):
        return []
    layout, _ = _result_of(_find_layout(chain([first], chunks), name, reader, is_live=False))
    head = sum(len(line) + 1 for line in first.split(b"\n", layout.start)[:-1])
    end = os.fstat(file.fileno()).st_size
    if first.count(b"\n") < layout.start:
        return []
    cuts = [_next_line(file, at) for at in range(start + head + size, end, size)]
    return [
        Split(b - a, partial(_read_range, a, b, replace(layout, start=0) if a > start else layout))
        for a, b in pairwise(sorted({start, *cuts, end}))
    ]


def _next_line(file: io.BufferedReader, offset: int) -> int:
    file.seek(offset)
    while (part := file.readline(CHUNK_BYTES)) and not part.endswith(b"\n"):
        pass
    return file.tell()


def _read_range(
    start: int, end: int, layout: Layout, file: io.BufferedReader, name: str, reader: EventReader
) -> Iterator[Block | None]:
    offsets = range(start, end, CHUNK_BYTES)
    chunks = (os.pread(file.fileno(), min(CHUNK_BYTES, end - at), at) for at in offsets)
    is_cut = end < os.fstat(file.fileno()).st_size
    return _TextFile(name, reader, layout, "line").blocks(whole_lines(chunks), START, is_cut)


def _finite_lines(file: io.BufferedReader, name: str) -> Chunks:
    return _result_of(open_text(read_chunks(file, name, bool), name))[0]


def _result_of(steps: Generator[None, None, T]) -> T:
    """A file that is not followed never makes anything wait."""
    try:
        next(steps)
    except StopIteration as done:
        result: T = done.value
    return result


def _terminated(chunk: bytes) -> bytes:
    return chunk + b"\n" if chunk and not chunk.endswith(b"\n") else chunk


def _find_layout(
    chunks: Chunks, name: str, reader: EventReader, is_live: bool
) -> Generator[None, None, tuple[Layout, Chunks]]:
    held: list[bytes] = []
    lines: list[str] = []
    layout = None
    while layout is None:
        chunk = next(chunks, None)
        if chunk == b"":
            yield None
            continue
        if chunk:
            held.append(chunk)
            lines += map(_head_line, _terminated(chunk).split(b"\n", HEAD_LINES - len(lines))[:-1])
        is_full = len(lines) == HEAD_LINES or sum(map(len, held)) > 2 * MAX_RECORD_BYTES
        layout = Head(lines, name, reader.fields).layout(chunk is None or is_full, is_live)
    return layout, chain(held, chunks)


def _head_line(line: bytes) -> str:
    return table_line_as_utf8(line[:_HEAD_LINE_BYTES]).decode(errors="replace").rstrip("\r")


class _TextFile:
    def __init__(self, name: str, reader: EventReader, layout: Layout, unit: str) -> None:
        self._name = name
        self._reader = reader
        self._unit = unit
        self._start = layout.start
        self._table = (
            TableDecoder(layout.header, layout.separator, reader, name) if layout.header else None
        )
        self._mark = Mark()

    def blocks(self, chunks: Chunks, start: Mark, is_cut: bool = False) -> Iterator[Block | None]:
        self._start = max(self._start, start.lines)
        waiting = b""  # the lines of a row whose quoted cell is still open
        for chunk in chunks:
            if not chunk:
                yield None
            elif chunk.endswith(b"\n"):
                waiting = yield from self._whole_records(Lines(waiting + chunk), is_last=False)
            else:
                before = self._mark
                for block in self._whole_records(Lines(waiting + chunk + b"\n"), is_last=True):
                    yield replace(block, unterminated_from=before)
                return
        if waiting and is_cut:
            raise RowWasCut
        yield from self._whole_records(Lines(waiting), is_last=True)

    def _whole_records(self, lines: Lines, is_last: bool) -> Generator[Block, None, bytes]:
        """Returns what is left over."""
        if (skipped := self._start - self._mark.lines) > 0:
            lines = self._take(lines, skipped)[1]
        while len(lines):
            part, spans = lines.slice(0, BLOCK_RECORDS), Spans()
            count = len(part)
            if self._table:
                count, spans = self._table.grammar.whole_rows(
                    part, is_last and len(part) == len(lines)
                )
            if not count:
                break
            first = self._mark.lines
            block, lines = self._take(lines, count)
            yield Block(partial(self._decode, block, spans, first), self._mark)
        return lines.data

    def _take(self, lines: Lines, count: int) -> tuple[Lines, Lines]:
        taken = lines.slice(0, count)
        self._mark = self._mark.after(taken.data, len(taken))
        return taken, lines.slice(count, len(lines))

    def _decode(self, lines: Lines, spans: Spans, first: int) -> Events:
        def origin(row: int) -> Origin:
            raw = lines.data[lines.starts[row] : lines.ends[spans.get(row, row)]]
            raw = raw.strip() if self._unit == "row" else raw.removesuffix(b"\r")
            return Origin(self._name, f"{self._unit} ", first + row + 1, raw)

        records = (
            self._table.decode(lines, spans) if self._table else self._reader.json.decode(lines)
        )
        return self._reader.read(records, lambda rows: [origin(row) for row in rows])
