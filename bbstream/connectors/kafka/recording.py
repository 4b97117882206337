"""Writes Kafka messages as JSON lines that give the same counts when they are read from a file."""

import contextlib
from base64 import b64encode
from codecs import BOM_UTF8
from datetime import UTC, datetime, timedelta
from typing import Any

import orjson

from bbstream.events.binary.registry import Registry
from bbstream.events.fields import HEADER_PREFIX
from bbstream.events.json.documents import Undecodable
from bbstream.events.messages import VALUE_SCHEMA, RawMessages, key_texts, unframed
from bbstream.events.values import bytes_text

_EPOCH = datetime.fromtimestamp(0, UTC)


class Recorder:
    needs_keys = needs_times = needs_headers = True

    def __init__(self, registry: Registry | None) -> None:
        self._registry = registry

    def saved(self) -> dict[str, Any]:
        return {}

    def decode(self, messages: RawMessages) -> list[bytes]:
        """Tombstones are left out, as they count for nothing."""
        assert messages.times is not None
        keys, lines = key_texts(messages, self._registry), []
        for row, (value, topic) in enumerate(zip(messages.values, messages.topics(), strict=True)):
            if value is None:
                continue
            headers = dict((messages.headers and messages.headers[row]) or ())
            with contextlib.suppress(Undecodable):
                value = unframed(value, headers.get(VALUE_SCHEMA), f"{topic}-value", self._registry)
            about = {"$key": keys[row], "$time": _time(messages.times[row]), "$topic": topic}
            for name, raw in headers.items():
                about[HEADER_PREFIX + name] = None if raw is None else bytes_text(raw)
            lines.append(_line(value, about) + b"\n")
        return lines


def _line(whole: bytes, about: dict[str, Any]) -> bytes:
    value = whole.removeprefix(BOM_UTF8).strip()
    text = bytes_text(value)
    # Protobuf starts like JSON, with a newline and "{", if its first field is 123 bytes long.
    is_protobuf = whole.startswith(b"\n{") and not value.endswith(b"}")
    if is_protobuf or not value.startswith(b"{"):
        is_quoted = len(text) > 1 and text[0] == text[-1] == '"'
        bare = None if text == "null" else text[1:-1] if is_quoted else text
        is_text = text.isprintable() and text.encode() == whole
        exact = {} if is_text else {"$base64": b64encode(whole).decode()}
        return orjson.dumps({"$value": bare} | about | exact, option=orjson.OPT_UTC_Z)
    # Splice in the event's JSON unparsed, so numbers stay as written and bad JSON stays bad.
    members = value.replace(b"\n", b"\t").replace(b"\r", b"\t")[1:].lstrip()
    comma = b"" if members.startswith(b"}") else b","
    return orjson.dumps(about, option=orjson.OPT_UTC_Z)[:-1] + comma + members


def _time(milliseconds: int) -> datetime | None:
    with contextlib.suppress(OverflowError):
        return _EPOCH + timedelta(milliseconds=milliseconds) if milliseconds >= 0 else None
    return None
