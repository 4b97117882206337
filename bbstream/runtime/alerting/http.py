"""Requests to URLs that are secrets, and so must appear in no log line or error."""

import re
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, NamedTuple

import httpx

from bbstream.connectors.http import UNUSABLE_PROXY, http_client
from bbstream.errors import UsageError

_TIMEOUT_SECONDS = 10


class Answer(NamedTuple):
    status: int  # 0 if nothing answered
    fault: str | None = None  # why the request failed, in words that are safe to log
    retry_after: str = ""
    body: bytes = b""

    def seconds_to_wait(self, now: int) -> float:
        """Read `Retry-After`, which is either a number of seconds or a date."""
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", self.retry_after):
            return float(self.retry_after)
        with suppress(ValueError, OverflowError):
            return parsedate_to_datetime(self.retry_after).timestamp() - now / 1e6
        return 0


def check_url(url: str, title: str) -> None:
    if not re.match(r"https?://[^/\s]+(/\S*)?$", url):
        raise UsageError(f"The URL of {title} is not an http or https URL.")


class _Withheld(Exception):
    """Raised to abort an out-of-date request before its body is written."""


def request(
    method: str,
    url: str,
    *,
    wants_body: bool = False,
    is_stale: Callable[[], bool] = bool,
    **options: Any,
) -> Answer:
    """Send a request, unless `is_stale` says that it is out of date.

    `is_stale` is called just before the body is written, because connecting may take long.
    """

    def trace(event: str, _details: object) -> None:
        if event.endswith("send_request_body.started") and is_stale():
            raise _Withheld

    try:
        with _client().stream(method, url, extensions={"trace": trace}, **options) as response:
            status = response.status_code
            if response.is_success:
                return Answer(status, body=response.read() if wants_body else b"")
            hint = ", and redirects are not followed" * httpx.codes.is_redirect(status)
            wait = response.headers.get("Retry-After", "")
            return Answer(status, f"it answers HTTP {status}{hint}", wait)
    except _Withheld:
        return Answer(0, "the request was held back, as it may be out of date")
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        return Answer(0, type(error).__name__)  # the error's own text may quote the URL
    except UsageError:
        return Answer(0, UNUSABLE_PROXY)


@cache
def _client() -> httpx.Client:
    """All threads share one client, because loading the system's certificates is slow.

    Its pool has no limit, so that a receiver that hangs can't starve the others.
    """
    return http_client(timeout=_TIMEOUT_SECONDS, limits=httpx.Limits(max_connections=None))
