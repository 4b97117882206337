"""The properties file that users already have for Java or librdkafka clients.

No message here quotes a value that may be a secret.
"""

import logging
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import javaproperties

from bbstream.connectors.kafka.tls import Tls, read_tls
from bbstream.errors import UsageError
from bbstream.spec.variables import expand

logger = logging.getLogger(__name__)

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_JAAS_OPTION = re.compile(r"""(\w+)\s*=\s*(?:(["'])((?:\\.|(?!\2).)*)\2|([^\s;]+))""")
_SETTING_NAME = re.compile(r"[a-z0-9_]+([.-][a-z0-9_]+)+|acks|retries|debug")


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
    sasl: Sasl | None
    tls: Tls | None
    schema_registry_url: str | None = field(repr=False)

    def for_kafka_python(self) -> dict[str, Any]:
        options: dict[str, Any] = {
            "bootstrap_servers": self.brokers.split(","),
            "client_id": self.client_id,
            "security_protocol": self.protocol,
            "ssl_context": self.tls and self.tls.context,
            "reconnect_backoff_max_ms": 1000,
        }
        if self.sasl:
            options["sasl_mechanism"] = self.sasl.mechanism
            options["sasl_plain_username"] = self.sasl.username
            options["sasl_plain_password"] = self.sasl.password
        return options

    def for_librdkafka(self) -> dict[str, Any]:
        options: dict[str, Any] = {
            "bootstrap.servers": self.brokers,
            "client.id": self.client_id,
            "security.protocol": self.protocol,
            "reconnect.backoff.max.ms": 1000,
        }
        if self.sasl:
            options["sasl.mechanism"] = self.sasl.mechanism
            options["sasl.username"] = self.sasl.username
            options["sasl.password"] = self.sasl.password
        return options | (self.tls.for_librdkafka() if self.tls else {})


class _Properties:
    """Values are taken out as they are used, so what remains is what we don't honour."""

    def __init__(self, path: Path | None) -> None:
        text = path.read_text(encoding="utf-8-sig", errors="replace") if path else ""
        try:
            self.remaining: dict[str, str] = javaproperties.loads(text)
        except javaproperties.InvalidUEscapeError:
            raise UsageError(r"write a backslash before the letter u as \\") from None

    def take(self, *spellings: str) -> str | None:
        values = [self.remaining.pop(name) for name in spellings if name in self.remaining]
        return expand(values[0].strip(), os.environ) if values else None

    def choose(self, choices: tuple[str, ...], *spellings: str) -> str | None:
        value = self.take(*spellings)
        if value is not None and value.upper() not in choices:
            raise UsageError(f"{spellings[0]}={value} is not supported. Use {_any_of(choices)}.")
        return value and value.upper()


def read_settings(brokers: str | None, path: Path | None) -> Settings:
    """`brokers` wins over the file's own."""
    try:
        properties = _Properties(path)
        settings = _settings(brokers, properties)
    except UsageError as error:
        raise UsageError(f"{path}: {error}" if path else str(error)) from None
    if properties.remaining:
        # A stray line may be part of a secret, so only what looks like a name is shown.
        names = [n if _SETTING_NAME.fullmatch(n) else "a stray line" for n in properties.remaining]
        logger.warning("%s: not used: %s.", path, ", ".join(dict.fromkeys(names)))
    return settings


def _settings(brokers: str | None, properties: _Properties) -> Settings:
    listed = properties.take("bootstrap.servers", "metadata.broker.list")
    protocol = properties.choose(_PROTOCOLS, "security.protocol") or "PLAINTEXT"
    return Settings(
        brokers=",".join(map(_address, (brokers or listed or "localhost:9092").split(","))),
        client_id=properties.take("client.id") or "bbstream",
        protocol=protocol,
        sasl=_sasl(properties) if protocol.startswith("SASL") else None,
        tls=read_tls(properties.take) if protocol.endswith("SSL") else None,
        schema_registry_url=_schema_registry_url(properties),
    )


def _address(text: str) -> str:
    address = text.strip().split("://")[-1]
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?", address)
    if not match or int(match[1] or 0) > 65535:
        raise UsageError("Brokers are written HOST:PORT, with commas between them.")
    return address


def _sasl(properties: _Properties) -> Sasl:
    mechanism = properties.choose(_MECHANISMS, "sasl.mechanism", "sasl.mechanisms")
    if not mechanism:
        raise UsageError(f"SASL needs sasl.mechanism: {_any_of(_MECHANISMS)}.")
    # Variables are expanded after parsing, so that a quote in a secret stays part of it.
    jaas = properties.remaining.pop("sasl.jaas.config", "")
    options = _jaas_options(jaas)
    options = {name: expand(value, os.environ) for name, value in options.items()}
    options = options or _jaas_options(expand(jaas, os.environ))
    username = properties.take("sasl.username") or options.get("username")
    password = properties.take("sasl.password") or options.get("password")
    if not username or not password:
        raise UsageError("SASL needs sasl.username and sasl.password, or both in sasl.jaas.config.")
    return Sasl(mechanism, username, password)


def _jaas_options(jaas: str) -> dict[str, str]:
    return {
        name: bare or re.sub(r"\\(.)", r"\1", quoted)
        for name, _, quoted, bare in _JAAS_OPTION.findall(jaas)
    }


def _schema_registry_url(properties: _Properties) -> str | None:
    urls = properties.take("schema.registry.url")
    if not urls:
        return None
    properties.choose(("USER_INFO", "URL"), "basic.auth.credentials.source")
    login = properties.take("basic.auth.user.info", "schema.registry.basic.auth.user.info")
    url = urls.split(",")[0].strip()
    if not login:
        return url
    user, _, password = login.partition(":")
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def _any_of(choices: tuple[str, ...]) -> str:
    return f"{', '.join(choices[:-1])} or {choices[-1]}"
