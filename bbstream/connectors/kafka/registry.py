"""The settings for a Schema Registry, and its HTTP client."""

import re
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from kafka.errors import KafkaError

from bbstream.connectors.http import DENIED, http_client, is_certificate_error, is_transient
from bbstream.connectors.kafka import oauth
from bbstream.connectors.kafka.properties import Properties
from bbstream.connectors.kafka.tls import read_tls
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.binary.registry import Registry, RegistryUnavailable

_TIMEOUT_SECONDS = 3
_NOT_FOUND = (40401, 40402, 40403)  # the registry's codes for no such subject, version or schema
_CLOUD_HEADERS = {
    "bearer.auth.logical.cluster": "target-sr-cluster",
    "bearer.auth.identity.pool.id": "Confluent-Identity-Pool-Id",
}


@dataclass(frozen=True, repr=False)
class RegistrySettings:
    urls: str | None = None  # with commas between them
    login: str | None = None  # USER:PASSWORD
    token: Callable[[], str] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    tls: ssl.SSLContext | None = None

    def open(self, urls: str | None = None) -> Registry | None:
        """Returns a registry that connects on first use. `urls` overrides the settings' own."""
        return Registry(_Client(self, given)) if (given := urls or self.urls) else None


def read_registry_settings(properties: Properties) -> RegistrySettings:
    def take(*names: str) -> str | None:
        return properties.take(*(f"{p}{name}" for name in names for p in ("schema.registry.", "")))

    def own(*names: str) -> str | None:
        found = properties.take(*(f"schema.registry.{name}" for name in names))
        given.append(found is not None)
        return found

    def choose(choices: tuple[str, ...], name: str) -> str | None:
        return properties.choose(choices, name, f"schema.registry.{name}")

    given: list[bool] = []
    tls = read_tls(own).context
    choose(("USER_INFO", "URL"), "basic.auth.credentials.source")
    source = choose(("STATIC_TOKEN", "OAUTHBEARER"), "bearer.auth.credentials.source")
    token = partial(str, static) if (static := take("bearer.auth.token")) else None
    return RegistrySettings(
        urls=properties.take("schema.registry.url"),
        login=take("basic.auth.user.info"),
        token=oauth.for_registry(take, tls).token if source == "OAUTHBEARER" else token,
        headers={header: v for name, header in _CLOUD_HEADERS.items() if (v := take(name))},
        tls=tls if any(given) else None,
    )


class _Client:
    """Asks each URL in turn, starting with the one that answered last."""

    def __init__(self, settings: RegistrySettings, urls: str) -> None:
        self._settings = settings
        self._servers = [
            _without_login(url.strip()) for url in re.split(r",\s*(?=https?://)", urls)
        ]
        self._http = http_client(settings.tls, timeout=_TIMEOUT_SECONDS)

    def __call__(self, path: str, query: Mapping[str, str]) -> Any:
        for _ in self._servers[1:]:
            try:
                return self._ask(*self._servers[0], path, query)
            except RegistryUnavailable:
                self._servers.append(self._servers.pop(0))
        return self._ask(*self._servers[0], path, query)

    def _ask(self, url: str, login: str | None, path: str, query: Mapping[str, str]) -> Any:
        import httpx

        registry = f"the Schema Registry at {url}"
        user, _, password = (login := login or self._settings.login or "").partition(":")
        auth = (user, password) if login and not self._settings.token else None
        try:
            answer = self._http.get(url + path, params=query, auth=auth, headers=self._headers())
        except (httpx.InvalidURL, httpx.LocalProtocolError, UnicodeError):
            raise UsageError(f"{url} is not a valid URL, or the token is malformed") from None
        except httpx.HTTPError as error:
            if not is_certificate_error(error):
                raise RegistryUnavailable(f"{registry} can't be reached: {error}") from None
            cure = "set schema.registry.ssl.ca.location in --kafka-config, or give a client's key"
            raise BbstreamError(f"{registry} fails a check of certificates: {cure}") from None
        if is_transient(answer.status_code):
            raise RegistryUnavailable(f"{registry} answers HTTP {answer.status_code}")
        with suppress(ValueError, AttributeError):
            if (found := answer.json()).get("error_code") in _NOT_FOUND:
                return None
            if answer.is_success and "schema" in found:
                return found
        if answer.status_code == HTTPStatus.NOT_FOUND and "/guids/" in path:
            return None  # an older registry has no such route
        cure = "check the URL"
        if answer.status_code in DENIED:
            cure = "give credentials as https://USER:PASSWORD@HOST, or set bearer.auth.token"
        raise BbstreamError(f"{registry} answers HTTP {answer.status_code}: {cure}")

    def _headers(self) -> dict[str, str]:
        token, headers = self._settings.token, dict(self._settings.headers)
        try:
            return headers | ({"Authorization": f"Bearer {token()}"} if token else {})
        except oauth.TokenRefused as error:
            raise BbstreamError(f"For the Schema Registry, {error.args[0]}.") from None
        except KafkaError as error:
            raise RegistryUnavailable(error.args[0]) from None


def _without_login(url: str) -> tuple[str, str | None]:
    """Split USER:PASSWORD off a URL, because the HTTP library logs each URL that it is given."""
    if not re.match(r"https?://.", url):
        raise UsageError("the Schema Registry's URL must start with http:// or https://")
    scheme, _, rest = url.partition("://")
    login, _, address = rest.rpartition("@")
    return f"{scheme}://{address.rstrip('/')}", unquote(login) or None
