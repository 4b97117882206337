"""Tokens for SASL/OAUTHBEARER: from an issuer by client credentials, or from AWS's MSK signer."""

import os
import re
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from urllib.parse import urlsplit

from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from bbstream.connectors.http import UNUSABLE_PROXY, http_client, is_certificate_error, is_transient
from bbstream.connectors.kafka.properties import Properties
from bbstream.connectors.kafka.tls import Take, read_trust
from bbstream.errors import UsageError

_TIMEOUT_SECONDS = 4
_RENEW_AT = 0.75  # renew a token after this share of its life, before librdkafka asks for it at 0.8
_ASSUMED_LIFE_SECONDS = 300
_ERROR_CODES = r"invalid_(client|grant|request|scope)|unauthorized_client|unsupported_grant_type"

Token = tuple[str, float]  # the token, and the epoch second at which it expires


class TokenRefused(errors.KafkaError):  # type: ignore[misc]
    """The issuer has refused the login, so asking again won't help."""


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Keeps one token fresh for all connections of both clients. Methods raise `KafkaError`."""

    def __init__(self, fetch: Callable[[], Token], extensions: Mapping[str, str]) -> None:
        self._fetch = fetch
        self._extensions = dict(extensions)
        self._token: Token = ("", 0)
        self._renew_at = 0.0
        self._lock = threading.Lock()

    def current(self) -> Token:
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self._token = self._fetch()
                except errors.KafkaConnectionError:
                    if now >= self._token[1]:
                        raise
                self._renew_at = now + _RENEW_AT * (self._token[1] - now)
            return self._token

    def token(self) -> str:
        return self.current()[0]

    def extensions(self) -> dict[str, str]:
        return self._extensions


def from_issuer(properties: Properties, jaas: Mapping[str, str]) -> Tokens:
    """Each setting has a spelling for Java, for Strimzi and for librdkafka."""

    def setting(in_jaas: str, names: str) -> str | None:
        value = properties.take(*(f"sasl.oauthbearer.{name}" for name in names.split()))
        return value or next((jaas[name] for name in in_jaas.split() if name in jaas), None)

    properties.choose(("OIDC",), "sasl.oauthbearer.method")
    url = setting("oauth.token.endpoint.uri", "token.endpoint.url")
    client = setting("clientId oauth.client.id", "client.id client.credentials.client.id")
    secret = setting(
        "clientSecret oauth.client.secret", "client.secret client.credentials.client.secret"
    )
    if not (url and client and secret and re.match(r"https?://[^/]", url)):
        raise UsageError(
            "OAUTHBEARER needs an http or https sasl.oauthbearer.token.endpoint.url, with "
            "sasl.oauthbearer.client.id and .client.secret, or both in sasl.jaas.config."
        )
    asked = {"scope": setting("scope oauth.scope", "scope"), "audience": jaas.get("oauth.audience")}
    form = {"grant_type": "client_credentials"} | {k: v for k, v in asked.items() if v}
    listed = properties.take("sasl.oauthbearer.extensions") or ""
    extensions = dict(re.findall(r"(\w+)=([^,]*)", listed))
    for name, value in jaas.items():
        if found := re.fullmatch(r"(?:extension_|oauth\.sasl\.extension\.)(\w+)", name):
            extensions[found[1]] = value

    def trust(name: str, *_: str) -> str | None:
        if name == "ssl.ca.location":
            return properties.take("https.ca.location")
        return jaas.get(name) or jaas.get(f"oauth.{name}")

    return Tokens(partial(_ask_issuer, url, (client, secret), form, read_trust(trust)), extensions)


def for_registry(take: Take, trust: ssl.SSLContext) -> Tokens:
    names = ("issuer.endpoint.url", "client.id", "client.secret")
    url, client, secret = (take(f"bearer.auth.{name}") for name in names)
    if not (url and client and secret and re.match(r"https?://[^/]", url)):
        raise UsageError(f"the Schema Registry's OAuth needs bearer.auth.{', .'.join(names)}.")
    scope = take("bearer.auth.scope")
    form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
    return Tokens(partial(_ask_issuer, url, (client, secret), form, trust), {})


def from_aws(brokers: str, jaas: Mapping[str, str]) -> Tokens:
    if not find_spec("aws_msk_iam_sasl_signer"):
        raise UsageError("MSK IAM needs an extra: pip install 'bbstream[msk]'")
    in_address = re.search(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com", brokers)
    region = in_address and in_address[1]
    region = region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not region:
        raise UsageError("MSK IAM needs $AWS_REGION, as the brokers' names don't hold a region.")
    return Tokens(partial(_sign, region, jaas.get("awsRoleArn"), jaas.get("awsProfileName")), {})


def _ask_issuer(
    url: str, login: tuple[str, str], form: dict[str, str], trust: ssl.SSLContext
) -> Token:
    import httpx

    issuer = f"the OAuth issuer at {urlsplit(url).hostname}"  # the full URL may hold a secret
    try:
        with http_client(trust, timeout=_TIMEOUT_SECONDS) as client:
            answer = client.post(url, data=form, auth=login)
    except UsageError:
        raise TokenRefused(f"{issuer} can't be asked, as {UNUSABLE_PROXY}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = "its certificate is not trusted" if is_certificate_error(error) else "no answer"
        raise errors.KafkaConnectionError(f"{issuer}: {cause}") from None
    status = answer.status_code
    if is_transient(status):
        raise errors.KafkaConnectionError(f"{issuer} answers HTTP {status}")
    try:
        granted = answer.raise_for_status().json()
        life = float(granted.get("expires_in", _ASSUMED_LIFE_SECONDS))
        return str(granted["access_token"]), time.time() + life
    except (httpx.HTTPStatusError, ValueError, TypeError, KeyError, AttributeError):
        code = re.search(_ERROR_CODES, answer.text)
        detail = f", {code[0]}" if code else ""
        raise TokenRefused(f"{issuer} gave no token (HTTP {status}{detail})") from None


def _sign(region: str, role: str | None, profile: str | None) -> Token:
    from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as signer

    try:
        if role:
            token, expiry_ms = signer.generate_auth_token_from_role_arn(region, role)
        elif profile:
            token, expiry_ms = signer.generate_auth_token_from_profile(region, profile)
        else:
            token, expiry_ms = signer.generate_auth_token(region)
    except Exception as error:  # the signer lets through whatever botocore raises
        raise errors.KafkaConnectionError(
            f"AWS's signer failed ({type(error).__name__}): check the AWS credentials"
        ) from None
    return token, expiry_ms / 1000
