"""An engine's state as named JSON entries: the format that every store holds.

    ["spec"]               the format's version, the spec's name, text and variables
    ["course"]             the watermark, and what else is not per key
    ["total", KEY]         revision, events, successes, failures, newest time, events reported
    ["pane", KEY, W]       events, successes and failures that enter (or leave) at window W
    ["window", KEY]        the last window reported, and its counts
    ["alert", KEY, NAME]   state, streak, edition

Other kinds of entry belong to whoever runs the engine.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import orjson

from bbstream.engine.engine import MAX_KEYS, Course, Engine
from bbstream.engine.totals import Totals
from bbstream.engine.watermark import Watermark
from bbstream.engine.windows import Windows
from bbstream.errors import BbstreamError, UsageError
from bbstream.lang import SpecError, parse
from bbstream.spec.edits import EditKind, classify_edit
from bbstream.spec.model import Spec
from bbstream.spec.variables import bind

FORMAT = 1
HEADER = '["spec"]'
_COURSE = '["course"]'
RESET_HINT = "To count again from the start, run `bbstream state reset` with the same arguments."


def save(engine: Engine, *, changed_only: bool = False) -> Iterator[tuple[str, bytes | None]]:
    """All entries, or those changed since `mark_saved`. The header is `header`'s job."""
    for name, value in engine.entries(changed_only=changed_only):
        yield orjson.dumps(name).decode(), None if value is None else orjson.dumps(value)
    yield _COURSE, orjson.dumps(engine.course)


def header(engine: Engine) -> tuple[str, bytes]:
    spec = engine.spec
    value = {
        "format": FORMAT,
        "name": spec.name,
        "text": spec.text,
        "variables": dict(spec.variables),
        "editions": engine.alerts.editions,
    }
    return HEADER, orjson.dumps(value)


def snapshot(engine: Engine) -> dict[str, bytes]:
    """Every entry, the header last."""
    return {name: value for name, value in (*save(engine), header(engine)) if value is not None}


def saved_spec(entries: Mapping[str, bytes]) -> Spec:
    with reading_state():
        saved = orjson.loads(entries[HEADER])
        if saved["format"] != FORMAT:
            raise BbstreamError(
                f"The saved state has format {saved['format']}, and this bbstream reads format "
                f"{FORMAT}. Upgrade bbstream. {RESET_HINT}"
            )
        return bind(parse(saved["text"], name=saved["name"]), saved["variables"])


def check_same_counting(old: Spec, new: Spec) -> None:
    """Names and addresses are for the runtime to judge: it knows which were overridden."""
    edit = classify_edit(replace(old, name=new.name, source=new.source, to=new.to), new)
    if edit.kind is EditKind.RECOUNT:
        raise UsageError(f"The saved state is from another version of this spec: {edit}")


def restore(
    spec: Spec, entries: Mapping[str, bytes], *, is_live: bool = False, max_keys: int = MAX_KEYS
) -> Engine:
    """The saved engine, going on under `spec`, which must count the same things."""
    old = saved_spec(entries)
    check_same_counting(old, spec)
    engine = Engine(old, is_live=is_live, max_keys=max_keys)
    with reading_state():
        _fill(engine, entries)
    engine.edit(spec)
    return engine


def preview(engine: Engine) -> Engine:
    """A copy that owes a report for every key or open window, so that looking changes nothing."""
    twin = Engine(engine.spec)
    _fill(twin, snapshot(engine))
    if isinstance(twin.counts, Totals):
        twin.counts.outdate()
    twin.finish()
    return twin


@contextmanager
def reading_state() -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, SpecError) as error:
        raise BbstreamError(
            f"The saved state can't be read: it is damaged or incomplete ({error!r}). {RESET_HINT}"
        ) from error


def _fill(engine: Engine, entries: Mapping[str, bytes]) -> None:
    names: dict[str, list[str]] = defaultdict(list)
    for name in entries:
        names[orjson.loads(name)[0]].append(name)

    def of_kinds(*kinds: str) -> Iterable[tuple[list[Any], Any]]:
        chosen = (name for kind in kinds for name in names[kind])
        return ((orjson.loads(name), orjson.loads(entries[name])) for name in chosen)

    course = orjson.loads(entries[_COURSE])
    engine.course = Course(Watermark(**course.pop("watermark")), **course)
    engine.alerts.editions = orjson.loads(entries[HEADER])["editions"]
    engine.alerts.restore(of_kinds("alert"))
    engine.counts.restore(of_kinds("total", "pane", "window"))
    if isinstance(engine.counts, Windows):
        engine.counts.close_until(engine.course.watermark.time)
