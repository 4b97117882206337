"""Puts a pipeline together, from saved state where there is any."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from bbstream.clock import wall_clock
from bbstream.connectors.files.sink import Cells, FileSink
from bbstream.connectors.protocols import Sink, Store
from bbstream.engine import saving
from bbstream.engine.engine import MAX_KEYS, Engine
from bbstream.runtime import checkpoint
from bbstream.runtime.checkpoint import Checkpoint
from bbstream.runtime.context import Context
from bbstream.runtime.outputs import Outputs
from bbstream.runtime.pipeline import Pipeline
from bbstream.runtime.ranking import RankedSink
from bbstream.runtime.spreadsheet import as_cells
from bbstream.spec.model import Address

logger = logging.getLogger(__name__)


def take_store(context: Context) -> Store | None:
    name, endpoints = context.watcher.spec.name, context.endpoints
    if endpoints.keeps_state_on_kafka:
        # Taking over stops the running copy, so first make sure that we can stand in for it.
        context.connections.source(endpoints.source, context.reader, None).close()
    return context.connections.store(name, endpoints, vet=partial(_check_fit, context))


def open_pipeline(context: Context, store: Store | None, stack: ExitStack) -> Pipeline:
    entries = dict(store.load()) if store else {}
    _check_fit(context, entries)
    saved = Checkpoint.read(entries) if entries else Checkpoint.start(context.endpoints.source)
    source = context.connections.source(context.endpoints.source, context.reader, saved.position)
    stack.enter_context(closing(source))
    engine = _engine(context, entries, source.is_live)
    if context.ledger_at_start is None:
        context.ledger_at_start = saved.ledger
        if entries:
            _resume(context, engine)
    context.status.ledger = saved.ledger - context.ledger_at_start
    outputs = _outputs(context, saved, source.is_live, stack)
    return Pipeline(context, engine, source, outputs, store, saved)


def _check_fit(context: Context, entries: Mapping[str, bytes]) -> None:
    if not entries:
        return
    spec, is_overridden = context.watcher.spec, context.options.inputs is not None
    checkpoint.check_same_pipeline(spec, context.endpoints.source, is_overridden, entries)
    saving.check_same_counting(saving.saved_spec(entries), spec)


def _engine(context: Context, entries: Mapping[str, bytes], is_live: bool) -> Engine:
    spec, max_keys = context.watcher.spec, context.options.max_keys or MAX_KEYS
    if not entries:
        return Engine(spec, is_live=is_live, max_keys=max_keys)
    engine = saving.restore(spec, entries, is_live=is_live, max_keys=max_keys)
    engine.course.watermark.resume(wall_clock())
    return engine


def _resume(context: Context, engine: Engine) -> None:
    ignored = " --since is only for a first run." if context.options.since is not None else ""
    logger.info("Resuming from saved state, with %d keys.%s", len(engine.counts), ignored)
    context.gates.recall(engine)


def _outputs(context: Context, saved: Checkpoint, is_live: bool, stack: ExitStack) -> Outputs:
    def open_sink(address: Address, cells: Cells | None = None) -> Sink:
        name = address.names[0]
        if address.kind == "kafka":
            return stack.enter_context(closing(context.connections.topic_sink(name)))
        # State on Kafka may resume on another machine, where the length means nothing.
        is_tracked = not context.endpoints.keeps_state_on_kafka
        keep = saved.lengths.get(str(Path(name).resolve()), 0) if is_tracked else None
        return stack.enter_context(closing(FileSink(name, keep, cells)))

    form, address = context.options.format, context.endpoints.reports
    if form == "table":
        reports = stack.enter_context(closing(context.screen.table(context.order, is_live)))
    else:
        is_csv = form == "csv" if form else address.names[0].lower().endswith(".csv")
        cells = (lambda frame: as_cells(context.watcher.spec, frame)) if is_csv else None
        reports = open_sink(address, cells)
        reports = RankedSink(reports, context.order) if context.order else reports
    return Outputs(context.endpoints, reports, open_sink)
