"""Opens a spec's input files. A recording of Prometheus is replayed if the spec has `counts`."""

from collections.abc import Sequence
from typing import Any

from bbstream.connectors.files import open_files
from bbstream.connectors.protocols import Position, Source
from bbstream.events.reader import EventReader
from bbstream.spec.model import Counts


def open_inputs(
    names: Sequence[str], reader: EventReader, position: Position | None = None, **options: Any
) -> Source:
    """Open the files as one source. `options` are passed on to `open_files`."""

    def open_for(own: EventReader) -> Source:
        return open_files(names, own, position=position, **options)

    spec = reader.spec
    if spec.counts_rises and any(isinstance(rule.test, Counts) for rule in spec.rules):
        from bbstream.connectors.prometheus import recordings  # slow to import

        if recordings.is_recording(names):
            return recordings.Replay(open_for, reader, position)
    return open_for(reader)
