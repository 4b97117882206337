"""What the clients of Prometheus, the Schema Registry, OAuth issuers and receivers have in common.

httpx is slow to import, so it is loaded only when a client is made.
"""

import ssl
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from bbstream.errors import UsageError
from bbstream.text import sentence

if TYPE_CHECKING:
    import httpx

DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
UNUSABLE_PROXY = "a proxy variable such as $ALL_PROXY names no HTTP proxy"


def http_client(tls: ssl.SSLContext | None = None, **options: Any) -> "httpx.Client":
    """Make a client, which trusts the system's certificates by default. May raise `UsageError`."""
    import httpx

    try:
        return httpx.Client(verify=tls or ssl.create_default_context(), **options)
    except (ImportError, ValueError):  # httpx raises these for a SOCKS proxy
        raise UsageError(sentence(UNUSABLE_PROXY)) from None


def is_transient(status: int) -> bool:
    """Whether the same request may well succeed later."""
    is_busy = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    return is_busy or status >= HTTPStatus.INTERNAL_SERVER_ERROR


def is_certificate_error(error: Exception) -> bool:
    """httpx has no class for certificate errors, so look for OpenSSL's wording in the text."""
    return "CERTIFICATE" in str(error)
