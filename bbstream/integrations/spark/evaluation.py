"""The second stage, on the executors: from sums and saved entries to reports and new entries."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from bbstream.engine import MAX_KEYS, DistributedEngine, Due
from bbstream.errors import GateClosed
from bbstream.integrations.spark import rows
from bbstream.integrations.spark.outputs import Encoding
from bbstream.integrations.spark.rows import Summary, TaggedRows
from bbstream.integrations.spark.state import entry_rows
from bbstream.runtime.gates import Gates
from bbstream.runtime.io.outputs import report_messages
from bbstream.runtime.options import Options
from bbstream.spec.model import Spec


@dataclass(frozen=True)
class Evaluation:
    """Each task restores an engine for its keys, merges their sums, drains it and saves it."""

    spec: Spec
    options: Options
    encoding: Encoding
    shared: Mapping[str, bytes]  # the saved entries that belong to no key, as of the last step
    due: Due
    is_saved: bool
    has_all_keys: bool  # if so, all entries are saved, and not just the changed ones
    judges_unreported: bool  # whether --fail-on-alert must see the windows that are still open

    def __call__(self, batches: Iterator[pl.DataFrame], summary: Summary) -> TaggedRows:
        if not (given := list(batches)):
            return
        frame, spec = pl.concat(given), self.spec
        saved = dict(frame.filter(kind=rows.ENTRY).select("name", "value").iter_rows())
        limit = self.options.max_keys or MAX_KEYS
        engine = DistributedEngine.restore(spec, {**self.shared, **saved}, max_keys=limit)
        gates, keys = Gates(spec, self.options), len(engine)
        gates.load(engine, saved)
        engine.merge(frame.filter(kind=rows.SUM))
        engine.release(self.due)
        for batch in engine.drain():
            gates.observe(batch)
            yield from self.encoding.rows(report_messages(batch))
        if self.is_saved:
            entries = engine.snapshot().items() if self.has_all_keys else engine.changes()
            summary.entries = len(made := entry_rows(spec, entries))
            yield rows.ENTRY, made
        summary.new_keys = len(engine) - keys
        if self.judges_unreported:
            gates.pause(engine)
        try:
            gates.check_alerts()
        except GateClosed as verdict:
            summary.verdict = verdict
