"""Opens the sink behind an output's address. `DESTINATIONS` has a row for each kind."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bbstream.connectors.files.sink import Cells, FileSink
from bbstream.connectors.protocols import Sink
from bbstream.runtime.io.connections import Connections
from bbstream.runtime.io.endpoints import REPORTS
from bbstream.runtime.io.ranking import Order, RankedSink
from bbstream.runtime.io.spreadsheet import as_flat_table, as_text
from bbstream.runtime.status import Status
from bbstream.spec.addresses import Address
from bbstream.spec.model import Spec


class Screen(Protocol):
    """The terminal of a run, which can draw a table of reports and show progress."""

    def table(self, order: Order | None, is_live: bool) -> Sink:
        """The sink that draws `--format table`."""

    def on_step(self, status: Status) -> None: ...


@dataclass(frozen=True)
class Destinations:
    """Opens sinks, which are closed when `stack` is."""

    connections: Connections
    stack: ExitStack
    # Each output file's length at the last commit. Opening truncates the file to that length,
    # because what came after will be written again. With None, no file is truncated.
    lengths: Mapping[str, int] | None
    spec: Callable[[], Spec]  # returns the spec in force at the time
    screen: Screen | None

    def open(self, output: str, address: Address, *, is_live: bool = False) -> Sink:
        """Open the sink of a named output. The options' format and ranking apply to the reports."""
        if output != REPORTS:
            return self._opened(address, None)
        options, spec, screen = self.connections.options, self.spec, self.screen
        order, form = Order.parse(spec(), options.sort, options.top), options.format
        if form == "table" and screen:
            return self.stack.enter_context(closing(screen.table(order, is_live)))
        is_csv = form == "csv" if form else address.names[0].lower().endswith(".csv")
        cells = (lambda frame: as_flat_table(spec(), frame, as_text)) if is_csv else None
        sink = self._opened(address, cells)
        return RankedSink(sink, order) if order else sink

    def _opened(self, address: Address, cells: Cells | None) -> Sink:
        return self.stack.enter_context(closing(DESTINATIONS[address.kind](self, address, cells)))


def _file(destinations: Destinations, address: Address, cells: Cells | None) -> Sink:
    name, lengths = address.names[0], destinations.lengths
    keep = None if lengths is None else lengths.get(str(Path(name).resolve()), 0)
    return FileSink(name, keep, cells)


DESTINATIONS: dict[str, Callable[[Destinations, Address, Cells | None], Sink]] = {
    "file": _file,
    "kafka": lambda destinations, address, _: destinations.connections.topic_sink(address.names[0]),
}
