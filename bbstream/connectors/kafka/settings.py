"""The settings for reaching a cluster, and their translation for each client."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bbstream.connectors.kafka import oauth, tuning
from bbstream.connectors.kafka.patches import QuickSelector
from bbstream.connectors.kafka.properties import Properties
from bbstream.connectors.kafka.registry import RegistrySettings, read_registry_settings
from bbstream.connectors.kafka.tls import Tls, read_tls
from bbstream.errors import UsageError
from bbstream.text import either

logger = logging.getLogger(__name__)

# The largest message we send. It fits a rejected record's report that quotes a full 1 MB input.
MAX_MESSAGE_BYTES = 8 * 2**20
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM")
_DEFAULTS = {
    "reconnect.backoff.max.ms": 1000,
    # A lost machine sends no TCP reset, so only this timeout ends the wait for it.
    "request.timeout.ms": 10_000,
    "transaction.timeout.ms": 60_000,
    "batch.size": 256 * 2**10,
    "max.request.size": MAX_MESSAGE_BYTES,
}
# The Java client's defaults, for our `PythonProducer`. kafka-python and librdkafka keep their own.
_NUMBERS = _DEFAULTS | {
    "delivery.timeout.ms": 120_000,
    "connections.max.idle.ms": 540_000,
    "metadata.max.age.ms": 300_000,
}


@dataclass(frozen=True)
class Sasl:
    mechanism: str
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class Settings:
    brokers: str
    client_id: str
    protocol: str
    sasl: Sasl | oauth.Tokens | None
    tls: Tls | None
    tuning: tuning.Tuning  # only the settings that the user has given
    registry: RegistrySettings

    def number(self, name: str) -> int:
        return int(self.tuning.get(name, _NUMBERS[name]))

    def seconds(self, name: str) -> float:
        return self.number(name) / 1000

    def for_kafka_python(self, client: Any, **own: Any) -> dict[str, Any]:
        """Return the options for that class of client. The user's tuning wins over our `own`."""

        def known(settings: tuning.Tuning) -> dict[str, Any]:
            options = {k.replace(".", "_"): v for k, v in tuning.for_java(settings).items()}
            return {k: v for k, v in options.items() if k in client.DEFAULT_CONFIG}

        options = known(_DEFAULTS) | own | known(self.tuning)
        options |= {
            "bootstrap_servers": self.brokers.split(","),
            "client_id": self.client_id,
            "selector": QuickSelector,
            "security_protocol": self.protocol,
            "ssl_context": self.tls and self.tls.context,
        }
        if isinstance(self.sasl, oauth.Tokens):
            options |= {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": self.sasl}
        elif self.sasl:
            options["sasl_mechanism"] = self.sasl.mechanism
            options["sasl_plain_username"] = self.sasl.username
            options["sasl_plain_password"] = self.sasl.password
        return options

    def for_librdkafka(self, own: dict[str, Any]) -> dict[str, Any]:
        patience = self.number("request.timeout.ms")
        options: dict[str, Any] = {
            "bootstrap.servers": self.brokers,
            "client.id": self.client_id,
            "security.protocol": self.protocol,
            "socket.timeout.ms": patience,
            "socket.connection.setup.timeout.ms": patience,
            **tuning.for_librdkafka(_DEFAULTS),
            **own,
            **tuning.for_librdkafka(self.tuning),
        }
        if isinstance(tokens := self.sasl, oauth.Tokens):
            options["sasl.mechanism"] = "OAUTHBEARER"
            options["oauth_cb"] = lambda _: (*tokens.current(), "", tokens.extensions())
        elif tokens:
            options["sasl.mechanism"] = tokens.mechanism
            options["sasl.username"] = tokens.username
            options["sasl.password"] = tokens.password
        return options | (self.tls.for_librdkafka() if self.tls else {})


def read_settings(brokers: str | None, path: Path | None) -> Settings:
    """Read a properties file. `brokers` wins over its `bootstrap.servers`."""
    try:
        properties = Properties(path)
        settings = _settings(brokers, properties)
    except UsageError as error:
        raise UsageError(f"{path}: {error}" if path else str(error)) from None
    if unused := properties.unused():
        logger.warning("%s: not used: %s.", path, ", ".join(unused))
    return settings


def _settings(brokers: str | None, properties: Properties) -> Settings:
    listed = properties.take("bootstrap.servers", "metadata.broker.list")
    brokers = ",".join(map(_address, (brokers or listed or "localhost:9092").split(",")))
    protocol = properties.choose(_PROTOCOLS, "security.protocol") or "PLAINTEXT"
    return Settings(
        brokers=brokers,
        client_id=properties.take("client.id") or "bbstream",
        protocol=protocol,
        sasl=_sasl(properties, brokers) if protocol.startswith("SASL") else None,
        tls=read_tls(properties.take) if protocol.endswith("SSL") else None,
        tuning=tuning.read_tuning(properties),
        registry=read_registry_settings(properties),
    )


def _address(text: str) -> str:
    address = text.strip().split("://")[-1]
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?", address)
    if not match or int(match[1] or 0) > 65535:
        raise UsageError("Brokers are written HOST:PORT, with commas between them.")
    return address


def _sasl(properties: Properties, brokers: str) -> Sasl | oauth.Tokens:
    mechanism = properties.choose(_MECHANISMS, "sasl.mechanism", "sasl.mechanisms")
    if not mechanism:
        raise UsageError(f"SASL needs sasl.mechanism: {either(_MECHANISMS)}.")
    module, options = properties.take_jaas()
    if mechanism in ("OAUTHBEARER", "AWS_MSK_IAM"):
        handler = properties.take(
            *(f"sasl.{by}.callback.handler.class" for by in ("login", "client"))
        )
        if mechanism == "AWS_MSK_IAM" or "amazon.msk" in f"{module}{handler}":
            return oauth.from_aws(brokers, options)
        return oauth.from_issuer(properties, options)
    if options.get("tokenauth", "").lower() == "true":
        raise UsageError("tokenauth: neither Kafka client here can log in with a delegation token.")
    username = properties.take("sasl.username") or options.get("username")
    password = properties.take("sasl.password") or options.get("password")
    if not username or not password:
        raise UsageError("SASL needs sasl.username and sasl.password, or both in sasl.jaas.config.")
    return Sasl(mechanism, username, password)
