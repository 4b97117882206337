"""Messages as JSON lines that count the same when they are read from a file."""

import contextlib
from codecs import BOM_UTF8
from datetime import UTC, datetime, timedelta

import orjson

from bbstream.events.messages import RawMessages, key_text, unframed
from bbstream.events.registry import Registry, Undecodable
from bbstream.events.values import bytes_text

_EPOCH = datetime.fromtimestamp(0, UTC)


class Recorder:
    needs_keys = needs_times = True

    def __init__(self, registry: Registry | None) -> None:
        self._registry = registry

    def decode(self, messages: RawMessages) -> list[bytes]:
        """Tombstones are left out, as they count for nothing."""
        assert messages.keys is not None and messages.times is not None
        origins = messages.origins(range(len(messages.values)))
        rows = zip(messages.values, messages.keys, messages.times, origins, strict=True)
        return [
            self._record(value, key, time_ms, origin.source)
            for value, key, time_ms, origin in rows
            if value is not None
        ]

    def _record(self, value: bytes, key: bytes | None, time_ms: int, topic: str) -> bytes:
        with contextlib.suppress(Undecodable):
            value = unframed(value, self._registry)
        about = {"$key": key_text(key, self._registry), "$time": _time(time_ms), "$topic": topic}
        return _line(value.removeprefix(BOM_UTF8).strip(), about) + b"\n"


def _line(value: bytes, about: dict[str, str | datetime | None]) -> bytes:
    if not value.startswith(b"{"):
        text = bytes_text(value)
        is_quoted = len(text) > 1 and text[0] == text[-1] == '"'
        bare = None if text == "null" else text[1:-1] if is_quoted else text
        return orjson.dumps({"$value": bare} | about, option=orjson.OPT_UTC_Z)
    # The event's own bytes are kept, so its numbers keep their spelling and its faults remain.
    members = value.replace(b"\n", b"\t").replace(b"\r", b"\t")[1:].lstrip()
    comma = b"" if members.startswith(b"}") else b","
    return orjson.dumps(about, option=orjson.OPT_UTC_Z)[:-1] + comma + members


def _time(milliseconds: int) -> datetime | None:
    with contextlib.suppress(OverflowError):
        return _EPOCH + timedelta(milliseconds=milliseconds) if milliseconds >= 0 else None
    return None
