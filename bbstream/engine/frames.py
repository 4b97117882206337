"""Values as the columns of a table of reports, and that table as messages."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
import polars as pl
from numpy.typing import ArrayLike, NDArray

from bbstream.engine.counts import Key
from bbstream.events.json.objects import to_json_lines
from bbstream.spec.measures import COMPONENT_PARTS, PARTS, Shape
from bbstream.spec.model import Spec, Window

Report = dict[str, Any]

_FEW_MESSAGES = 100  # up to this many message keys, orjson is quicker than Polars


def as_dicts(frame: pl.DataFrame) -> list[Report]:
    """The rows go through JSON, so that a program gets what a consumer of the topic would."""
    return [orjson.loads(line) for line in to_json_lines(frame).splitlines()]


def message_keys(frame: pl.DataFrame) -> pl.Series:
    """What identifies each report or alert on a compacted topic: compact JSON, names sorted."""
    if frame.height <= _FEW_MESSAGES:
        names = [name for name in ("alert", "key", "spec") if name in frame]
        rows = zip(*(frame[name].to_list() for name in names), strict=True)
        members = (dict(zip(names, row, strict=True)) for row in rows)
        texts = [orjson.dumps(each, option=orjson.OPT_SORT_KEYS).decode() for each in members]
        return pl.Series("", texts, pl.String)
    fields = sorted(frame["key"].struct.unnest(), key=lambda field: field.name)
    parts = [struct(fields, frame.height).alias("key"), frame["spec"]]
    if "alert" in frame:
        parts.insert(0, frame["alert"])
    return struct(parts, frame.height).struct.json_encode()


def struct(members: list[pl.Series], length: int) -> pl.Series:
    if not members:
        return pl.Series([{}], dtype=pl.Struct({})).new_from_index(0, length)
    return pl.DataFrame(members).to_struct()


def repeated(text: str, length: int) -> pl.Series:
    return _alone(text).new_from_index(0, length)


@lru_cache(maxsize=1024)
def _alone(text: str) -> pl.Series:
    return pl.Series([text])


def keys(spec: Spec, keys: Sequence[Key]) -> pl.Series:
    members = [
        pl.Series(field.name, [key[index] for key in keys], pl.String)
        for index, field in enumerate(spec.key_fields)
    ]
    return struct(members, len(keys))


def bounds(window: Window, indices: ArrayLike) -> pl.Series:
    distinct, indexes = np.unique(np.asarray(indices, np.int64), return_inverse=True)
    members = [
        pl.Series(name, _timestamps(times)[indexes].tolist(), pl.String)
        for name, times in (("start", window.start(distinct)), ("end", window.end(distinct)))
    ]
    return struct(members, len(indexes))


def _timestamps(times: NDArray[np.int64]) -> NDArray[np.object_]:
    """Format times as ISO 8601 in UTC, each with no decimals, three or six, as it needs."""
    texts = np.datetime_as_string(times.astype("datetime64[us]")).tolist()
    return np.array(
        [f"{text.removesuffix('.000000').removesuffix('000')}Z" for text in texts], object
    )


def shaped(values: NDArray[np.float64], shape: Shape, spec: Spec) -> pl.Series:
    if shape is Shape.NUMBER:
        return pl.Series(values, nan_to_null=True)
    if shape is Shape.COMPONENTS:
        series = _named(values.reshape(-1, 3), COMPONENT_PARTS).reshape(values.shape[:2])
        if any(len(each.value.weights) != len(spec.prior.weights) for each in spec.priors_for):
            series = series.arr.to_list().list.filter(pl.element().struct["weight"].is_not_null())
    elif shape is Shape.CHANGE and spec.window:
        series = _named(values, PARTS[shape])
        at = bounds(spec.window, np.nan_to_num(values[:, 1])).struct["start"]
        series = series.struct.unnest().with_columns(at=at).to_struct()
    elif shape in (Shape.ESTIMATE, Shape.USUAL):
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
    return struct(members, len(values))
