"""The Python API: feed events, get reports."""

import os
from typing import Any, NamedTuple

import orjson

from bbstream.clock import wall_clock
from bbstream.engine import MAX_KEYS, Engine, Report, reading_state
from bbstream.events.reader import EventReader
from bbstream.spec.model import Spec
from bbstream.spec.variables import bind


class Reject(NamedTuple):
    row: int  # its place among the events of that call, from 0
    reason: str


class Evaluator:
    """Runs one spec on the events that you hand it. It opens no file or topic.

    The events are one finite input: nothing is late, and what `emit` doesn't release earlier is
    reported by `finish`. With `live=True` they are a stream: windows close as event time passes,
    and changed keys are reported about once a second, whenever `feed` is called.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        live: bool = False,
        snapshot: bytes | None = None,
        max_keys: int = MAX_KEYS,
    ) -> None:
        spec = bind(spec, os.environ)
        self._reader = EventReader(spec)
        self.rejects: list[Reject] = []
        """The events that the last `feed` skipped."""
        if snapshot is None:
            self._engine = Engine(spec, is_live=live, max_keys=max_keys)
        else:
            entries, now = _unpack(snapshot), wall_clock()
            self._engine = Engine.restore(spec, entries, now, is_live=live, max_keys=max_keys)

    def feed(self, events: Any) -> list[Report]:
        """Count events, and return the reports that fall due.

        `events` is an iterable of dicts or outcomes, a NumPy array, or a Polars, pandas or Arrow
        table. An empty one just lets time pass.
        """
        batch, now = self._reader.read_objects(events), wall_clock()
        self._engine.tick(now, {"": batch.accepted.is_empty() and batch.filtered.is_empty()})
        rejected = self._engine.feed(batch, now).rejected
        self.rejects = [Reject(*row) for row in rejected.select("row", "reason").iter_rows()]
        return self._engine.drain_dicts()

    def reports(self) -> list[Report]:
        """A report for every key, or every open window, as things stand. Changes nothing."""
        return self._engine.peek().drain_dicts()

    def finish(self) -> list[Report]:
        """End the input, and return the reports still owed."""
        self._reader.check_fields()
        self._engine.finish()
        return self._engine.drain_dicts()

    def snapshot(self) -> bytes:
        """The whole state, to pass back as `snapshot=`, with this spec or a compatible edit."""
        entries = self._engine.snapshot()
        return orjson.dumps({name: orjson.Fragment(value) for name, value in entries.items()})


def _unpack(snapshot: bytes) -> dict[str, bytes]:
    with reading_state():
        return {name: orjson.dumps(value) for name, value in dict(orjson.loads(snapshot)).items()}
