"""The table of a report's columns.

The report itself, its JSON Schema, its CSV cells, what `--sort` takes and Spark's schema all follow
from it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bbstream.spec.conditions import ALERT_STATES, COUNTS, Count
from bbstream.spec.measures import COMPONENT_PARTS, PARTS, Measure, Shape
from bbstream.spec.model import Spec

Schema = dict[str, Any]

# The columns that a message about an alert has besides those of its report.
ALERT_COLUMNS = ("alert", "state", "previous")
RESERVED_NAMES = {"spec", "revision", "key", "window", "alerts", *COUNTS, *ALERT_COLUMNS}

_NUMBER: Schema = {"type": ["number", "null"]}
_TIME: Schema = {"type": "string", "format": "date-time"}


class Column(NamedTuple):
    """One top-level field of a report."""

    name: str
    schema: Schema  # in JSON Schema
    source: Count | Measure | None = None  # the count or measure that the column holds, if any
    parts: tuple[str, ...] = ()  # the inner values that `--sort` takes, such as `low`
    is_users_text: bool = False


def report_columns(spec: Spec) -> Iterator[Column]:
    key = {field.name: {"type": ["string", "null"]} for field in spec.key_fields}
    yield Column("spec", {"const": spec.name}, is_users_text=True)
    yield Column("revision", {"type": "string", "pattern": "^[0-9a-f]{8}$"})
    yield Column("key", _object(key), parts=tuple(key), is_users_text=True)
    if spec.window:
        yield Column("window", _object({"start": _TIME, "end": _TIME}))
    count = {"type": "integer" if spec.halflife is None else "number", "minimum": 0}
    yield from (Column(name, count, source) for name, source in COUNTS.items())
    for item in spec.report:
        schema = count if isinstance(item.measure, Count) else _measure(item.measure)
        yield Column(item.name, schema, item.measure, PARTS.get(item.measure.definition.shape, ()))
    if spec.alerts:
        states = {"enum": list(ALERT_STATES)}
        yield Column("alerts", _object({alert.name: states for alert in spec.alerts}))


def report_schema(spec: Spec) -> Schema:
    properties = {column.name: column.schema for column in report_columns(spec)}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": f"A report of {spec.name}", **_object(properties)}


def json_type(schema: Schema) -> str:
    """The schema's JSON type, ignoring null. A `const` or `enum` schema is always a string here."""
    kind = schema.get("type", "string")
    return str(kind[0] if isinstance(kind, list) else kind)


def _measure(measure: Measure) -> Schema:
    shape, trials = measure.definition.shape, dict(measure.arguments).get("M")
    schema = {
        Shape.NUMBER: {"type": "number"},
        Shape.INTERVAL: _array(_NUMBER, 2),
        Shape.DISTRIBUTION: _array(_NUMBER, trials + 1 if isinstance(trials, int) else None),
        Shape.COMPONENTS: _array(_object(dict.fromkeys(COMPONENT_PARTS, _NUMBER))),
        Shape.REGION: _array(_array(_NUMBER, 2)),
    }.get(shape) or _object({part: _TIME if part == "at" else _NUMBER for part in PARTS[shape]})
    return {"description": measure.definition.summary, **schema, "type": [schema["type"], "null"]}


def _array(items: Schema, length: int | None = None) -> Schema:
    bounds = {"minItems": length, "maxItems": length} if length else {}
    return {"type": "array", "items": items, **bounds}


def _object(properties: dict[str, Schema]) -> Schema:
    """An object's schema. It allows other members, so consumers survive a new field in reports."""
    return {"type": "object", "properties": properties, "required": list(properties)}
