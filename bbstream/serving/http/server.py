"""Runs the routes on Waitress, beside the pipelines."""

import ipaddress
import logging
import os
import socket
import threading
from typing import Any

from flask import Flask
from waitress.channel import HTTPChannel
from waitress.server import create_server

from bbstream.errors import BbstreamError, UsageError
from bbstream.serving.http.app import MAX_BODY_BYTES, THREADS, full_app, probes_app
from bbstream.serving.registry import PipelineRegistry

logger = logging.getLogger(__name__)

_MAX_CONNECTIONS = 200


class _Connection(HTTPChannel):
    """A connection that, at the limit, closes the one that has been idle longest.

    Waitress would stop accepting at its limit, so idle connections could shut out the probes.
    """

    def __init__(self, server: Any, *arguments: Any, **options: Any) -> None:
        super().__init__(server, *arguments, **options)
        if len(server.active_channels) > _MAX_CONNECTIONS:
            idle = (each for each in server.active_channels.values() if not each.requests)
            oldest = min(idle, key=lambda each: each.last_activity)
            if oldest is not self:
                oldest.handle_close()


def serve_metrics(registry: PipelineRegistry, address: tuple[str, int]) -> None:
    _serve(probes_app(registry), _bound(address, "metrics"))


def serve_http(
    registry: PipelineRegistry,
    address: tuple[str, int],
    most_keys: int,
    *,
    is_open: bool,
    external_url: str | None = None,
) -> str:
    """Start the server, and return the URL at which other replicas can reach it."""
    token = os.environ.get("BBSTREAM_HTTP_TOKEN", "").strip() or None
    listener = _bound(address, "HTTP")
    host, port = listener.getsockname()[:2]
    is_local = ipaddress.ip_address(host).is_loopback
    if not (is_local or token or is_open):
        raise UsageError(
            f"--http {address[0]} can be reached from other machines. Set $BBSTREAM_HTTP_TOKEN, "
            "or pass --http-open to let anyone read the reports."
        )
    if ipaddress.ip_address(host).is_unspecified:
        host = os.environ.get("BBSTREAM_HTTP_HOST") or socket.gethostname()
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    is_local = is_local and not is_open
    app = full_app(
        registry, most_keys, token, is_local=is_local, url=url, external_url=external_url
    )
    _serve(app, listener)
    logger.info("The status page is at %s/", url)
    return url


def _bound(address: tuple[str, int], what: str) -> socket.socket:
    """Return a socket that is bound, but not yet listening."""
    listener = socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise BbstreamError(f"Can't serve {what} on {address[0]}:{address[1]}: {error}") from error
    return listener


def _serve(app: Flask, listener: socket.socket) -> None:
    # Silence Waitress, which would log each queued request and each client that hangs up.
    logging.getLogger("waitress").setLevel(logging.CRITICAL)
    server: Any = create_server(
        app,
        sockets=[listener],
        threads=THREADS,
        connection_limit=2 * _MAX_CONNECTIONS,
        asyncore_use_poll=True,  # select() fails once the process has over 1,024 files open
        max_request_body_size=MAX_BODY_BYTES,
        ident="bbstream",
    )
    server.channel_class = _Connection
    # The server runs until the process ends, so that probes are answered during the last commit.
    threading.Thread(target=server.run, daemon=True).start()
