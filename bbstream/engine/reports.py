"""Reports as a table, whose rows written as JSON are the wire format."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import orjson
import polars as pl
from numpy.typing import NDArray

from bbstream.engine.alerts import Transition
from bbstream.engine.sheet import Sheet
from bbstream.events.objects import to_json_lines
from bbstream.spec.conditions import AlertState, Count
from bbstream.spec.measures import PARTS, Shape
from bbstream.spec.model import SECOND, Window

Report = dict[str, Any]


@dataclass(frozen=True)
class Reports:
    sheet: Sheet
    transitions: list[Transition]

    @cached_property
    def frame(self) -> pl.DataFrame:
        sheet, spec = self.sheet, self.sheet.spec
        columns = {
            "spec": _constant(spec.name, len(sheet)),
            "revision": _constant(spec.revision, len(sheet)),
            "key": _object([sheet.column(field) for field in spec.key_fields], len(sheet)),
        }
        if spec.window:
            columns["window"] = _bounds(spec.window, [moment.window for moment in sheet.moments])
        for count in (Count("n"), Count("successes"), Count("failures")):
            columns[count.name] = sheet.column(count)
        for item in spec.report:
            columns[item.name] = _shaped(sheet.values(item.measure), item.measure.definition.shape)
        if spec.alerts:
            states = [sheet.column(AlertState(alert.name)) for alert in spec.alerts]
            columns["alerts"] = _object(states, len(sheet))
        return pl.DataFrame(columns)

    @property
    def alerts(self) -> pl.DataFrame:
        """For each change to or from `firing`, its report plus `alert`, `state` and `previous`."""
        schema = {"alert": pl.String, "state": pl.String, "previous": pl.String}
        changes = pl.DataFrame([change[1:] for change in self.transitions], schema, orient="row")
        rows = pl.Series([change.row for change in self.transitions], dtype=pl.UInt32)
        return self.frame[rows].hstack(changes)


def as_dicts(frame: pl.DataFrame) -> list[Report]:
    """Through JSON, so that a program gets exactly what a consumer of the topic would."""
    return [orjson.loads(line) for line in to_json_lines(frame).splitlines()]


def message_keys(frame: pl.DataFrame) -> pl.Series:
    """What identifies each report or alert on a compacted topic: compact JSON, names sorted."""
    fields = sorted(frame["key"].struct.unnest(), key=lambda field: field.name)
    parts = [_object(fields, frame.height).alias("key"), frame["spec"]]
    if "alert" in frame:
        parts.insert(0, frame["alert"])
    return _object(parts, frame.height).struct.json_encode()


def _constant(text: str, length: int) -> pl.Series:
    return pl.Series([text]).new_from_index(0, length)


def _object(members: list[pl.Series], length: int) -> pl.Series:
    if not members:
        return pl.Series([{}], dtype=pl.Struct({})).new_from_index(0, length)
    return pl.DataFrame(members).to_struct()


def _bounds(window: Window, indices: list[int | None]) -> pl.Series:
    distinct, places = np.unique(np.array(indices, np.int64), return_inverse=True)
    starts = distinct * window.step
    members = [
        pl.Series(name, [_timestamp(time) for time in times.tolist()], pl.String).gather(places)
        for name, times in (("start", starts), ("end", starts + window.size))
    ]
    return _object(members, len(indices))


def _timestamp(time: int) -> str:
    instant = np.datetime64(time, "us")
    if time % SECOND == 0:
        return f"{instant.astype('datetime64[s]')}Z"
    return f"{instant.astype('datetime64[ms]') if time % 1000 == 0 else instant}Z"


def _shaped(values: NDArray[np.float64], shape: Shape) -> pl.Series:
    if shape is Shape.NUMBER:
        return pl.Series(values, nan_to_null=True)
    if shape is Shape.COMPONENTS:
        series = _named(values.reshape(-1, 3), ("weight", "alpha", "beta")).reshape(
            values.shape[:2]
        )
    elif shape is Shape.ESTIMATE:
        series = _named(values, PARTS[shape])
    elif shape is Shape.REGION:
        regions = [[ends for ends in row if not np.isnan(ends[0])] for row in values.tolist()]
        series = pl.Series(regions, dtype=pl.List(pl.List(pl.Float64)))
    else:
        series = pl.Series(values)
    is_null = np.asarray(np.isnan(values).all(axis=tuple(range(1, values.ndim))))
    if is_null.any():
        return pl.select(pl.when(pl.Series(~is_null)).then(series)).to_series()
    return series


def _named(values: NDArray[np.float64], names: tuple[str, ...]) -> pl.Series:
    members = [pl.Series(name, values[:, i], nan_to_null=True) for i, name in enumerate(names)]
    return _object(members, len(values))
