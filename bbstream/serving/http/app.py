"""The HTTP routes, their parameters, and who may call them."""

import ipaddress
import threading
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote, urlsplit

import orjson
from flask import Flask, Response, abort, g, request
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from werkzeug.exceptions import HTTPException
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from bbstream.serving.http.api import ROUTES, Api, failure
from bbstream.serving.http.metrics import Metrics
from bbstream.serving.http.page.routes import add_pages
from bbstream.serving.http.replicas import FORWARDED, PROOF, Replicas, is_same
from bbstream.serving.registry import PipelineRegistry

MAX_BODY_BYTES = 64 * 1024
THREADS, _THREADS_FOR_PROBES = 32, 2
_PROBES = ("/healthz", "/readyz")
_FLAGGER_FIELDS = ("name", "namespace", "phase", "checksum")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "Referrer-Policy": "no-referrer",  # our URLs name keys, which a linked site needn't see
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def probes_app(registry: PipelineRegistry, most_keys: int | None = None) -> Flask:
    """The app that `--metrics` serves: the two probes, and metrics."""
    app, metrics = Flask(__name__, static_folder=None), Metrics(registry, most_keys)
    _keep_threads_for_probes(app)

    @app.get("/healthz")
    def healthz() -> Response:
        return _text("ok")

    @app.get("/readyz")
    def readyz() -> Response:
        if registry.is_ready:
            return _text("ok")
        why = f": {error}" if (error := registry.error) else ""
        return _text(f"not ready{why}", HTTPStatus.SERVICE_UNAVAILABLE)

    @app.get("/metrics")
    def scrape() -> Response:
        return Response(generate_latest(metrics), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app


def full_app(
    registry: PipelineRegistry,
    most_keys: int,
    token: str | None,
    *,
    is_local: bool,
    url: str = "",
    external_url: str | None = None,
) -> Flask:
    """The app of `--http`. Other replicas reach it at `url`, and people at `external_url`."""
    external = urlsplit(external_url or "")
    replicas = Replicas(token, url, is_local=is_local)
    app, api = probes_app(registry, most_keys), Api(registry, replicas)
    app.static_folder = "static"
    app.add_url_rule("/static/<path:filename>", "static", app.send_static_file)
    app.before_request_funcs[None].insert(
        0, lambda: _refusal(token, replicas, is_local, external.hostname)
    )
    if prefix := unquote(external.path).rstrip("/"):  # for a proxy that doesn't strip the prefix
        app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {prefix: app.wsgi_app})  # type: ignore[method-assign]
    app.register_error_handler(HTTPException, lambda e: _json({"error": e.description}, e.code))

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        if proof := g.get("proof"):
            status, body = response.status_code, response.get_data()
            response.headers[PROOF] = replicas.answer_proof(proof, status, body)
        return response

    @app.route("/api/specs", methods=["GET", "POST"])
    def specs() -> Response:
        return _json({"specs": api.specs(FORWARDED in request.headers)})

    @app.route(f"/api/specs/<path:name>/<any{tuple(ROUTES)}:route>", methods=["GET", "POST"])
    def ask(name: str, route: str) -> Response:
        status, body = api.answer(name, route, _query(), FORWARDED in request.headers)
        return _json(body, status)

    add_pages(app, api, registry)
    return app


def _keep_threads_for_probes(app: Flask) -> None:
    """Keep threads free for the probes, by refusing other requests once too many are under way."""
    slots = threading.Semaphore(THREADS - _THREADS_FOR_PROBES)

    @app.before_request
    def take_slot() -> Response | None:
        if request.path in _PROBES:
            return None
        g.has_slot = slots.acquire(blocking=False)
        if g.has_slot:
            return None
        route, reason = (request.view_args or {}).get("route", ""), "there are too many requests"
        status, body = failure(route, HTTPStatus.SERVICE_UNAVAILABLE, reason)
        return _json(body, status)

    @app.teardown_request
    def free_slot(_: BaseException | None) -> None:
        if g.pop("has_slot", False):
            slots.release()


def _query() -> dict[str, str]:
    """Collect the parameters from the URL, and from a form or a JSON object in the body."""
    pairs: list[tuple[str, Any]] = [
        *request.args.items(multi=True),
        *request.form.items(multi=True),
    ]
    if request.is_json and request.get_data():
        pairs += _json_parameters(request.get_data())
    if len(dict(pairs)) < len(pairs) or not all(isinstance(v, str | int) for _, v in pairs):
        abort(HTTPStatus.BAD_REQUEST, "Give each parameter once, as text.")
    return {name: str(value) for name, value in pairs}


def _json_parameters(data: bytes) -> list[tuple[str, Any]]:
    try:
        body = orjson.loads(data)
    except orjson.JSONDecodeError:
        body = None
    if not isinstance(body, dict):
        abort(HTTPStatus.BAD_REQUEST, "The body must be a JSON object.")
    metadata: dict[str, Any] = {}
    if {"name", "namespace"} <= body.keys():  # Flagger's webhook has its parameters in `metadata`
        body = {name: value for name, value in body.items() if name not in _FLAGGER_FIELDS}
        metadata = body.pop("metadata") if isinstance(body.get("metadata"), dict) else {}
    key = body.pop("key") if isinstance(body.get("key"), dict) else {}
    return [*body.items(), *metadata.items(), *((f"key.{n}", value) for n, value in key.items())]


def _refusal(
    token: str | None, replicas: Replicas, is_local: bool, external_host: str | None
) -> Response | None:
    """Return a 401 or 403 response if the request is not allowed, and else None."""
    if request.path in _PROBES:
        return None
    if token:
        # A replica's HMAC covers only the path and JSON body, so allow no other parameters with it.
        is_covered = request.method == "POST" and request.is_json and not request.query_string
        proof = request.headers.get(PROOF) if is_covered else None
        if proof and replicas.accepts(proof, request.path, request.get_data()):
            g.proof = proof
            return None
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            given = (request.authorization.password if request.authorization else "") or ""
        if is_same(given, token):
            return None
        answer = _json({"error": "This needs the token."}, HTTPStatus.UNAUTHORIZED)
        answer.headers["WWW-Authenticate"] = 'Basic realm="bbstream"'
        return answer
    if is_local and not _is_own_host(request.host, external_host):
        # This stops DNS rebinding, where a web site points its own name at loopback to read it.
        return _json({"error": "Use localhost or an IP address."}, HTTPStatus.FORBIDDEN)
    return None


def _is_own_host(host: str, external_host: str | None) -> bool:
    name = urlsplit(f"//{host}").hostname or "localhost"
    try:
        return name in ("localhost", external_host) or bool(ipaddress.ip_address(name))
    except ValueError:
        return False


def _json(body: object, status: int | None = HTTPStatus.OK) -> Response:
    return Response(orjson.dumps(body), status, content_type="application/json")


def _text(text: str, status: int = HTTPStatus.OK) -> Response:
    return Response(f"{text}\n", status, content_type="text/plain")
