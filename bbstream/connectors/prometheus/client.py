"""Requests to Prometheus's HTTP API, and what each kind of failure means.

A URL may hold secrets, so no message quotes more of it than `Client.name` does.
"""

import re
import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import unquote

import httpx
import msgspec

from bbstream.clock import as_datetime
from bbstream.connectors.http import DENIED, http_client, is_certificate_error, is_transient
from bbstream.errors import BbstreamError, UsageError
from bbstream.spec.addresses import Address
from bbstream.text import printable, sentence

T = TypeVar("T")

_TIMEOUT = httpx.Timeout(130, connect=5)  # Prometheus gives up on a query after two minutes
_MOST_BYTES = 128 * 2**20
_LONGEST_GET = 2000  # characters. A longer query is POSTed, as proxies limit a URL's length
_LONGEST_QUOTE = 300
_SETTINGS = ("token", "token_file", "tenant", "ca_file", "cert_file", "key_file")
# These parameters ask Thanos and VictoriaMetrics for an error in place of part of the data.
_WHOLE_REPLIES = {"partial_response": "false", "deny_partial_response": "1"}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CANCELED = 499
_OVER_LIMIT = re.compile(r"(?i)too many (samples|chunks)|exceed|timed out|cannot select more than")


class Unavailable(Exception):
    """No complete reply came, but a retry may work. The message is worded to follow "because"."""

    def fatal(self) -> BbstreamError:
        return BbstreamError(sentence(str(self)))


class TooLarge(Unavailable):
    """The query exceeds a limit of the server's or ours. A shorter time range may succeed."""


class Refused(Unavailable):
    """The URL or login seems wrong. That is fatal, unless an earlier request has succeeded."""


class _Reply(msgspec.Struct, Generic[T]):
    status: str
    data: T | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = msgspec.field(default=False, name="isPartial")  # from VictoriaMetrics


class Client:
    """Connects on first use. Its methods raise `Unavailable` or `BbstreamError`."""

    def __init__(self, address: Address) -> None:
        self.name = f"Prometheus at {printable(address.shown[0])}"
        url, self._params = _split(address.names[0])
        self._settings = {key: self._params.pop(key) for key in _SETTINGS if key in self._params}
        given = (url.password, self._settings.get("token"), *self._params.values())
        self._secrets = {secret for secret in given if secret}
        # Compressing a reply takes Prometheus longer than sending it over loopback does.
        headers = {"Accept-Encoding": "identity"} if url.host in _LOOPBACK else {}
        if tenant := self._settings.get("tenant"):
            headers |= dict.fromkeys(("X-Scope-OrgID", "THANOS-TENANT"), _header(tenant, "tenant"))
        self._http = http_client(
            self._tls(),
            base_url=url.copy_with(userinfo=b""),  # httpx logs the URL of each request
            auth=(url.username, url.password) if url.userinfo else None,
            headers=headers,
            timeout=_TIMEOUT,
            trust_env=url.host not in _LOOPBACK,
        )

    def query(self, query: str, time: int, result: type[T]) -> list[T]:
        """Evaluate a query at a time in milliseconds, and decode each of its series as `result`."""
        data = self.get("query", {"query": query, "time": seconds(time)}, _Data[result])  # type: ignore[valid-type]
        if data is None:
            raise Unavailable(f"{self.name} sends a reply with no data")
        return list(data.result)

    def number(self, query: str, time: int) -> float:
        """The value of a query that returns at most one series, or 0 if it returns none."""
        return sum(value for _, value in self.vector(query, time))

    def vector(self, query: str, time: int) -> list[tuple[dict[str, str], float]]:
        """The labels and the value of each series that a query gives."""
        return [(each.metric, float(each.value[1])) for each in self.query(query, time, _Value)]

    def get(self, path: str, params: Mapping[str, str], result: Any) -> Any:
        status, body = self._request(path, {**_WHOLE_REPLIES, **self._params, **params})
        reply = None
        with suppress(msgspec.MsgspecError):
            reply = msgspec.json.decode(body, type=_Reply[result])
        if status != HTTPStatus.OK or reply is None or reply.status != "success":
            raise self._failure(status, reply, params.get("query") or params.get("match[]"))
        # Remarks on the query itself start with "PromQL". Any other warning is about missing data.
        warnings = [each for each in reply.warnings or () if not each.startswith("PromQL ")]
        if warnings or reply.is_partial:
            raise Unavailable(f"{self.name} sends a partial reply{self._quote(warnings)}")
        return reply.data

    def close(self) -> None:
        self._http.close()

    def _request(self, path: str, params: dict[str, str]) -> tuple[int, bytes]:
        is_long = len(params.get("query", "")) > _LONGEST_GET
        method, form = ("POST", params) if is_long else ("GET", None)
        try:
            with self._http.stream(
                method,
                f"api/v1/{path}",
                params=None if is_long else params,
                data=form,
                headers=self._bearer(),
            ) as response:
                chunks, size = [], 0
                for chunk in response.iter_bytes():
                    chunks.append(chunk)
                    if (size := size + len(chunk)) > _MOST_BYTES:
                        raise TooLarge(f"{self.name} sends over {_MOST_BYTES >> 20} MiB at once")
                return response.status_code, b"".join(chunks)
        except httpx.HTTPError as error:  # the error's own text may quote the URL
            if not is_certificate_error(error):
                raise Unavailable(f"{self.name} doesn't answer ({type(error).__name__})") from None
            raise Refused(
                f"{self.name} fails a check of certificates: end its URL with ?ca_file=PATH, and "
                "if it asks for yours, &cert_file=PATH&key_file=PATH"
            ) from None

    def _failure(self, status: int, reply: _Reply[Any] | None, query: str | None) -> Exception:
        error = reply.error if reply else ""
        answer = f"{self.name} answers HTTP {status}{self._quote([error])}"
        if _OVER_LIMIT.search(error) and status != HTTPStatus.TOO_MANY_REQUESTS:
            return TooLarge(answer)
        if status in DENIED:
            cure = "give a login as https://USER:PASSWORD@HOST, or end the URL with ?token=TOKEN"
            return Refused(f"{answer}: {cure} or ?tenant=NAME")
        if status == HTTPStatus.BAD_REQUEST and error and query:
            return UsageError(
                f"{printable(query)} is not a series selector{self._quote([error])}. Name a "
                "counter and any labels, with no function or range: http_requests_total{job='api'}"
            )
        if error or is_transient(status) or status == _CANCELED:
            return Unavailable(answer)
        return Refused(f"{answer}, but not as its API does: give the URL that comes before /api/v1")

    def _quote(self, remarks: Iterable[str]) -> str:
        """Quote the server's messages for an error, without any secret that they echo."""
        text = " ".join("; ".join(remarks).split())
        for secret in self._secrets.copy():
            text = text.replace(secret, "…")
        return f": {printable(text[:_LONGEST_QUOTE])}" if text else ""

    def _bearer(self) -> dict[str, str]:
        """The bearer token's header. `token_file` is reread each time, as Kubernetes rotates it."""
        token = self._settings.get("token")
        if path := self._settings.get("token_file"):
            try:
                token = Path(path).read_text(errors="replace").strip()
            except OSError as error:
                raise Refused(f"the token_file can't be read: {error.strerror}") from None
            self._secrets.update(filter(None, [token]))
        return {"Authorization": f"Bearer {_header(token, 'token')}"} if token else {}

    def _tls(self) -> ssl.SSLContext:
        settings = self._settings
        try:
            context = ssl.create_default_context(cafile=settings.get("ca_file"))
            if certificate := settings.get("cert_file"):
                context.load_cert_chain(certificate, settings.get("key_file"), password="")
        except OSError as error:
            raise BbstreamError(
                f"The ca_file, cert_file or key_file for {self.name} can't be used: "
                f"{error.strerror or error}"
            ) from None
        return context


class _Value(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str] = (0, "NaN")  # the reply for a native histogram has no `value`


class _Data(msgspec.Struct, Generic[T]):
    result: list[T]


def seconds(time: int) -> str:
    return f"{time / 1000:.3f}"


def minute_of(time: int) -> str:
    return f"{as_datetime(int(time) * 1000):%Y-%m-%d %H:%M} UTC"


def one_of(label: str, values: Iterable[str]) -> str:
    """A matcher for exactly these values, whatever characters they hold."""
    pattern = "|".join(re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", each) for each in sorted(values))
    return f"{label}=~{msgspec.json.encode(pattern).decode()}"


def over(selector: str, milliseconds: int) -> str:
    """A range selector. The line break ends any comment that the selector has."""
    return f"{selector}{chr(10) * ('#' in selector)}[{milliseconds}ms]"


def _split(text: str) -> tuple[httpx.URL, dict[str, str]]:
    """The URL before its query, and the query's parameters. A + in a token stays a +."""
    base, _, query = text.strip().partition("?")
    # Refuse an @ after the host: a / or ? in a password may have been mistaken for the host's end.
    if re.fullmatch(r"https?://[^/\s#]+(/[^@\s#]*)?", base) and "@" not in query:
        pairs = (pair.partition("=") for pair in query.split("&") if pair)
        with suppress(httpx.InvalidURL, UnicodeError):
            if (url := httpx.URL(base)).host:
                return url, {unquote(name): unquote(value) for name, _, value in pairs}
    raise UsageError(
        "Prometheus's URL must be like http://HOST:9090 or https://USER:PASSWORD@HOST/PATH. "
        "In a password or a token, write %40 for @, %2F for /, %3F for ? and %23 for #."
    )


def _header(value: str, setting: str) -> str:
    if not re.fullmatch(r"[!-~]+", value):
        raise UsageError(f"The {setting} for Prometheus must be ASCII, with no space in it.")
    return value
