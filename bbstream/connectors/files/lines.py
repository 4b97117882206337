"""The `Format` for text: JSON lines, bare values, logs and tables, compressed or not."""

import codecs
import io
import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from itertools import chain, pairwise
from typing import TypeVar

from bbstream.connectors.files.blocks import BLOCK_RECORDS, Block, RowWasCut, Split
from bbstream.connectors.files.chunks import CHUNK_BYTES, Chunks, is_regular, read_chunks
from bbstream.connectors.files.cursors import START, Mark
from bbstream.connectors.files.layout import HEAD_LINES, Head
from bbstream.connectors.files.text import open_text, whole_lines
from bbstream.events.csv.reader import Layout, TableDecoder
from bbstream.events.csv.rows import Spans
from bbstream.events.encodings import table_as_utf8
from bbstream.events.logs.cri import UNFINISHED, PartialLines
from bbstream.events.model import Events, Origin
from bbstream.events.reader import EventReader
from bbstream.events.records import MAX_RECORD_BYTES, Lines

T = TypeVar("T")
_HEAD_LINE_BYTES = 2**17
_MARK_IN_FRONT = re.compile(rb"(?m)^([ \t\r]*+)(?:\xef\xbb\xbf)+")


def read_blocks(
    file: io.BufferedReader,
    name: str,
    reader: EventReader,
    start: Mark = START,
    is_followed: Callable[[], bool] = bool,
    counted: Mark | None = None,
) -> Iterator[Block | None]:
    chunks = read_chunks(file, name, is_followed)
    chunks, is_reshaped = yield from open_text(chunks, name, reader.spec.line_format)
    layout = Layout()
    if not is_reshaped:
        is_live = is_followed() or not is_regular(os.fstat(file.fileno()))
        layout, chunks = yield from _find_layout(chunks, name, reader, is_live)
    text = _TextFile(name, reader, layout, "row" if is_reshaped else "line")
    yield from text.blocks(chunks, start, counted=counted)


def content(file: io.BufferedReader, name: str, line_format: str) -> Chunks:
    return map(_terminated, _finite_lines(file, name, line_format))


def split(file: io.BufferedReader, name: str, reader: EventReader, size: int) -> list[Split]:
    """Returns no splits for a file that must be decompressed or rewritten to get its lines.

    Nor is a table of counts split, since a totals row is recognised from the rows above it. Nor is
    a container's log, where one line may be written in several pieces.
    """
    if (line_format := reader.spec.line_format) == "cri":
        return []
    raw, chunks = os.pread(file.fileno(), CHUNK_BYTES, 0), _finite_lines(file, name, line_format)
    start = len(codecs.BOM_UTF8) * raw.startswith(codecs.BOM_UTF8)
    if not (first := next(chunks, b"")) or not raw.startswith(first, start):
        return []
    layout, _ = _result_of(_find_layout(chain([first], chunks), name, reader, is_live=False))
    head = sum(len(line) + 1 for line in first.split(b"\n", layout.start)[:-1])
    end = os.fstat(file.fileno()).st_size
    if first.count(b"\n") < layout.start or (layout.header and reader.fields.counts):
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


def _finite_lines(file: io.BufferedReader, name: str, line_format: str) -> Chunks:
    return _result_of(open_text(read_chunks(file, name, bool), name, line_format))[0]


def _result_of(steps: Generator[None, None, T]) -> T:
    """Runs a generator to its end and returns its result. Only for files that aren't followed."""
    try:
        while True:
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
    layout = Layout() if reader.spec.line_format else None
    while layout is None:
        chunk = next(chunks, None)
        if chunk == b"":
            yield None
            continue
        if chunk:
            held.append(chunk)
            lines += map(_head_line, _terminated(chunk).split(b"\n", HEAD_LINES - len(lines))[:-1])
        is_full = len(lines) == HEAD_LINES or sum(map(len, held)) > 2 * MAX_RECORD_BYTES
        layout = Head(lines, name, reader).layout(chunk is None or is_full, is_live)
    return layout, chain(held, chunks)


def _head_line(line: bytes) -> str:
    return table_as_utf8(line[:_HEAD_LINE_BYTES]).decode(errors="replace").rstrip("\r")


def _without_file_marks(lines: Lines) -> Lines:
    """Drops the byte-order marks inside joined files, and the Ctrl-Z that Windows' `copy` adds."""
    if lines.data.endswith(b"\x1a\n"):
        lines = Lines(lines.data[:-2] + b"\n")
    if codecs.BOM_UTF8[:1] not in lines.data:  # one byte is many times quicker to look for
        return lines
    return Lines(_MARK_IN_FRONT.sub(rb"\1", lines.data)) if codecs.BOM_UTF8 in lines.data else lines


class _TextFile:
    def __init__(self, name: str, reader: EventReader, layout: Layout, unit: str) -> None:
        self._name = name
        self._reader = reader
        self._unit = unit
        self._layout = layout
        self._table = self._new_table()
        self._partials = PartialLines() if reader.spec.line_format == "cri" else None
        self._start = 0  # how many lines an earlier run read
        self._counted: Mark | None = None
        self._mark = Mark()

    def blocks(
        self, chunks: Chunks, start: Mark, is_cut: bool = False, counted: Mark | None = None
    ) -> Iterator[Block | None]:
        self._start, self._counted = start.lines, counted
        waiting = b""  # the lines of a row whose quoted cell is still open
        for chunk in chunks:
            if not chunk:
                yield None
            elif chunk.endswith(b"\n"):
                waiting = yield from self._whole_records(Lines(waiting + chunk), is_last=False)
            else:
                before, may_be_cut = self._mark, not chunk.lstrip().startswith(b"{")
                for block in self._whole_records(Lines(waiting + chunk + b"\n"), is_last=True):
                    yield replace(block, unterminated_from=before, may_be_cut=may_be_cut)
                waiting = b""
        if waiting and is_cut:
            raise RowWasCut
        yield from self._whole_records(Lines(waiting), is_last=True)
        if self._table:
            self._table.end()
        if self._partials:
            self._reader.warnings.add(f"{self._name}: {UNFINISHED}")

    def _whole_records(self, lines: Lines, is_last: bool) -> Generator[Block, None, bytes]:
        """Yields blocks of whole records, and returns the lines of a row that is still open."""
        lines = self._take(lines, max(0, self._layout.start - self._mark.lines))[1]
        if self._mark.lines < self._start:
            skipped, lines = self._take(lines, self._start - self._mark.lines)
            if self._partials is not None:
                self._partials.join_lines(skipped)
            if self._table and self._table.needs_order and len(skipped):
                self._table.decode(skipped, self._table.grammar.whole_rows(skipped, True)[1])
        if self._counted and len(lines):
            yield self._retraction(lines.data[: self._counted.size - self._mark.size - 1])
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
            if self._partials is not None:
                block = self._partials.join_lines(block)
            decode = cache(partial(self._decode, block, spans, first, self._table))
            if self._table and self._table.needs_order:
                decode()
            yield Block(decode, self._mark)
        return lines.data

    def _retraction(self, half: bytes) -> Block:
        """A block that undoes the events that an earlier run counted from a half-written line."""
        self._counted, lines = None, Lines(half + b"\n")
        if self._partials is not None:
            lines = deepcopy(self._partials).join_lines(lines)
        table = self._new_table()
        spans = table.grammar.whole_rows(lines, True)[1] if table else Spans()
        events = self._decode(lines, spans, self._mark.lines, table)
        return Block(lambda: replace(events, is_retraction=True), self._mark)

    def _new_table(self) -> TableDecoder | None:
        return TableDecoder(self._layout, self._reader, self._name) if self._layout.header else None

    def _take(self, lines: Lines, count: int) -> tuple[Lines, Lines]:
        taken = lines.slice(0, count)
        self._mark = self._mark.after(taken.data, len(taken))
        return _without_file_marks(taken), lines.slice(count, len(lines))

    def _decode(self, lines: Lines, spans: Spans, first: int, table: TableDecoder | None) -> Events:
        def origin(row: int) -> Origin:
            raw = lines.data[lines.starts[row] : lines.ends[spans.get(row, row)]]
            raw = raw.strip() if self._unit == "row" else raw.removesuffix(b"\r")
            return Origin(self._name, f"{self._unit} ", first + row + 1, raw)

        def origins(rows: Sequence[int]) -> list[Origin]:
            return [origin(row) for row in rows]

        if table:
            return table.read(lines, spans, origins)
        return self._reader.read(self._reader.decoder.of_lines(lines), origins, self._name)
