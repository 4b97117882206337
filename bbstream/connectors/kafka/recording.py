"""Messages as JSON lines that count the same when they are read from a file."""

import contextlib
from datetime import UTC, datetime, timedelta

import orjson

from bbstream.events.messages import RawMessages
from bbstream.events.registry import Registry, Undecodable, is_framed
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
            _line(
                self._unframed(value).strip(),
                {"$key": self._key(key), "$time": _time(time_ms), "$topic": origin.source},
            )
            + b"\n"
            for value, key, time_ms, origin in rows
            if value is not None
        ]

    def _unframed(self, raw: bytes) -> bytes:
        if self._registry and is_framed(raw):
            with contextlib.suppress(Undecodable):
                return self._registry.to_json(raw)
        return raw

    def _key(self, raw: bytes | None) -> str | None:
        if raw is None:
            return None
        key = self._unframed(raw)
        return bytes_text(key if key == raw else key.strip(b'"'))


def _line(value: bytes, about: dict[str, object]) -> bytes:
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
