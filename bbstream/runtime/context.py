"""What a run keeps from start to end, even when a lost commit makes it drop its counts."""

import math
import time
from typing import Protocol

from bbstream.connectors.protocols import Sink
from bbstream.errors import UsageError
from bbstream.events.reader import EventReader
from bbstream.runtime.connections import Connections
from bbstream.runtime.endpoints import resolve
from bbstream.runtime.gates import Gates
from bbstream.runtime.ledger import Ledger, RejectLog
from bbstream.runtime.options import Options
from bbstream.runtime.ranking import Order
from bbstream.runtime.signals import Stop
from bbstream.runtime.status import Status
from bbstream.runtime.watcher import SpecWatcher
from bbstream.spec.model import Spec

_OVERTIME_SECONDS = 10  # how far past --for an outage is waited out


class Screen(Protocol):
    """What a terminal adds to a run."""

    def table(self, order: Order | None, is_live: bool) -> Sink:
        """The sink that draws `--format table`."""

    def on_step(self, status: Status) -> None: ...


class Context:
    def __init__(self, watcher: SpecWatcher, options: Options, stop: Stop, screen: Screen) -> None:
        self.watcher = watcher
        self.options = options
        self.stop = stop
        self.screen = screen
        self.endpoints = resolve(watcher.spec, options)
        self.gates = Gates(watcher.spec, options)
        self.order = Order.parse(watcher.spec, options.sort, options.top)
        self.reader = EventReader(watcher.spec)
        self.connections = Connections(options, self._is_done_waiting)
        self.deadline = math.inf  # of --for, on the monotonic clock
        self.reject_log = RejectLog(strict=options.strict)
        self.status = Status()
        self.ledger_at_start: Ledger | None = None
        if watcher.path and self.endpoints.writes_to(watcher.path):
            raise UsageError(f"{watcher.path} is the spec. Write somewhere else.")
        if self.order and self.keeps_state and options.format != "table":
            raise UsageError("--sort and --top hold reports back, which saved state can't allow.")

    @property
    def keeps_state(self) -> bool:
        return self.endpoints.keeps_state_on_kafka or self.options.state is not None

    def _is_done_waiting(self) -> bool:
        return self.stop() or time.monotonic() > self.deadline + _OVERTIME_SECONDS

    def take_edit(self, spec: Spec) -> None:
        """Raise `UsageError` if the command line names something that the new spec lacks."""
        Order.parse(spec, self.options.sort, self.options.top)
        self.gates.edit(spec)
