import base64
import io
import json
import logging
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro
import pytest

from bbstream.connectors.kafka.recording import Recorder
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.messages import MessageDecoder, RawMessages, RegistryUnavailable
from bbstream.events.registry import open_registry
from tests.events.support import Tally, reader_for


def record(name, **fields):
    members = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": members}


MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
OLD = record("Payment", k="string", value="boolean")
NEW = record("Payment", at=MILLIS, value=["null", "int"], k="long")
HTTP = record("Http", code="int")
CHAIN = record("Link", next=["null", "Link"])
ANSWERS = {
    "/schemas/ids/1": {"schema": json.dumps(OLD)},
    "/schemas/ids/2": {"schema": json.dumps(NEW)},
    "/schemas/ids/3": {"schema": "{}", "schemaType": "JSON"},
    "/schemas/ids/4": {"schema": 'syntax = "proto3";', "schemaType": "PROTOBUF"},
    "/schemas/ids/5": {"schema": '"string"'},
    "/schemas/ids/6": {
        "schema": json.dumps(record("Request", http="Http")),
        "references": [{"name": "Http", "subject": "http", "version": 1}],
    },
    "/schemas/ids/7": {"schema": json.dumps(CHAIN)},
    "/subjects/http/versions/1": {
        "subject": "http",
        "version": 1,
        "id": 9,
        "schema": json.dumps(HTTP),
    },
}


class StandIn(BaseHTTPRequestHandler):
    """The two calls of the Schema Registry's REST API that reading needs."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.asked.append(path)
        if self.server.is_down:
            self.answer(503, {"error_code": 50301, "message": "unavailable"})
        elif self.headers["Authorization"] != "Basic " + base64.b64encode(b"me:s3cr@t").decode():
            self.answer(401, {"error_code": 401, "message": "Unauthorized"})
        elif path in ANSWERS:
            self.answer(200, ANSWERS[path])
        else:
            self.answer(404, {"error_code": 40403, "message": "Schema not found"})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.asked, server.is_down = [], False
        server.url = f"http://me:s3cr%40t@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def framed(schema_id, data):
    return b"\0" + schema_id.to_bytes(4) + data


def avro(schema_id, schema, value):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return framed(schema_id, stream.getvalue())


def batch(values, **metadata):
    return RawMessages(values, [("pay", 3, 0)], range(1040, 1040 + len(values)), **metadata)


def test_bare_and_json_values():
    values = [
        b"1",
        b"no\n",
        b'{\r\n  "value": true\n}\n',
        None,
        b"",
        b"1\n1",
        b'{"value":"\n1"}',
        b"\x08\x96",
    ]
    events = MessageDecoder(reader_for()).decode(batch(values))
    tally = Tally().add(events)
    assert (tally.accepted, events.tombstones) == ([(1, 0), (0, 1), (1, 0)], 1)
    assert tally.places == ["pay/3/1044", "pay/3/1045", "pay/3/1046", "pay/3/1047"]
    assert [raw for _, _, raw in tally.rejects] == values[4:]
    assert "Protobuf" in tally.reasons[-1]


def test_metadata_and_partitions():
    decoder = MessageDecoder(reader_for("by $topic, $key; window 1m"))
    runs, keys = [("a", 0, 0), ("b", 7, 2)], [b"k", None, b"\xff", b"k"]
    events = decoder.decode(RawMessages([b"1"] * 4, runs, [5, 6, 0, 1], keys, [1, 2, 3, -1]))
    tally = Tally().add(events)
    assert (decoder.needs_keys, decoder.needs_times) == (True, True)
    assert events.partitions == (("a/0", 0), ("b/7", 2))
    assert tally.accepted == [
        ("a", "k", 1, 0, 1000),
        ("a", None, 1, 0, 2000),
        ("b", "\\xff", 1, 0, 3000),
    ]
    assert tally.rejects == [("b/7/1", "time is missing", b"1")]


def test_schemas_may_change_in_mid_topic_and_are_fetched_once(server):
    values = [
        avro(1, OLD, {"k": "7", "value": True}),
        avro(2, NEW, {"at": 0, "k": 7, "value": 0}),
        framed(3, b'{"k": 7,\n"value": 1}'),
        b'{"k": "7", "value": 0}',
    ]
    decoder = MessageDecoder(reader_for("by k"), open_registry(server.url))
    for _ in range(2):
        assert Tally().add(decoder.decode(batch(values))).accepted == [("7", 1, 0), ("7", 0, 1)] * 2
    assert len(server.asked) == 3


def test_avro_times_keys_and_references(server):
    registry = open_registry(server.url)
    noon = datetime(2026, 3, 4, 12, tzinfo=UTC)
    timed = batch([avro(2, NEW, {"at": noon, "k": 7, "value": 1})], keys=[avro(5, "string", 'a"b')])
    events = MessageDecoder(reader_for("by $key; time at; window 1m"), registry).decode(timed)
    assert Tally().add(events).accepted == [('a"b', 1, 0, noon.timestamp() * 10**6)]
    nested = batch([avro(6, record("Request", http=HTTP), {"http": {"code": 503}})])
    events = MessageDecoder(reader_for("success http.code < 500"), registry).decode(nested)
    assert Tally().add(events).accepted == [(0, 1)]


def test_what_cannot_be_decoded_is_named(server):
    good = avro(1, OLD, {"k": "a", "value": True})
    values = [
        framed(4, b"\0\x08\x01"),
        framed(99, b""),
        good[:-2],
        good + b"x",
        framed(7, b"\2" * 10**6),
        good,
    ]
    tally = Tally().add(
        MessageDecoder(reader_for(), open_registry(server.url)).decode(batch(values))
    )
    assert tally.accepted == [(1, 0)]
    for reason, words in zip(
        tally.reasons, ["Protobuf", "no schema 99", "Avro", "Avro", "Avro"], strict=True
    ):
        assert words in reason


def test_the_wire_format_needs_a_registry():
    tally = Tally().add(MessageDecoder(reader_for()).decode(batch([framed(1, b"\1")])))
    assert "--schema-registry" in tally.reasons[0]


def test_an_outage_rejects_nothing(server):
    decoder = MessageDecoder(reader_for(), open_registry(server.url))
    messages = batch([avro(1, OLD, {"k": "a", "value": True})])
    server.is_down = True
    with pytest.raises(RegistryUnavailable):
        decoder.decode(messages)
    server.is_down = False
    assert Tally().add(decoder.decode(messages)) == Tally([(1, 0)])
    server.shutdown()
    server.server_close()
    with pytest.raises(RegistryUnavailable):
        decoder.decode(batch([framed(2, b"")]))


def test_wrong_credentials_stop_the_run_and_are_never_shown(server, caplog):
    caplog.set_level(logging.DEBUG)
    decoder = MessageDecoder(reader_for(), open_registry(server.url.replace("s3cr", "wr0ng")))
    with pytest.raises(BbstreamError, match="401") as raised:
        decoder.decode(batch([framed(1, b"")]))
    assert "wr0ng" not in str(raised.value) + caplog.text


def test_a_registry_url_needs_a_scheme():
    with pytest.raises(UsageError, match="http"):
        open_registry("registry:8081")


def test_a_recording_keeps_the_key_that_a_run_sees(server):
    messages = batch([b"1"], keys=[avro(5, "string", 'a"b')], times=[0])
    (line,) = Recorder(open_registry(server.url)).decode(messages)
    assert json.loads(line)["$key"] == 'a"b'
