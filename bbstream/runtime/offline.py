"""Reads inputs to their end with no output and no state, for commands that only look at events."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from bbstream.engine import Engine, KeyCounts
from bbstream.events.model import Events
from bbstream.events.reader import EventReader
from bbstream.runtime.connections import Connections
from bbstream.runtime.endpoints import source_of
from bbstream.runtime.options import Options
from bbstream.runtime.records import RecordCounts, RejectLog
from bbstream.spec.model import AtEnd, Spec

logger = logging.getLogger(__name__)


def read_events(spec: Spec, options: Options) -> Iterator[Events]:
    """Every batch of `options.inputs`, or else of the spec's input. Topics are read to their
    present end. Bad events are logged, and fail the read as they would a run.

    The spec's variables must be bound. Feed the batches to an `Engine` to get reports.
    """
    reader, log, records = EventReader(spec), RejectLog(strict=options.strict), RecordCounts()
    connections = Connections(replace(options, until_end=True))
    with closing(connections.source(source_of(spec, options.inputs), reader, None)) as source:
        while not source.is_exhausted:
            if events := source.poll(timeout=0.1, limit=50_000):
                log.note(events.rejected.height, events.rejects)
                records += RecordCounts.of(events)
                yield events
    logger.info("%s", records)
    for suspicion in reader.suspicions():
        logger.warning("%s", suspicion)
    reader.check_fields()
    records.check()


def count_events(spec: Spec, batches: Iterable[Events]) -> Iterator[KeyCounts]:
    """Each key's final counts, or those of each of its windows in time order."""
    engine = Engine(replace(spec, report=(), alerts=(), emit=None if spec.window else AtEnd()))
    for events in batches:
        engine.feed(events, now=0)  # only live input looks at the clock
    engine.finish()
    for batch in engine.drain():
        yield from batch.counts
