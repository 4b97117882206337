"""Decodes Avro data to JSON. This module needs the extra `avro`."""

import io
import json
from collections.abc import Callable
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import fastavro
import numpy as np
from fastavro import _read_py
from fastavro.read import LOGICAL_READERS

from bbstream.events.json.documents import Undecodable
from bbstream.events.json.objects import to_json

# We prefix the names of logical types, so that our lenient readers for them, which fastavro
# registers globally, don't affect its other users.
_LENIENT = "bbstream."
_FLOAT = {"type": "float", "logicalType": f"{_LENIENT}float"}  # reads 0.1 as 0.1, not 0.10000000149


def decoder(text: str, references: dict[str, str]) -> Callable[[bytes], bytes]:
    named: dict[str, Any] = {}
    try:
        *others, schema = (
            json.loads(each, object_hook=_for_reading) for each in (*references.values(), text)
        )
        for other in others:
            fastavro.parse_schema(other, named)
        # fastavro keeps named types only with a record, so wrap the schema, which may be a union.
        fields = [{"name": "v", "type": schema}]
        whole = fastavro.parse_schema({"type": "record", "name": "_Whole", "fields": fields}, named)
    except Exception as error:  # fastavro's errors share no base class
        raise Undecodable(f"{type(error).__name__}: {error}") from None
    # Deep nesting crashes fastavro's compiled reader, so use its Python one for recursive schemas.
    is_recursive = _has_cycle({name: repr(each) for name, each in named.items()})
    read = _read_py.schemaless_reader if is_recursive else fastavro.schemaless_reader
    return partial(_to_json, read, whole)


def _for_reading(part: dict[str, Any]) -> dict[str, Any]:
    """Adapts a part of a schema, so that an invalid default or date rejects no message."""
    part.pop("default", None)
    if isinstance(part.get("logicalType"), str):
        part["logicalType"] = _LENIENT + part["logicalType"]
    for name in ("type", "items", "values"):
        if isinstance(kinds := part.get(name), list):
            part[name] = [_FLOAT if kind == "float" else kind for kind in kinds]
        elif kinds == "float" and (name != "type" or "name" in part):
            part[name] = _FLOAT
    return part


def _has_cycle(types: dict[str, str]) -> bool:
    uses = {a: {b for b in types if text.count(repr(b)) > (a == b)} for a, text in types.items()}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False


def _leniently(read: Callable[..., object], data: object, *schemas: object) -> object:
    try:
        return read(data, *schemas)
    except (ValueError, ArithmeticError, KeyError):
        return data


def _to_json(read: Callable[..., Any], schema: Any, data: bytes) -> bytes:
    stream = io.BytesIO(data)
    try:
        text = to_json(read(stream, schema)["v"])
    except Exception as error:  # damaged data fails in any number of ways
        raise Undecodable(f"invalid Avro ({type(error).__name__})") from None
    if stream.tell() < len(data):
        raise Undecodable("invalid Avro (bytes are left over)")
    return text


LOGICAL_READERS.update(
    {
        name.replace("-", f"-{_LENIENT}", 1): partial(_leniently, read)
        for name, read in LOGICAL_READERS.items()
    }
)
LOGICAL_READERS[f"float-{_LENIENT}float"] = lambda data, *_: np.float32(data)
