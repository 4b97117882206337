"""Tells a spec's alert receivers when no replica is running the spec."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from bbstream.errors import UsageError
from bbstream.runtime.alerting.pager import Pager
from bbstream.runtime.io.endpoints import receivers_of
from bbstream.runtime.status import Status
from bbstream.serving.homes import is_on_kafka
from bbstream.spec.model import Spec
from bbstream.spec.variables import bind
from bbstream.text import THREAD_PREFIX


def start_pager(spec: Spec, failure: str | None, site: str | None) -> Pager:
    """Start a pager for a stopped pipeline. With no `failure`, it reports an unreachable input."""
    with suppress(UsageError):
        spec = bind(spec)
    # Rename this thread briefly: the pager's threads copy its name, which starts their log lines.
    thread = threading.current_thread()
    name, thread.name = thread.name, THREAD_PREFIX + spec.name
    try:
        pager = Pager(spec, Status(failure=failure), is_on_kafka=is_on_kafka(spec))
    finally:
        thread.name = name
    pager.outbox.advice.site = site
    pager.watch()
    return pager


def pages_for(pager: Pager, spec: Spec) -> bool:
    """Whether the pager was made for a spec with the same name, receivers and kind of store."""
    own, traits = pager.outbox.spec, (spec.name, receivers_of(spec), is_on_kafka(spec))
    return (own.name, receivers_of(own), is_on_kafka(own)) == traits


class Lookouts:
    """A pager for each spec that nobody runs. It raises `bbstream_unhealthy` if that lasts."""

    def __init__(self, site: str | None) -> None:
        self._site = site
        self._pagers: dict[Path, Pager] = {}
        self._closing: list[threading.Thread] = []

    def keep(self, idle: Mapping[Path, tuple[Spec, str | None]]) -> None:
        """Keep a pager for each `idle` spec, which comes with its error. Close all other pagers."""
        for path, pager in list(self._pagers.items()):
            if not (path in idle and pages_for(pager, idle[path][0])):
                # Close on a thread, so that waiting for a dead receiver can't hold up a failover.
                closing = threading.Thread(target=self._pagers.pop(path).close, daemon=True)
                closing.start()
                self._closing = [closing, *(each for each in self._closing if each.is_alive())]
        for path, (spec, failure) in idle.items():
            if path in self._pagers:
                self._pagers[path].status = Status(failure=failure)
            elif receivers_of(spec):
                self._pagers[path] = start_pager(spec, failure, self._site)

    def take(self, path: Path) -> Pager | None:
        """Give a pager to a worker, so `bbstream_unhealthy` fires until the pipeline recovers."""
        return self._pagers.pop(path, None)

    def close(self) -> None:
        self.keep({})
        for closing in self._closing:
            closing.join()
