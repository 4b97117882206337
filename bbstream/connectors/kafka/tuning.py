"""Settings that pass through to the clients, and those that would break exactly-once counting."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from bbstream.connectors.kafka.properties import Properties
from bbstream.errors import UsageError

Tuning = Mapping[str, int | str]  # by the Java client's names


class _Setting(NamedTuple):
    librdkafka: str | None = None  # librdkafka's name for it, if that differs
    values: str = r"\d{1,10}"
    is_java: bool = True  # whether it is a Java client setting, so kafka-python and Spark take it


_FLAG = _Setting(values="true|false", is_java=False)
_SETTINGS = {
    "batch.size": _Setting(),
    "client.dns.lookup": _Setting(
        values="use_all_dns_ips|resolve_canonical_bootstrap_servers_only"
    ),
    "client.rack": _Setting(values=".*"),
    "compression.type": _Setting("compression.codec", "none|gzip|snappy|lz4|zstd"),
    "connections.max.idle.ms": _Setting(),
    "delivery.timeout.ms": _Setting("message.timeout.ms"),
    "fetch.max.bytes": _Setting(),
    "fetch.max.wait.ms": _Setting("fetch.wait.max.ms"),
    "fetch.min.bytes": _Setting(),
    "linger.ms": _Setting("queue.buffering.max.ms"),
    "max.in.flight.requests.per.connection": _Setting("max.in.flight", "[1-5]"),
    "max.partition.fetch.bytes": _Setting("fetch.message.max.bytes"),
    "max.request.size": _Setting("message.max.bytes"),
    "metadata.max.age.ms": _Setting(),
    "receive.buffer.bytes": _Setting("socket.receive.buffer.bytes"),
    "reconnect.backoff.max.ms": _Setting(),
    "reconnect.backoff.ms": _Setting(),
    "request.timeout.ms": _Setting(),
    "retry.backoff.ms": _Setting(),
    "send.buffer.bytes": _Setting("socket.send.buffer.bytes"),
    "transaction.timeout.ms": _Setting(),
    "batch.num.messages": _Setting(is_java=False),
    "broker.address.family": _Setting(values="any|v4|v6", is_java=False),
    "queue.buffering.max.kbytes": _Setting(is_java=False),
    "queue.buffering.max.messages": _Setting(is_java=False),
    "queued.max.messages.kbytes": _Setting(is_java=False),
    "receive.message.max.bytes": _Setting(is_java=False),
    "socket.connection.setup.timeout.ms": _Setting(is_java=False),
    "socket.keepalive.enable": _FLAG,
    "socket.nagle.disable": _FLAG,
    "socket.timeout.ms": _Setting(is_java=False),
}
# Exactly-once counting depends on these settings, so their values must match these patterns.
_FIXED = {
    "acks": "all|-1",
    "request.required.acks": "all|-1",
    "enable.idempotence": "true",
    "transactional.id": "",
    "isolation.level": "read_committed",
    "enable.auto.commit": "false",
    "auto.offset.reset": "earliest|smallest|beginning|none|error",
}


def read_tuning(properties: Properties) -> Tuning:
    for name, harmless in _FIXED.items():
        value = properties.take(name)
        if value is not None and not re.fullmatch(harmless, value.lower()):
            raise UsageError(
                f"{name} can't be set like that: counting each event exactly once depends on it. "
                "Remove the line."
            )
    tuning: dict[str, int | str] = {}
    for name, setting in _SETTINGS.items():
        if (value := properties.take(name, setting.librdkafka or name)) is None:
            continue
        if not re.fullmatch(setting.values, value):
            wanted = "a whole number" if "\\d" in setting.values else setting.values
            raise UsageError(f"{name} must be {wanted.replace('|', ' or ')}.")
        tuning[name] = int(value) if value.isdecimal() and name != "client.rack" else value
    return tuning


def for_java(tuning: Tuning) -> Tuning:
    return {name: value for name, value in tuning.items() if _SETTINGS[name].is_java}


def for_librdkafka(tuning: Tuning) -> Tuning:
    return {_SETTINGS[name].librdkafka or name: value for name, value in tuning.items()}
