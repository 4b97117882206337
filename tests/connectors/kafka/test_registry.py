"""Formats are tested on a real registry. What it lacks, such as logins, a stand-in adds."""

import base64
import io
import json
import logging
import ssl
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro
import pytest
import trustme

from bbstream.connectors.kafka import oauth
from bbstream.connectors.kafka.recording import Recorder
from bbstream.connectors.kafka.registry import RegistrySettings
from bbstream.connectors.kafka.settings import read_settings
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.binary.registry import RegistryUnavailable
from bbstream.events.messages import MessageDecoder
from tests.broker_fixtures import with_java
from tests.events.support import Tally, batch, reader_for
from tools.broker import free_ports
from tools.registry import SchemaRegistry


def record(name, **fields):
    members = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": members}


def framed(schema_id, data):
    return b"\0" + schema_id.to_bytes(4) + data


def avro(schema, value):
    fastavro.schemaless_writer(stream := io.BytesIO(), schema, value)
    return stream.getvalue()


def read(registry, values, spec="", **metadata):
    return Tally().add(MessageDecoder(reader_for(spec), registry).decode(batch(values, **metadata)))


PAID = record("Paid", k="string", value="boolean")
REFUSED = record("Refused", value="int", k="long")
MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
ODD = record(
    "Odd", k="string", value="int", at=MILLIS, id={"type": "string", "logicalType": "uuid"}
)
COMMON = 'syntax = "proto3"; package c; message Shop { string name = 1; }'
PROTO = """syntax = "proto3"; package p; import "common.proto";
import "google/protobuf/timestamp.proto";
message First { string k = 1; bool value = 2; google.protobuf.Timestamp at = 3; }
message Outer { message Inner { c.Shop shop = 1; int32 value = 2; } }"""


def test_all_three_formats_from_a_real_registry_and_topic(kafka, start):
    def reference(name):
        return {"name": name, "subject": name, "version": 1}

    with with_java(SchemaRegistry) as registry:
        for schema in (PAID, REFUSED):
            paid = registry.register(schema["name"], json.dumps(schema)) - 1
        union = registry.register(
            "union", '["Paid", "Refused"]', references=[reference("Paid"), reference("Refused")]
        )
        odd = registry.register("odd", json.dumps(ODD))
        text = registry.register(
            "text", '{"$schema": "http://json-schema.org/draft-07/schema#"}', "JSON"
        )
        registry.register("common.proto", COMMON, "PROTOBUF")
        proto = registry.register(
            "proto", PROTO, "PROTOBUF", references=[reference("common.proto")]
        )
        plain = record("Odd", k="string", value="int", at="long", id="string")
        values = [
            framed(paid, avro(PAID, {"k": "avro", "value": True})),
            framed(union, avro([PAID, REFUSED], {"k": 7, "value": 0})),
            framed(odd, avro(plain, {"k": "odd", "value": 1, "at": 2**62, "id": ""})),
            framed(text, b'{"k": "json",\n"value": 1}'),
            framed(proto, b"\0\x0a\x05proto"),
            framed(proto, b"\4\2\0\x0a\x03\x0a\x01s\x10\x01"),
            framed(proto, b"\2\x08"),
            framed(9999, b"x"),
        ]
        kafka.produce(topic := kafka.topic(), values)
        in_header = [("__value_schema_id", framed(paid, b"")), ("arm", b"B")]
        kafka.produce(topic, [avro(PAID, {"k": "header", "value": False})], headers=in_header)
        spec = "by k, shop.name, $header.arm; prior uniform; report mle; emit at end"
        urls = f"http://127.0.0.1:{free_ports(1)[0]},{registry.url}"
        run = start(
            "run",
            "-e",
            spec,
            "--brokers",
            kafka.address,
            f"kafka:{topic}",
            "--until-end",
            "--schema-registry",
            urls,
        )
        run.finish()
    assert {(*each["key"].values(), each["successes"]) for each in run.lines} == {
        ("avro", None, None, 1),
        ("7", None, None, 0),
        ("odd", None, None, 1),
        ("json", None, None, 1),
        ("proto", None, None, 0),
        (None, "s", None, 1),
        ("header", None, "B", 0),
    }
    assert "no such type of message" in run.log and "no schema 9999" in run.log
    assert "Deprecat" not in run.log


GUID = uuid.UUID(int=5)
ANSWERS = {
    "/schemas/ids/1?subject=pay-value": {
        "schema": json.dumps(PAID).replace('"boolean"', '"boolean", "default": "of the wrong type"')
    },
    "/schemas/ids/2": {"schema": '"string"'},
    "/schemas/ids/3": {
        "schema": json.dumps(record("Request", paid="Paid")),
        "references": [{"name": "Paid", "subject": "a/b", "version": 1}],
    },
    "/subjects/a%2Fb/versions/1?deleted=true": {"schema": json.dumps(PAID)},
    "/schemas/ids/4": {"schema": json.dumps(record("A", b=["null", record("B", a="A")]))},
    "/schemas/ids/5": {"schema": "{"},
    "/schemas/ids/6": {"schema": 'import "../x.proto";', "schemaType": "PROTOBUF"},
    "/schemas/ids/7": {
        "schema": 'syntax = "proto3"; import "confluent/meta.proto";'
        'import "google/type/date.proto";'
        'message M { bool value = 1 [(confluent.field_meta) = {doc: "x"}];'
        "google.type.Date d = 2; }",
        "schemaType": "PROTOBUF",
    },
    "/schemas/ids/8": {"schema": json.dumps(record("F", k=["null", "float"]))},
    f"/schemas/guids/{GUID}": {"schema": json.dumps(PAID)},
}
GOOD = avro(PAID, {"k": "a", "value": True})
LOGINS = ["Basic " + base64.b64encode(b"me:s3cr@t").decode(), "Bearer t0ken"]


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.server.is_down:
            self.answer(503, {"error_code": 50301})
        elif self.headers["Authorization"] not in LOGINS:
            self.answer(401, {"error_code": 401})
        elif self.path in ANSWERS:
            self.answer(200, ANSWERS[self.path])
        else:
            self.answer(404, {"error_code": 40403})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200, {"access_token": "t0ken"})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", len(text := json.dumps(body).encode()))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


@contextmanager
def stand_in(tls=None):
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        server.asked, server.is_down = [], False
        server.place = f"127.0.0.1:{server.server_port}"
        server.registry = RegistrySettings().open(f"http://me:s3cr%40t@{server.place}/")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def server():
    with stand_in() as server:
        yield server


def test_a_schema_is_fetched_once_under_its_subject(server):
    for _ in range(2):
        assert read(server.registry, [framed(1, GOOD), b"0"]).accepted == [(1, 0), (0, 1)]
    assert len(server.asked) == 1


def test_deleted_references_guids_and_built_in_imports(server):
    assert read(server.registry, [framed(3, GOOD)], "success paid.value").accepted == [(1, 0)]
    headers = [[("__value_schema_id", b"\1" + GUID.bytes)], None]
    assert (
        read(server.registry, [GOOD, framed(7, b"\0\x08\x01")], headers=headers).accepted
        == [(1, 0)] * 2
    )


def test_a_float_keeps_its_spelling_and_a_string_may_be_a_line(server):
    value = framed(8, avro(["null", "float"], 0.1))
    assert read(server.registry, [value], "success k == 0.1").accepted == [(1, 0)]
    line = framed(2, avro("string", 'value="1"'))
    assert read(server.registry, [line], "parse as logfmt").accepted == [(1, 0)]


def test_a_key_is_decoded_for_a_run_and_for_a_recording(server):
    keys = [framed(2, avro("string", 'a"b')), b"\0\xff\0\0\0"]
    assert [row[0] for row in read(server.registry, [b"1"] * 2, "by $key", keys=keys).accepted] == [
        'a"b',
        "\0\\xff\0\0\0",
    ]
    (line,) = Recorder(server.registry).decode(batch([b"1"], keys=keys[:1], times=[0]))
    assert json.loads(line)["$key"] == 'a"b'


def test_what_cannot_be_decoded_is_rejected_by_name(server):
    values = {
        framed(99, b""): "no schema 99",
        framed(1, GOOD[:-2]): "invalid Avro",
        framed(1, GOOD + b"x"): "left over",
        framed(4, b"\2" * 10**6): "invalid Avro",
        framed(5, b"x"): "schema 5 can't be read",
        framed(6, b"x"): "schema 6 can't be read",
    }
    tally = read(server.registry, [*values, framed(1, GOOD)])
    assert tally.accepted == [(1, 0)]
    assert all(
        words in reason for words, reason in zip(values.values(), tally.reasons, strict=True)
    )


def test_an_outage_rejects_nothing(server):
    server.is_down = True
    with pytest.raises(RegistryUnavailable):
        read(server.registry, [framed(1, GOOD)])
    server.is_down = False
    assert read(server.registry, [framed(1, GOOD)]) == Tally([(1, 0)])


def test_wrong_credentials_stop_the_run_and_are_never_shown(server, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(BbstreamError, match="401") as raised:
        read(RegistrySettings().open(f"http://me:wr0ng@{server.place}"), [framed(1, GOOD)])
    assert "wr0ng" not in str(raised.value) + caplog.text


def test_a_proxy_that_cannot_be_used_is_named(server, monkeypatch):
    monkeypatch.setenv("all_proxy", "socks5://127.0.0.1:9")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(UsageError, match="names no HTTP proxy"):
        RegistrySettings().open(f"http://{server.place}")
    tokens = oauth.for_registry(lambda _: f"http://{server.place}", ssl.create_default_context())
    with pytest.raises(oauth.TokenRefused, match="names no HTTP proxy"):
        tokens.token()


def test_a_url_needs_a_scheme():
    with pytest.raises(UsageError, match="http"):
        RegistrySettings().open("registry:8081")


@pytest.mark.parametrize(
    "login",
    [
        "basic.auth.credentials.source=USER_INFO\nbasic.auth.user.info=me:s3cr@t",
        "bearer.auth.credentials.source=STATIC_TOKEN\nbearer.auth.token=t0ken",
        "bearer.auth.credentials.source=OAUTHBEARER\nbearer.auth.client.id=a\n"
        "bearer.auth.client.secret=b\nbearer.auth.issuer.endpoint.url=https://PLACE/token",
    ],
)
def test_a_private_authority_and_each_login(tmp_path, login):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with stand_in(tls) as server:
        with pytest.raises(BbstreamError, match=r"schema\.registry\.ssl\.ca\.location"):
            read(RegistrySettings().open(f"https://{server.place}"), [framed(1, GOOD)])
        text = f"schema.registry.url=https://PLACE\nschema.registry.ssl.ca.location={tmp_path}/ca.pem\n{login}"
        (tmp_path / "config").write_text(text.replace("PLACE", server.place))
        registry = read_settings(None, tmp_path / "config").registry.open()
        assert read(registry, [framed(1, GOOD)]).accepted == [(1, 0)]
