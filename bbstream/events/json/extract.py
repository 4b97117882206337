"""Extracts the values at some paths from lines of JSON. msgspec only validates the rest.

A value comes back as JSON, so no number loses a digit. Worker processes run this module, so it
imports nothing that is slow to load.

There are two decoders. The general one takes any object. The narrow one is a sixth quicker, but
takes only scalars, at paths that have had values before, which is all that most lines hold. Lines
that it refuses go to the general decoder, and only that one can reject a line.
"""

import re
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from io import BytesIO
from itertools import repeat
from operator import or_
from typing import Any, NamedTuple, get_args

import msgspec

JsonPath = tuple[str | int, ...]  # member names and list indexes: a.b[0] is ("a", "b", 0)

_ABSENT = msgspec.Raw(b"")
_SCALAR = str | int | float | bool | None
_ENCODER = msgspec.json.Encoder()
_FAULTS = (msgspec.DecodeError, RecursionError)
_UNFIT_FOR_STRUCT = re.compile(r'["\\\x00-\x1f]')
_OBJECTS_AT_ONCE, _FEWEST_TO_CUT = 200, 16
_PLACE = re.compile(r"\(byte (\d+)\)$")
# Invalid JSON to mend: Python writes NaN and Infinity, and JavaScript half a surrogate pair.
_STRING_OR_NOT_FINITE = re.compile(rb'("(?:[^"\\\n]|\\.)*+"?)|NaN|-?Infinity')
_ESCAPE = re.compile(rb"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})|\\.")


class _Nothing:
    """A type that no JSON value has."""


class Extracted(NamedTuple):
    # For each path found, its JSON value in each valid input line, one per line, empty if absent.
    values: dict[JsonPath, bytes]
    faults: dict[int, str]


def extract(
    data: bytes,
    paths: tuple[JsonPath, ...],
    usual: frozenset[JsonPath],
    ends: Sequence[int],
    rows: Sequence[int],
) -> Extracted:
    """Finds each path's value in each line. `usual`, the paths likely to have one, is only a hint.

    `data` is decoded in runs of lines. `ends` has each run's end in bytes, and `rows` in lines.
    """
    parts: dict[JsonPath, list[bytes]] = {path: [] for path in paths}
    faults: dict[int, str] = {}
    shapes = frozenset(map(_shape, usual))
    for number, group in enumerate(_passes(paths)):
        getters = [(p, _getter(p), _shape(p) in shapes, parts[p].append) for p in group]
        decoders = _decoder(group, shapes), _decoder(group, None)
        for objects, is_narrow in _decode(*decoders, data, ends, rows, faults, is_first=not number):
            for path, get, is_usual, keep in getters:
                if is_narrow and not is_usual:
                    keep(b"\n" * len(objects))
                    continue
                try:
                    found = get(objects)
                except AttributeError:  # in some line, the path goes through a non-object
                    found = list(reduce(_step, path, iter(objects)))
                keep(_ENCODER.encode_lines(found))
    values = {path: b"".join(each) for path, each in parts.items()}
    return Extracted({path: text for path, text in values.items() if text.lstrip(b"\n")}, faults)


def _decode(
    narrow: msgspec.json.Decoder[Any],
    general: msgspec.json.Decoder[Any],
    data: bytes,
    ends: Sequence[int],
    rows: Sequence[int],
    faults: dict[int, str],
    *,
    is_first: bool,
) -> Iterator[tuple[list[Any], bool]]:
    """Yields a few hundred objects at a time, and whether the narrow decoder made them all.

    Lists that short fit in the processor's cache. Each run of lines is decoded in one call, and if
    that fails, it is cut around its bad line or decoded line by line. Only the first pass over the
    data (`is_first`) adds bad lines to `faults`, and every pass leaves those lines out.
    """
    objects: list[Any] = []
    decoder, is_narrow = narrow, True
    view, start, first, empty = memoryview(data), 0, 0, general.decode(b"{}")
    runs = deque(zip(ends, rows, strict=True))
    while runs:
        end, last = runs.popleft()
        try:
            run = decoder.decode_lines(view[start:end]) if last > first + 1 else []
        except _FAULTS as error:
            if decoder is narrow and isinstance(error, msgspec.ValidationError):
                decoder, is_narrow = general, False
                runs.appendleft((end, last))
                continue
            if last - first >= _FEWEST_TO_CUT and (cuts := _around(error, view[start:end])):
                runs.extendleft([(end, last), *((start + at, first + row) for at, row in cuts)])
                continue
            run = []
        if len(run) == last - first and (is_first or faults.keys().isdisjoint(range(first, last))):
            objects += run
        else:
            is_narrow = False
            for row, line in enumerate(BytesIO(view[start:end]), first):
                if isinstance(found := _decode_line(general, line), str) and is_first:
                    faults[row] = found
                elif row not in faults:
                    objects.append(empty if isinstance(found, str) else found)
        start, first = end, last
        if len(objects) >= _OBJECTS_AT_ONCE:
            yield objects, is_narrow
            objects, is_narrow = [], decoder is narrow
    yield objects, is_narrow


def _around(error: Exception, run: memoryview) -> list[tuple[int, int]]:
    """Where to cut a run so that the line that the error names stands alone.

    Returns the line's end and then its start, each as an offset and a count of the lines before it.
    """
    if not (place := _PLACE.search(str(error))):
        return []
    text = run.tobytes()
    start = text.rfind(b"\n", 0, min(int(place[1]), len(text) - 1)) + 1
    before = text.count(b"\n", 0, start)
    return [(text.index(b"\n", start) + 1, before + 1), (start, before)]


def describe_fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deep"
    text = str(error).removeprefix("JSON is malformed: ")
    return "cut short" if text == "Input data was truncated" else text.partition(" (byte")[0]


def mend(text: bytes) -> bytes:
    """Replaces NaN, Infinity and lone surrogates, which some libraries write though JSON can't."""
    if not (b"NaN" in text or b"Infinity" in text or b"\\u" in text):
        return text
    text = _STRING_OR_NOT_FINITE.sub(
        lambda m: m[1] or (b"null" if m[0] == b"NaN" else b'"%b"' % m[0]), text
    )
    return _ESCAPE.sub(lambda m: rb"\ufffd" if m[1] else m[0], text)


def _decode_line(decoder: msgspec.json.Decoder[Any], line: bytes) -> Any:
    """Returns the line's object, or a string that says what is wrong with the line."""
    try:
        return decoder.decode(line)
    except _FAULTS as error:
        return (
            describe_fault(error)
            if (mended := mend(line)) == line
            else _decode_line(decoder, mended)
        )


@lru_cache(maxsize=256)
def _passes(paths: tuple[JsonPath, ...]) -> list[tuple[JsonPath, ...]]:
    """Groups the paths into decoding passes, since one pass can't read both `a` and `a.b`."""
    shapes = {path: _shape(path) for path in paths}
    inner = {shape[:depth] for shape in shapes.values() for depth in range(len(shape))}
    odd = [path for path in paths if any(map(_is_odd, path))]
    outer = tuple(path for path in paths if shapes[path] in inner and path not in odd)
    rest = tuple(path for path in paths if path not in outer and path not in odd)
    return [rest, *((path,) for path in odd), *(_passes(outer) if outer else ())]


def _shape(path: JsonPath) -> JsonPath:
    """The path with every list index set to 0, since all elements of a list share one type."""
    return tuple(step if isinstance(step, str) else 0 for step in path)


def _is_odd(step: str | int) -> bool:
    return isinstance(step, str) and bool(_UNFIT_FOR_STRUCT.search(step))


@lru_cache(maxsize=1024)
def _decoder(
    paths: tuple[JsonPath, ...], usual: frozenset[JsonPath] | None
) -> msgspec.json.Decoder[Any]:
    """A decoder for `paths`. Given `usual`, it accepts only scalars, and only at those paths."""

    def leaf(shape: JsonPath) -> Any:
        return msgspec.Raw if usual is None else _SCALAR if shape in usual else _Nothing

    return msgspec.json.Decoder(_object_type({shape: leaf(shape) for shape in map(_shape, paths)}))


def _type(leaves: Mapping[JsonPath, Any]) -> Any:
    """The msgspec type for any JSON value, in which each path of `leaves` has the type given."""
    if not leaves or () in leaves:
        return leaves.get((), msgspec.Raw)
    elements = list.__class_getitem__(_type(_after(0, leaves)))
    return reduce(or_, (_object_type(leaves), elements, str, float, bool, None))


def _object_type(leaves: Mapping[JsonPath, Any]) -> Any:
    names = [path[0] for path in leaves if isinstance(path[0], str)]
    types = {name: _type(_after(name, leaves)) for name in names}
    if any(map(_is_odd, types)):
        return dict.__class_getitem__((str, *types.values()))
    members = [(_attribute(name), kind, _empty(kind)) for name, kind in types.items()]
    renamed = {_attribute(name): name for name in types}
    return msgspec.defstruct("Members", members, rename=renamed, gc=False, frozen=True)


def _after(step: str | int, leaves: Mapping[JsonPath, Any]) -> dict[JsonPath, Any]:
    return {path[1:]: kind for path, kind in leaves.items() if path[0] == step}


def _empty(kind: Any) -> Any:
    """The default value of a member that a line leaves out."""
    inner = next(iter(get_args(kind)), None)
    return inner() if isinstance(inner, msgspec.StructMeta) else _ABSENT


def _attribute(name: str) -> str:
    return f"_{name.encode().hex()}"


@lru_cache(maxsize=256)
def _getter(path: JsonPath) -> Callable[[list[Any]], list[Any]]:
    """Gets the values at a path that leads only through objects, or raises `AttributeError`.

    The getter is compiled, because `attrgetter` makes a whole run on nested logs up to a tenth
    slower. No user's text reaches `eval`: the names in it are hex digits.
    """
    names = ".".join(_attribute(step) if isinstance(step, str) else "_" for step in path)
    getter: Callable[[list[Any]], list[Any]] = eval(f"lambda all: [one.{names} for one in all]")
    return getter


def _step(holders: Iterator[Any], step: str | int) -> Iterator[Any]:
    if isinstance(step, int):
        return (h[step] if type(h) is list and step < len(h) else _ABSENT for h in holders)
    if _is_odd(step):
        return (h.get(step, _ABSENT) if type(h) is dict else _ABSENT for h in holders)
    return map(getattr, holders, repeat(sys.intern(_attribute(step))), repeat(_ABSENT))
