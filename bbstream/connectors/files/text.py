"""Turns a file's chunks into whole lines of text, with a JSON array's elements one to a line.

Each function passes on an empty chunk, which says that a followed file has nothing more for now.
"""

import codecs
import json
import re
from collections.abc import Callable, Generator
from itertools import chain

from bbstream.connectors.files.arrays import is_closed, one_value_a_line
from bbstream.connectors.files.chunks import Chunks, refuse_other_formats
from bbstream.connectors.files.protobuf import framing_of, one_message_a_line
from bbstream.errors import BbstreamError
from bbstream.events.encodings import marked_encoding
from bbstream.events.records import MAX_RECORD_BYTES

_HEAD_BYTES = 2**16
_ABOVE_JSON = re.compile(rb"\A(?:(?://|#|```)[^\r\n]*+\s++)++")  # comments, or a Markdown fence
_ARRAY = re.compile(rb'\s*\[\s*(?:[{\]]|(?:"[^"\n]*"|[0-9.]+|true|false|null)\s*[,\]])')
_ARRAY_THEN_LINES = re.compile(rb"(\s*\[[^\n]*\])[ \t\r]*\n\s*[^\s\[\xef]")
_INDENTED_OBJECT = re.compile(rb'\s*\{[ \t]*[\r\n]\s*"')
_UNDECIDED = re.compile(rb"[^\r\n]*\r*|\s*(?:\[[^,\]]*|\{\s*)?")
_LONE_CARRIAGE_RETURN = re.compile(rb"[^\r\n]*\r+[^\r\n]")


def open_text(
    chunks: Chunks, name: str, line_format: str
) -> Generator[None, None, tuple[Chunks, bool]]:
    """Returns the file's lines, and whether they were rebuilt from JSON values or Protobuf.

    Yields None while a followed file is still too short to show its format.
    """
    head = yield from _gather(
        chunks, lambda head: len(head) >= 4 or (head.isascii() and b"\n" in head)
    )
    refuse_other_formats(head, name)
    if framing := framing_of(head, line_format):
        return one_message_a_line(chain([head], chunks), name, framing), True
    encoding, chunks = marked_encoding(head), chain([head.removeprefix(codecs.BOM_UTF8)], chunks)
    if encoding and encoding != "utf_8":
        chunks = _as_utf8(chunks, encoding, name)
    head = yield from _gather(chunks, lambda head: not _UNDECIDED.fullmatch(head))
    if re.match(rb"(?:[^\0]\0){4}|(?:\0[^\0]){4}", head):
        raise BbstreamError(f"{name} looks like UTF-16 with no byte-order mark: save it as UTF-8")
    body = _ABOVE_JSON.sub(b"", head, count=1)
    is_array, may_be_json = _is_array(body), line_format in ("", "json", "otlp")
    if may_be_json and (is_array or _INDENTED_OBJECT.match(body) or _ignores_lines(body)):
        return whole_lines(one_value_a_line(chain([body], chunks), name, is_array)), True
    chunks = chain([head], chunks)
    if _LONE_CARRIAGE_RETURN.match(head):
        chunks = (chunk.replace(b"\r", b"\n") for chunk in chunks)
    return whole_lines(chunks), False


def _is_array(head: bytes) -> bool:
    """Whether the file is a JSON array, and not JSON lines whose first line is a list."""
    first_line = _ARRAY_THEN_LINES.match(head)
    return bool(_ARRAY.match(head)) and not (first_line and is_closed(first_line[1]))


def _ignores_lines(head: bytes) -> bool:
    """Whether the JSON is not one object per line: objects span lines, or share one (Firehose)."""
    text = head[:_HEAD_BYTES].decode(errors="replace").strip()
    if not text.startswith("{"):
        return False
    try:
        end = json.JSONDecoder().raw_decode(text)[1]
    except (ValueError, RecursionError):
        return False
    return "\n" in text[:end] or ("\n" not in text and text[end:].lstrip().startswith("{"))


def _gather(chunks: Chunks, is_enough: Callable[[bytes], bool]) -> Generator[None, None, bytes]:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= _HEAD_BYTES or is_enough(head):
            break
        if not chunk:
            yield None
    return head


def _as_utf8(chunks: Chunks, encoding: str, name: str) -> Chunks:
    # Half a surrogate pair is let through as invalid UTF-8, to be rejected with its own line.
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    try:
        for chunk in chunks:
            yield decoder.decode(chunk).encode(errors="surrogatepass")
    except UnicodeDecodeError:
        raise BbstreamError(f"{name} is not the {encoding} that its byte-order mark says") from None


def whole_lines(chunks: Chunks) -> Chunks:
    """Recuts the chunks to end in newlines. A last line with no newline is a chunk of its own.

    A line over `MAX_RECORD_BYTES` is cut just past that, so it is rejected without filling memory.
    """
    partial = b""
    for chunk in chunks:
        room = MAX_RECORD_BYTES + 1 - len(partial)
        first, last = chunk.find(b"\n"), chunk.rfind(b"\n")
        if first < 0:
            partial += chunk[:room]
            if not chunk:
                yield b""
        elif not partial and first < room and last == len(chunk) - 1:
            yield chunk
        else:
            yield b"".join(
                (partial, chunk[: min(first, room)], memoryview(chunk)[first : last + 1])
            )
            partial = chunk[last + 1 :]
    if partial:
        yield partial
