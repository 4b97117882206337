"""Turns an OpenTelemetry export into one flat JSON object for each span or log record.

An export is JSON or Protobuf. Protobuf travels as a line of Base64, and `binary/otlp.py` decodes it
to the shape that JSON has.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from bbstream.events.binary import require_protobuf
from bbstream.events.json.documents import Undecodable
from bbstream.events.json.extract import describe_fault, mend
from bbstream.events.json.otlp_sampling import RANDOMNESS, SamplingWatch, randomness

S = TypeVar("S")
L = TypeVar("L")


def _codes(prefix: str, *names: str) -> dict[str, int]:
    """OTLP asks for an enum's number, but many writers give its name, in full or in short."""
    return {start + name: code for code, name in enumerate(names) for start in (prefix, "")}


def _code(codes: dict[str, int], value: int | str | None) -> int | str | None:
    return codes.get(value.upper(), value) if isinstance(value, str) else value


_STATUSES = _codes("STATUS_CODE_", "UNSET", "OK", "ERROR")
_KINDS = _codes("SPAN_KIND_", "UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
_LEVELS = ("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL")
_SEVERITIES = _codes(
    "SEVERITY_NUMBER_", "UNSPECIFIED", *(level + n for level in _LEVELS for n in ("", *"234"))
)

# In Protobuf, an export starts with the tag 0x0A and a length. Then comes a resource's first tag.
# JSON can start with 0x0A too, which is a newline.
_PROTOBUF = re.compile(rb"\n[\x80-\xff]*[\0-\x7f][\n\x12]")
_TEXT = re.compile(rb'\s*[\[{][\s{]*"[\w$]+"')
_BASE64 = re.compile(rb"C[g-v][A-Za-z0-9+/]+={0,2}")  # Base64 whose first byte is 0x0A


class _Message(msgspec.Struct, rename="camel", gc=False):
    pass


class _Attribute(_Message):
    key: str
    value: dict[str, Any] | None = None


class _Described(_Message):
    attributes: list[_Attribute] | None = None


class _Status(_Message):
    code: int | str | None = None
    message: str | None = None


class _Span(_Described):
    name: str | None = None
    kind: int | str | None = None
    trace_id: str | None = None
    trace_state: str | None = None
    parent_span_id: str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    status: _Status | None = None

    def fields(self) -> dict[str, Any]:
        start, end, status = (
            self.start_time_unix_nano,
            self.end_time_unix_nano,
            self.status or _Status(),
        )
        return {
            "name": self.name,
            "kind": _code(_KINDS, self.kind) or 0,
            "traceId": self.trace_id,
            "parentSpanId": self.parent_span_id or None,
            "status.code": _code(_STATUSES, status.code) or 0,
            "status.message": status.message,
            "duration_ms": (end - start) / 1e6 if start and end and end >= start else None,
            "time": start or None,
        }


class _Log(_Described):
    time_unix_nano: int | None = None
    observed_time_unix_nano: int | None = None
    severity_text: str | None = None
    severity_number: int | str | None = None
    event_name: str | None = None
    trace_id: str | None = None
    body: dict[str, Any] | None = None

    def fields(self) -> dict[str, Any]:
        return {
            "name": self.event_name,
            "traceId": self.trace_id,
            "severityText": self.severity_text,
            "severityNumber": _code(_SEVERITIES, self.severity_number),
            "body": _value(self.body),
            "time": self.time_unix_nano or self.observed_time_unix_nano or None,
        }


class _Scope(_Message):
    scope: _Described | None = None
    spans: list[_Span] | None = None
    log_records: list[_Log] | None = None


class _Resource(_Message):
    resource: _Described | None = None
    scope_spans: list[_Scope] | None = None
    scope_logs: list[_Scope] | None = None


class _Export(_Message):
    resource_spans: list[_Resource] | None = None
    resource_logs: list[_Resource] | None = None


_DECODER = msgspec.json.Decoder(_Export, strict=False)  # 64-bit integers come as strings


def is_protobuf(start: bytes) -> bool:
    return bool(_PROTOBUF.match(start)) and not (start.isspace() or _TEXT.match(start))


def as_line(message: bytes) -> bytes:
    """Encodes a Protobuf export as a line of Base64 for `events`. JSON is returned unchanged."""
    return b64encode(message) if is_protobuf(message) else message


def events(
    text: bytes, names: frozenset[str] | None, watch: SamplingWatch | None = None
) -> Iterator[bytes]:
    """Yields JSON for each span or log record, with the attributes in `names` (None for all)."""
    wants_randomness = names is None or RANDOMNESS in names
    try:
        export = _export(text)
        if export.resource_spans is None and export.resource_logs is None:
            raise Undecodable("not OpenTelemetry JSON: it has no resourceSpans or resourceLogs")
        for resource in _both(export.resource_spans, export.resource_logs):
            outer = _attributes(resource.resource, names)
            for scope in _both(resource.scope_spans, resource.scope_logs):
                shared = outer | _attributes(scope.scope, names)
                for record in _both(scope.spans, scope.log_records):
                    given = _flat(record, shared | _attributes(record, names))
                    if watch and isinstance(record, _Span):
                        watch.see(given, record.trace_state)
                        if wants_randomness:
                            given[RANDOMNESS] = randomness(record.trace_id, record.trace_state)
                    yield msgspec.json.encode(given)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Undecodable(f"invalid OpenTelemetry JSON ({describe_fault(error)})") from None
    except (TypeError, KeyError, AttributeError, OverflowError):
        raise Undecodable("invalid OpenTelemetry JSON (a malformed value)") from None


def _export(text: bytes) -> _Export:
    if len(text) % 4 or not _BASE64.fullmatch(text):
        return _DECODER.decode(mend(text))
    require_protobuf()
    from bbstream.events.binary import otlp

    return msgspec.convert(otlp.decode(b64decode(text)), _Export)


def _flat(record: _Span | _Log, attributes: dict[str, Any]) -> dict[str, Any]:
    """A record's own field wins over an attribute of the same name, unless it is null."""
    fields = record.fields()
    for name, value in attributes.items():
        if fields.get(name) is None:
            fields[name] = value
    return fields


def _both(spans: list[S] | None, logs: list[L] | None) -> list[S | L]:
    return [*(spans or ()), *(logs or ())]


def _attributes(holder: _Described | None, names: frozenset[str] | None) -> dict[str, Any]:
    given = (holder and holder.attributes) or ()
    return {each.key: _value(each.value) for each in given if names is None or each.key in names}


def _value(wrapped: dict[str, Any] | None) -> Any:
    for kind, value in (wrapped or {}).items():
        if kind == "arrayValue":
            return list(map(_value, value.get("values", ())))
        if kind == "kvlistValue":
            return {each["key"]: _value(each.get("value")) for each in value.get("values", ())}
        return value
    return None
