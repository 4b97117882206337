"""Limits and errors for the formats that are converted to JSON, and the elements of lists."""

from collections.abc import Iterator

import msgspec

from bbstream.events.json.extract import describe_fault, mend

MAX_EVENTS = 100_000  # the most events that one record may hold
TOO_MANY = f"the record holds more than {MAX_EVENTS:,} events, the limit"

_LIST = msgspec.json.Decoder(list[msgspec.Raw])
_DEEPEST = 8  # how many levels of lists directly in lists are flattened


class Undecodable(Exception):
    """A record can never be read. The message is the reason for its reject."""


def elements(text: bytes, depth: int = _DEEPEST) -> Iterator[bytes]:
    """The elements of a JSON list, with inner lists flattened. An object is a list of one."""
    if (text := text.strip()).startswith(b"{"):
        yield text
        return
    try:
        found = _LIST.decode(mend(text))
    except (msgspec.DecodeError, RecursionError) as error:
        raise Undecodable(f"invalid JSON ({describe_fault(error)})") from None
    for element in map(bytes, found):
        if element.startswith(b"[") and depth:
            yield from elements(element, depth - 1)
        else:
            yield element
