"""Reads inputs to their end with no output and no state, for commands that only look at events."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from bbstream.clock import wall_clock
from bbstream.engine import Engine, ReportBatch
from bbstream.events.model import Events
from bbstream.events.reader import EventReader
from bbstream.runtime.io.connections import Connections
from bbstream.runtime.io.endpoints import source_of
from bbstream.runtime.options import Options
from bbstream.runtime.records import RecordCounts, RejectLog
from bbstream.spec.model import Spec

logger = logging.getLogger(__name__)


def read_events(
    spec: Spec,
    options: Options,
    check: Callable[[Events], Events] = lambda events: events,
    on_progress: Callable[[float], object] = lambda _: None,
    reader: EventReader | None = None,
) -> Iterator[Events]:
    """Yield every batch of `options.inputs`, or else of the spec's own input.

    Streams are read to their present end. Bad events are logged, and fail the read as they would
    fail a run. The spec's variables must already be bound.

    `check` may reject more events before they are logged. `on_progress` is told the share of the
    input that has been read, if that is known. A caller that wants to ask the `reader` what it
    has seen passes its own.
    """
    reader = reader or EventReader(spec)
    log, records = RejectLog(strict=options.strict), RecordCounts()
    connections = Connections(replace(options, until_end=True))
    with closing(connections.source(source_of(spec, options.inputs), reader, None)) as source:
        backlog = source.progress().lag
        while not source.is_exhausted:
            progress = source.progress()
            if share := 1 - (progress.lag or 0) / backlog if backlog else progress.fraction:
                on_progress(share)
            if events := source.poll(timeout=0.1, limit=50_000):
                events = check(events)
                log.note(events.rejected.height, events.rejects)
                records += RecordCounts.of(events)
                yield events
    logger.info("%s", records)
    for warning in reader.input_warnings():
        logger.warning("%s", warning.text)
    reader.check_fields()
    records.check()


def report_batches(engine: Engine, batches: Iterable[Events]) -> Iterator[ReportBatch]:
    """Yield every report that these events make, as a finite input."""
    for events in batches:
        engine.feed(events, wall_clock())
        yield from engine.drain()
    engine.finish()
    yield from engine.drain()
