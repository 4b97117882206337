"""Splits a file of Protobuf into its messages, and gives each as a line of Base64."""

from base64 import b64encode
from collections.abc import Callable
from typing import NamedTuple

from bbstream.connectors.files.chunks import Chunks, Incomplete
from bbstream.errors import BbstreamError
from bbstream.events.json import otlp
from bbstream.events.recorded import RECORDED
from bbstream.events.records import MAX_RECORD_BYTES

_LONGEST = MAX_RECORD_BYTES * 3 // 4  # the longest message whose Base64 fits the limit on a line


class Framing(NamedTuple):
    """How a file marks where each message ends."""

    # Given data and a frame's offset, gives the message's slice, or None if its length is cut off.
    message_at: Callable[[bytes, int], slice | None]
    rule: str  # the framing in words, for error messages


def _after_varint(data: bytes, at: int) -> slice | None:
    length = 0
    for size, byte in enumerate(data[at : at + 5], 1):
        length |= (byte & 127) << 7 * (size - 1)
        if byte < 128 or size == 5:
            return slice(at + size, at + size + length)
    return None


def _after_four_bytes(data: bytes, at: int) -> slice | None:
    return slice(at + 4, at + 4 + int.from_bytes(data[at : at + 4])) if len(data) > at + 3 else None


def _one_field(data: bytes, at: int) -> slice | None:
    """Finds one resource of an OTLP export. With its tag and length, it is a valid export too."""
    value = _after_varint(data, at + 1)
    return value and slice(at, value.stop)


_DELIMITED = Framing(_after_varint, "each message must follow its length, as a varint")
_OTLP_RULE = "it must hold bare OTLP exports, or each after its length in four bytes"
_COLLECTOR_FILE = Framing(_after_four_bytes, _OTLP_RULE)
_BARE_EXPORTS = Framing(_one_field, _OTLP_RULE)


def framing_of(head: bytes, line_format: str) -> Framing | None:
    """Returns None if a file that starts with `head` is text."""
    if line_format == "protobuf" and not head.startswith(RECORDED):
        return _DELIMITED
    # A collector's file starts with a zero byte. So does UTF-32 text, but in a byte-order mark.
    if line_format == "otlp" and head.startswith(b"\0") and not head.startswith(b"\0\0\xfe\xff"):
        return _COLLECTOR_FILE
    return _BARE_EXPORTS if line_format == "otlp" and otlp.is_protobuf(head) else None


def one_message_a_line(chunks: Chunks, name: str, framing: Framing) -> Chunks:
    data = b""
    for chunk in chunks:
        data, at, lines = data + chunk, 0, []
        while span := framing.message_at(data, at):
            if span.stop - span.start > _LONGEST:
                limit = f"{_LONGEST // 2**20} MiB"
                raise BbstreamError(f"{name} has a message of over {limit}: {framing.rule}")
            if span.stop > len(data):
                break
            lines.append(b64encode(data[span]) + b"\n")
            at = span.stop
        data = data[at:]
        if lines or not chunk:
            yield b"".join(lines)
    if data:
        raise Incomplete(f"{name} is cut short, or is not delimited Protobuf: {framing.rule}")
