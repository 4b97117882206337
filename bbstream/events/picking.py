"""Picks the values at some paths out of lines of JSON, with msgspec. All else is only checked.

A value comes back as its own bytes, so no number loses a digit. Worker processes run this, so it
imports nothing that is slow to load.
"""

import re
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from io import BytesIO
from itertools import repeat
from operator import or_
from typing import Any, NamedTuple

import msgspec

JsonPath = tuple[str | int, ...]  # members' names, and places in lists

_ABSENT = msgspec.Raw(b"")
_ENCODER = msgspec.json.Encoder()
_FAULTS = (msgspec.DecodeError, RecursionError)
_UNFIT_FOR_STRUCT = re.compile(r'["\\\x00-\x1f]')
_SELDOM_THERE = re.compile(r"[\w-]*[.$\[][\w.$\[\]-]*", re.ASCII)
# Python's json writes NaN and Infinity, and JavaScript half a surrogate pair.
_STRING_OR_NOT_FINITE = re.compile(rb'("(?:[^"\\\n]|\\.)*+"?)|NaN|-?Infinity')
_ESCAPE = re.compile(rb"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})|\\.")


class Picked(NamedTuple):
    # For each path that some line may have, a line for each line: the value, or nothing.
    values: dict[JsonPath, bytes]
    faults: dict[int, str]


def pick(
    paths: tuple[JsonPath, ...], data: bytes, ends: Sequence[int], rows: Sequence[int]
) -> Picked:
    """`data` comes in runs of lines, each of which ends at one of `ends` and of `rows`.

    A run is decoded at once, and line by line if that fails. So a bad line costs only its run.
    """
    picked = Picked({}, {})
    for group in _passes(paths):
        objects = _decode(_decoder(group), data, ends, rows, picked.faults)
        found: dict[JsonPath, Iterable[Any]] = {(): objects}
        for path in group:
            # Most dots step into an object, and a search is quicker than a look at each line.
            names = (s for s in path if isinstance(s, str) and _SELDOM_THERE.fullmatch(s))
            if all(name.encode() in data for name in names):
                values = _step(_holders(found, path[:-1]), path[-1])
                picked.values[path] = _ENCODER.encode_lines(values)
    return picked


def _decode(
    decoder: msgspec.json.Decoder[Any],
    data: bytes,
    ends: Sequence[int],
    rows: Sequence[int],
    faults: dict[int, str],
) -> list[Any]:
    objects: list[Any] = []
    view, start = memoryview(data), 0
    for end, row in zip(ends, rows, strict=True):
        try:
            run = decoder.decode_lines(view[start:end]) if row > len(objects) + 1 else []
        except _FAULTS:
            run = []
        if len(objects) + len(run) == row:
            objects += run
        else:
            for line in BytesIO(view[start:end]):
                try:
                    objects.append(decoder.decode(line))
                except _FAULTS as error:
                    objects.append(mended := _mended(decoder, line))
                    if mended is None:
                        faults[len(objects) - 1] = describe_fault(error)
        start = end
    return objects


def describe_fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deep"
    text = str(error).removeprefix("JSON is malformed: ")
    return "cut short" if text == "Input data was truncated" else text.partition(" (byte")[0]


def mend(text: bytes) -> bytes:
    """Valid JSON for what other languages' libraries write as JSON."""
    if not (b"NaN" in text or b"Infinity" in text or b"\\u" in text):
        return text
    text = _STRING_OR_NOT_FINITE.sub(
        lambda m: m[1] or (b"null" if m[0] == b"NaN" else b'"%b"' % m[0]), text
    )
    return _ESCAPE.sub(lambda m: rb"\ufffd" if m[1] else m[0], text)


def _mended(decoder: msgspec.json.Decoder[Any], line: bytes) -> Any:
    try:
        return None if (mended := mend(line)) == line else decoder.decode(mended)
    except _FAULTS:
        return None


@lru_cache(maxsize=256)
def _passes(paths: tuple[JsonPath, ...]) -> list[tuple[JsonPath, ...]]:
    """A member can't be read both whole and in parts in one pass."""
    shapes = {path: _shape(path) for path in paths}
    inner = {shape[:depth] for shape in shapes.values() for depth in range(len(shape))}
    odd = [path for path in paths if any(map(_is_odd, path))]
    outer = tuple(path for path in paths if shapes[path] in inner and path not in odd)
    rest = tuple(path for path in paths if path not in outer and path not in odd)
    return [rest, *((path,) for path in odd), *(_passes(outer) if outer else ())]


def _shape(path: JsonPath) -> JsonPath:
    """All elements of a list have one type."""
    return tuple(step if isinstance(step, str) else 0 for step in path)


def _is_odd(step: str | int) -> bool:
    return isinstance(step, str) and bool(_UNFIT_FOR_STRUCT.search(step))


@lru_cache(maxsize=256)
def _decoder(paths: tuple[JsonPath, ...]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_object_type(list(map(_shape, paths))))


def _type(paths: list[JsonPath]) -> Any:
    """Any value fits it, so that only bad syntax fails."""
    if not (paths and all(paths)):
        return msgspec.Raw
    elements = list.__class_getitem__(_type([path[1:] for path in paths if path[0] == 0]))
    return reduce(or_, (_object_type(paths), elements, str, float, bool, None))


def _object_type(paths: list[JsonPath]) -> Any:
    names = {path[0] for path in paths if isinstance(path[0], str)}
    types = {name: _type([path[1:] for path in paths if path[0] == name]) for name in names}
    if any(map(_is_odd, names)):
        return dict.__class_getitem__((str, *types.values()))
    members = [(_attribute(name), types[name], _ABSENT) for name in names]
    renamed = {_attribute(name): name for name in names}
    return msgspec.defstruct("Members", members, rename=renamed, gc=False)


def _attribute(name: str) -> str:
    return f"_{name.encode().hex()}"


def _holders(found: dict[JsonPath, Iterable[Any]], path: JsonPath) -> Iterable[Any]:
    if path not in found:
        found[path] = list(_step(_holders(found, path[:-1]), path[-1]))
    return found[path]


def _step(holders: Iterable[Any], step: str | int) -> Iterable[Any]:
    if isinstance(step, int):
        return (h[step] if type(h) is list and step < len(h) else _ABSENT for h in holders)
    if _is_odd(step):
        return (h.get(step, _ABSENT) if type(h) is dict else _ABSENT for h in holders)
    return map(getattr, holders, repeat(sys.intern(_attribute(step))), repeat(_ABSENT))
