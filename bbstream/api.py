"""The Python API: feed events, get reports."""

import warnings
from typing import Any, NamedTuple

import orjson

from bbstream.clock import wall_clock
from bbstream.engine import MAX_KEYS, Engine, Report, reading_state
from bbstream.events.logs.cri import PartialLines
from bbstream.events.model import NONE_ACCEPTED
from bbstream.events.reader import EventReader
from bbstream.spec.model import Spec
from bbstream.spec.variables import bind
from bbstream.stored import stored_json

# The key, in a snapshot, for pieces of split container log lines whose last piece is still to come.
_PARTIAL = '["partial"]'


class Reject(NamedTuple):
    row: int  # The event's index among those given to `feed`.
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
        spec = bind(spec)
        self._reader = EventReader(spec)
        self._accepted, self._first_reject = 0, ""
        self.rejects: list[Reject] = []
        """The events that the last `feed` skipped."""
        if snapshot is None:
            self._engine = Engine(spec, is_live=live, max_keys=max_keys)
        else:
            entries, now = _unpack(snapshot), wall_clock()
            self._engine = Engine.restore(spec, entries, now, is_live=live, max_keys=max_keys)
            self._reader.partials = PartialLines(orjson.loads(entries.get(_PARTIAL, b"{}")))

    def feed(self, events: Any) -> list[Report]:
        """Count events, and return the reports that fall due.

        `events` is an iterable of dicts or outcomes, a NumPy array, or a Polars, pandas or Arrow
        table. Under `parse as`, it may hold lines or messages. An empty one just lets time pass.
        """
        batch, now = self._reader.read_objects(events), wall_clock()
        self._engine.tick(now, {"": True}, has_events=True)
        batch = self._engine.feed(batch, now)
        self.rejects = list(
            map(Reject, batch.records_of(batch.rejected["row"]), batch.rejected["reason"])
        )
        self._accepted += batch.accepted.height
        if self.rejects and not self._first_reject:
            self._first_reject = self.rejects[0].reason
        reports = self._engine.drain_dicts()
        self._engine.mark_saved()  # clears the list of changes, which would grow for ever
        return reports

    def reports(self) -> list[Report]:
        """A report for every key, or every open window, as things stand. No state changes."""
        return self._engine.peek().drain_dicts()

    def finish(self) -> list[Report]:
        """End the input, and return the remaining reports.

        A missing field raises `BbstreamError`. Other problems with the input are `UserWarning`s.
        """
        self._reader.check_fields()
        self._engine.finish()  # Finish first, since that may add input warnings.
        messages = [each.text for each in self._reader.input_warnings()]
        if self._first_reject and not self._accepted:
            messages.append(f"{NONE_ACCEPTED}. The first: {self._first_reject}")
        elif self._accepted and self._engine.missing_baseline:
            messages.append(self._engine.missing_baseline)
        for message in messages:
            warnings.warn(message, stacklevel=2)
        return self._engine.drain_dicts()

    def snapshot(self) -> bytes:
        """The whole state, to pass back as `snapshot=`, with this spec or a compatible edit."""
        entries = self._engine.snapshot()
        if self._reader.partials:
            entries[_PARTIAL] = orjson.dumps(self._reader.partials.saved())
        return orjson.dumps({name: orjson.Fragment(value) for name, value in entries.items()})


def _unpack(snapshot: bytes) -> dict[str, bytes]:
    with reading_state():
        return {name: stored_json(value) for name, value in dict(orjson.loads(snapshot)).items()}
