"""The JSON Schema of a spec's reports."""

from typing import Any

from bbstream.spec.conditions import ALERT_STATES
from bbstream.spec.measures import PARTS, Measure, Shape
from bbstream.spec.model import Spec

Schema = dict[str, Any]

_NUMBER: Schema = {"type": ["number", "null"]}
_TIME: Schema = {"type": "string", "format": "date-time"}


def report_schema(spec: Spec) -> Schema:
    count = {"type": "integer" if spec.halflife is None else "number", "minimum": 0}
    properties: dict[str, Schema] = {
        "spec": {"const": spec.name},
        "revision": {"type": "string", "pattern": "^[0-9a-f]{8}$"},
        "key": _object({field.name: {"type": ["string", "null"]} for field in spec.key_fields}),
    }
    if spec.window:
        properties["window"] = _object({"start": _TIME, "end": _TIME})
    properties |= dict.fromkeys(("n", "successes", "failures"), count)
    properties |= {field.name: _measure(field.measure) for field in spec.report}
    if spec.alerts:
        states = {"enum": list(ALERT_STATES)}
        properties["alerts"] = _object({alert.name: states for alert in spec.alerts})
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": f"A report of {spec.name}", **_object(properties)}


def _measure(measure: Measure) -> Schema:
    trials = dict(measure.arguments).get("M")
    schema = {
        Shape.NUMBER: {"type": "number"},
        Shape.INTERVAL: _array(_NUMBER, 2),
        Shape.DISTRIBUTION: _array(_NUMBER, trials + 1 if isinstance(trials, int) else None),
        Shape.COMPONENTS: _array(_object(dict.fromkeys(("weight", "alpha", "beta"), _NUMBER))),
        Shape.REGION: _array(_array(_NUMBER, 2)),
        Shape.ESTIMATE: _object(dict.fromkeys(PARTS[Shape.ESTIMATE], _NUMBER)),
    }[measure.definition.shape]
    return {"description": measure.definition.summary, **schema, "type": [schema["type"], "null"]}


def _array(items: Schema, length: int | None = None) -> Schema:
    bounds = {"minItems": length, "maxItems": length} if length else {}
    return {"type": "array", "items": items, **bounds}


def _object(properties: dict[str, Schema]) -> Schema:
    """Left open, so that a consumer's copy of the schema outlives a new field in the report."""
    return {"type": "object", "properties": properties, "required": list(properties)}
