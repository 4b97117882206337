"""Converts values and dataclasses to and from the JSON of saved state.

Callers list the stored names, one for each field in order. So renaming a field changes nothing
that is stored, and saving a new field fails until it has been given a stored name.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

import orjson

T = TypeVar("T")


def stored_json(value: Any) -> bytes:
    """Encodes a value as JSON. orjson's bytes keep kilobytes allocated, so a copy is returned."""
    return bytes(memoryview(orjson.dumps(value)))


def to_stored(value: Any, names: str) -> dict[str, Any]:
    members = (getattr(value, field.name) for field in fields(value))
    return dict(zip(names.split(), members, strict=True))


def from_stored(make: Callable[..., T], names: str, saved: Mapping[str, Any]) -> T:
    return make(*(saved[name] for name in names.split()))
