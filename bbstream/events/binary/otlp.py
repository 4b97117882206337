"""Decodes OTLP's Protobuf to the shape of its JSON. This module needs the extra `protobuf`."""

from base64 import b64encode
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from bbstream.events.binary.protoc import compile_schema
from bbstream.events.json.documents import Undecodable

# The fields that we read, under OTLP's numbers. Exports of spans, logs and metrics have the same
# outer layers, so a record stays bytes until `Signs` has shown which it is. Text is declared as
# bytes, so that one attribute in invalid UTF-8 can't reject a whole export.
_SCHEMA = """
syntax = "proto3";
message Export { repeated ResourceRecords resources = 1; }
message ResourceRecords { Resource resource = 1; repeated ScopeRecords scopes = 2; }
message ScopeRecords { Scope scope = 1; repeated bytes records = 2; }
message Resource { repeated Pair attributes = 1; }
message Scope { repeated Pair attributes = 3; }
message Signs { bytes first = 1; bytes second = 2; fixed64 start = 7; }
message Span {
  bytes trace_id = 1; bytes trace_state = 3; bytes parent_id = 4; bytes name = 5; int32 kind = 6;
  fixed64 start = 7; fixed64 end = 8; repeated Pair attributes = 9; Status status = 15;
}
message Status { bytes message = 2; int32 code = 3; }
message Log {
  fixed64 time = 1; int32 severity = 2; bytes severity_text = 3; Value body = 5;
  repeated Pair attributes = 6; bytes trace_id = 9; fixed64 observed = 11; bytes name = 12;
}
message Pair { bytes key = 1; Value value = 2; }
message Values { repeated Value values = 1; }
message Pairs { repeated Pair values = 1; }
message Value {
  oneof kind {
    bytes stringValue = 1; bool boolValue = 2; int64 intValue = 3; double doubleValue = 4;
    Values arrayValue = 5; Pairs kvlistValue = 6; bytes bytesValue = 7;
  }
}
"""
_ID_BYTES = (16, 8)  # the lengths of a trace ID and of a span ID


def decode(data: bytes) -> dict[str, Any]:
    try:
        resources = _types()["Export"].FromString(data).resources
        # Log records can go under `resourceSpans` too, since the JSON reader accepts them there.
        return {"resourceSpans": list(map(_resource, resources))}
    except DecodeError:
        raise Undecodable("invalid OpenTelemetry Protobuf") from None


@cache
def _types() -> dict[str, Any]:
    pool, names = compile_schema(_SCHEMA), ("Export", "Signs", "Span", "Log")
    return {name: GetMessageClass(pool.FindMessageTypeByName(name)) for name in names}


def _resource(given: Any) -> dict[str, Any]:
    return {
        "resource": {"attributes": _pairs(given.resource.attributes)},
        "scopeSpans": list(map(_scope, given.scopes)),
    }


def _scope(given: Any) -> dict[str, Any]:
    types, spans, logs = _types(), [], []
    for record in given.records:
        # Tell spans from logs: in a log, `Signs`' fields have other wire types and read as absent.
        signs = types["Signs"].FromString(record)
        if signs.start or (len(signs.first), len(signs.second)) == _ID_BYTES:
            spans.append(_span(types["Span"].FromString(record)))
        elif signs.first:
            raise Undecodable("the OpenTelemetry export holds neither spans nor log records")
        else:
            logs.append(_log(types["Log"].FromString(record)))
    scope = {"attributes": _pairs(given.scope.attributes)}
    return {"scope": scope, "spans": spans, "logRecords": logs}


def _span(span: Any) -> dict[str, Any]:
    return {
        "name": _text(span.name) or None,
        "kind": span.kind,
        "traceId": span.trace_id.hex() or None,
        "traceState": _text(span.trace_state),
        "parentSpanId": span.parent_id.hex(),
        "startTimeUnixNano": span.start,
        "endTimeUnixNano": span.end,
        "status": {"code": span.status.code, "message": _text(span.status.message) or None},
        "attributes": _pairs(span.attributes),
    }


def _log(log: Any) -> dict[str, Any]:
    return {
        "eventName": _text(log.name) or None,
        "traceId": log.trace_id.hex() or None,
        "timeUnixNano": log.time,
        "observedTimeUnixNano": log.observed,
        "severityNumber": log.severity or None,
        "severityText": _text(log.severity_text) or None,
        "body": _value(log.body),
        "attributes": _pairs(log.attributes),
    }


def _pairs(pairs: Any) -> list[dict[str, Any]]:
    return [{"key": _text(pair.key), "value": _value(pair.value)} for pair in pairs]


def _value(value: Any) -> dict[str, Any] | None:
    match kind := value.WhichOneof("kind"):
        case None:
            return None
        case "stringValue":
            return {kind: _text(value.stringValue)}
        case "bytesValue":
            return {kind: b64encode(value.bytesValue).decode()}
        case "arrayValue":
            return {kind: {"values": list(map(_value, value.arrayValue.values))}}
        case "kvlistValue":
            return {kind: {"values": _pairs(value.kvlistValue.values)}}
    return {kind: getattr(value, kind)}


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
