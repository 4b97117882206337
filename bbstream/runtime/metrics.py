"""Serves /metrics, /healthz and /readyz."""

import socket
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from bbstream.errors import BbstreamError
from bbstream.runtime.status import Status
from bbstream.runtime.watcher import SpecWatcher


class _PipelineCollector(Collector):
    def __init__(self, status: Status, watcher: SpecWatcher) -> None:
        self._status = status
        self._watcher = watcher
        self._records: Counter[str] = Counter()

    def collect(self) -> Iterator[Metric]:
        status, spec = self._status, self._watcher.spec
        # A lost commit winds the counts back, which Prometheus would take for a restart.
        self._records |= Counter(status.records.by_name())
        for name in status.records.by_name():
            help_text = f"Input records: {name}."
            yield self._family(CounterMetricFamily, name, help_text, {"": self._records[name]})
        yield self._family(GaugeMetricFamily, "keys", "Keys in memory.", {"": status.keys})
        help_text = "Signs that the spec doesn't fit its input. The log names them."
        yield self._family(GaugeMetricFamily, "misfits", help_text, {"": status.misfits})
        if status.progress.lag is not None:
            lag = {"": status.progress.lag}
            yield self._family(GaugeMetricFamily, "lag", "Records not yet read.", lag)
        if spec.has_watermark:
            partition, seconds = status.stall or ("", 0)
            help_text = "How long one partition has kept every window open, or 0."
            stalled = {partition: round(seconds)}
            yield self._family(
                GaugeMetricFamily, "stalled_seconds", help_text, stalled, "partition"
            )
        firing = {alert.name: status.firing.get(alert.name, 0) for alert in spec.alerts}
        yield self._family(GaugeMetricFamily, "alerts_firing", "Keys firing.", firing, "alert")
        reloads = {name: self._watcher.reloads[name] for name in ("applied", "refused", "broken")}
        yield self._family(CounterMetricFamily, "reloads", "Edits seen.", reloads, "result")
        revision = {spec.revision: 1}
        yield self._family(GaugeMetricFamily, "revision_info", "In force.", revision, "revision")
        commits = SummaryMetricFamily(
            "bbstream_commit_seconds", "Time in commits.", labels=["spec"]
        )
        commits.add_metric([spec.name], status.commits, status.commit_seconds)
        yield commits

    def _family(
        self,
        kind: type[CounterMetricFamily | GaugeMetricFamily],
        name: str,
        help_text: str,
        values: dict[str, int],
        label: str | None = None,
    ) -> Metric:
        family = kind(f"bbstream_{name}", help_text, labels=["spec", label] if label else ["spec"])
        for label_value, value in values.items():
            family.add_metric([self._watcher.spec.name, label_value], value)
        return family


@contextmanager
def serving(address: tuple[str, int], status: Status, watcher: SpecWatcher) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_PipelineCollector(status, watcher))

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    self._answer(HTTPStatus.OK, generate_latest(registry), CONTENT_TYPE_LATEST)
                case "/readyz" if not status.is_working:
                    self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"not ready\n")
                case "/healthz" | "/readyz":
                    self._answer(HTTPStatus.OK, b"ok\n")
                case _:
                    self._answer(HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n")

        def _answer(self, code: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(code)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Probes come every few seconds, and are not news."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

        def handle_error(self, request: Any, client_address: Any) -> None:
            """A scraper that hangs up early is not the pipeline's problem."""

    try:
        server = Server(address, Handler)
    except OSError as error:
        raise BbstreamError(f"Can't serve metrics on {address[0]}:{address[1]}: {error}") from error
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
