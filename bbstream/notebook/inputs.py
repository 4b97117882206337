"""A spec and a table, as a notebook gives them."""

import os
from collections.abc import Callable, Collection, Iterator
from typing import Any

from bbstream.errors import BbstreamError
from bbstream.events.model import NONE_ACCEPTED, Events
from bbstream.events.reader import EventReader
from bbstream.lang import load, parse
from bbstream.runtime.offline import check_input
from bbstream.spec.model import Spec
from bbstream.spec.variables import bind

SpecLike = Spec | str | os.PathLike[str]
Warn = Callable[[str], object]


def read_spec(spec: SpecLike, warn: Warn, optional: Collection[str] = ()) -> Spec:
    """A string is the spec's text, unless it is one line that ends in .bbs."""
    if isinstance(spec, str) and ("\n" in spec or not spec.endswith(".bbs")):
        spec = parse(spec, optional=optional)
    elif not isinstance(spec, Spec):
        spec = load(spec, optional=optional)
    for warning in spec.warnings:
        warn(warning)
    return bind(spec, os.environ)


def read_table(spec: Spec, table: Any, warn: Warn) -> Iterator[Events]:
    """Fails where the command would exit 1, and warns of what it would log."""
    reader = EventReader(spec)
    events = reader.read_objects(table)
    check_input(reader, warn)
    if count := events.rejected.height:
        [row] = events.records_of(events.rejected["row"][:1])
        first = f"The first is at position {row}: {events.rejected['reason'][0]}"
        if events.accepted.is_empty():
            raise BbstreamError(f"{NONE_ACCEPTED}. {first}")
        total = count + events.accepted.height + events.filtered.height
        warn(f"{count:,} of {total:,} events were rejected. {first}")
    yield events
