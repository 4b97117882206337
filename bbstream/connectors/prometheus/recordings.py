"""Replays a file from `bbstream record` for a spec with `counts`.

Each line is one rise of one metric, but `counts` needs two metrics' sums side by side. So the lines
are read as rises, and then summed by key and step just as those from Prometheus are.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import orjson
import polars as pl

from bbstream.connectors.files.lines import content
from bbstream.connectors.files.paths import find_files
from bbstream.connectors.prometheus.decoding import EventDecoder
from bbstream.connectors.prometheus.rises import NO_RISES, Rises
from bbstream.connectors.prometheus.samples import Result
from bbstream.connectors.prometheus.series import NAME, REPLICA_LABELS, SeriesSnapshot, SeriesTable
from bbstream.connectors.protocols import Position, Progress, Source
from bbstream.errors import BbstreamError
from bbstream.events.model import Events, key_columns
from bbstream.events.reader import EventReader
from bbstream.events.values import quoted
from bbstream.lang import parse
from bbstream.spec.conditions import Field

_RISES = """from prometheus "${UNUSED}" "unused"
success __name__ is not null; window 1m; prior uniform; report mean"""


def is_recording(names: Sequence[str]) -> bool:
    """Whether the files are from `record`. A pipe can't be peeked at, so assume that it is."""
    for name in find_files(names):
        if name != "-" and Path(name).is_file():
            with Path(name).open("rb") as file:
                if head := next(filter(None, content(file, name, "")), None):
                    return NAME.encode() in head
    return True


class Replay:
    """A `Source` on a recording. Its position also saves the counts of the unfinished time step."""

    def __init__(
        self, open_for: Callable[[EventReader], Source], reader: EventReader, at: Position | None
    ) -> None:
        self._decoder = EventDecoder(reader, ())
        summed = self._decoder.options.summed
        labels = [f for f in reader.fields.columns if not (f.is_metadata or f.name in summed)]
        spec = replace(parse(_RISES), by=tuple(dict.fromkeys([Field(NAME), *labels])))
        self._labels = dict(zip(key_columns(spec), (each.name for each in spec.by), strict=True))
        self._files = open_for(EventReader(spec))
        saved = at or {}
        self._table = SeriesTable(SeriesSnapshot.read(saved.get("series")), REPLICA_LABELS)
        self._time: int = saved.get("time", 0)  # the newest line's time, in milliseconds
        # How many lines to skip. A last line counted before its newline arrived is read again.
        self._repeats: int = saved.get("repeats", 0)
        self.is_live, self.can_reopen = self._files.is_live, self._files.can_reopen

    @property
    def is_exhausted(self) -> bool:
        return self._files.is_exhausted

    def poll(self, timeout: float, limit: int) -> Events | None:
        if self.is_exhausted:
            return None
        lines = self._files.poll(timeout, limit)
        if lines and lines.is_retraction:
            self._repeats += lines.accepted.height
            return None
        if not (lines or self.is_exhausted):
            return None
        rises, start = self._rises(lines) if lines else NO_RISES, self._time
        self._time = int(rises.time.max(initial=start))
        if self.is_exhausted:
            self._warn_of_absent_metrics()
        events = self._decoder.decode(self._table, rises, start, self._time, self.is_exhausted)
        partitions = lines.partitions if lines else (("", 0),)
        return replace(events, partitions=partitions, complete_until=None)

    def position(self) -> Position:
        own = {"series": self._table.snapshot.saved, "time": self._time, "repeats": self._repeats}
        return self._files.position() | own

    def progress(self) -> Progress:
        return self._files.progress()

    def close(self) -> None:
        self._files.close()

    def _rises(self, lines: Events) -> Rises:
        """Turn lines into rises. A bad line is an error, as skipping it would spoil the sums."""
        for origin, why in lines.rejects(1):
            raise BbstreamError(f"{origin.source}, {origin.position}: {why}.")
        if lines.accepted["failures"].sum():
            raise BbstreamError(f"Some lines have no {NAME}, so they are not from `record`.")
        rows, self._repeats = lines.accepted[self._repeats :], 0
        labels = rows.select(*self._labels).rename(self._labels)
        kinds = labels.select(pl.struct(pl.all()).rank("dense") - 1).to_series().to_numpy()
        texts = (
            orjson.dumps({name: value for name, value in each.items() if value is not None})
            for each in labels[np.unique(kinds, return_index=True)[1]].iter_rows(named=True)
        )
        series, _ = self._table.number([Result(msgspec.Raw(text)) for text in texts])
        return Rises(series[kinds], rows["time"].to_numpy() // 1000, rows["successes"].to_numpy())

    def _warn_of_absent_metrics(self) -> None:
        options = self._decoder.options
        for name in sorted({*options.summed} - {*self._table.metrics}):
            options.warnings.add(f"the recording has no rise of {quoted(name)}, so it is zero")
