"""Protobuf in a file: each message after its length, as `writeDelimitedTo` writes them."""

from base64 import b64encode

from bbstream.connectors.files.chunks import Chunks, Incomplete
from bbstream.errors import BbstreamError
from bbstream.events.records import MAX_RECORD_BYTES

_LONGEST = MAX_RECORD_BYTES * 3 // 4  # so that it fits a line in Base64
_HOW = "each message must follow its length, as a varint"


def one_message_a_line(chunks: Chunks, name: str) -> Chunks:
    """In Base64."""
    data = b""
    for chunk in chunks:
        data, at, lines = data + chunk, 0, []
        while (span := _message_at(data, at, name)) and span.stop <= len(data):
            lines.append(b64encode(data[span]) + b"\n")
            at = span.stop
        data = data[at:]
        if lines or not chunk:
            yield b"".join(lines)
    if data:
        raise Incomplete(f"{name} is cut short, or is not delimited Protobuf: {_HOW}")


def _message_at(data: bytes, at: int, name: str) -> slice | None:
    length = 0
    for place, byte in enumerate(data[at : at + 5]):
        length |= (byte & 127) << 7 * place
        if length > _LONGEST or place == 4:
            raise BbstreamError(f"{name} has a message of over {_LONGEST // 2**20} MiB: {_HOW}")
        if byte < 128:
            return slice(at + place + 1, at + place + 1 + length)
    return None
