"""An engine's state as named JSON entries: the format that every store holds.

    ["spec"]                    the format's version; the spec's name, text and variables; editions;
                                the longest span that history is kept for
    ["course"]                  the watermark, and what else is not per key
    ["total", KEY]              revision, events, successes, failures, newest time, events reported
    ["pane", KEY, W]            events, successes and failures that enter (or leave) at window W
    ["window", KEY]             the last window reported, and its counts
    ["history", KEY, WIDTH, P]  for each cell in block P: its place, events, successes and failures
    ["arrival", KEY, W]         for each step that enters at window W: its number and its counts
    ["idle", KEY]               a quiet key's first empty window
    ["place", KEY]              the windows from which and until which a live key has its place
    ["alert", KEY, NAME]        state, streak, edition, and true if its start is yet to be sent
    ["ended", KEY, NAME]        an end that is yet to be sent: state, reason, labels, annotations
    ["incident", KEY, NAME]     what a built-in condition remembers of an open or recent page
    ["pace", KEY]               for `gone quiet`: first and last minute, steps seen, long silences
    ["activity", KEY, DAY]      for `gone quiet`: a bit for each minute that had events, in hex
    ["stratum", KEY, STRATUM]   its successes and failures
    ["clusters", KEY, P]        block P of the key's clusters in Base64: hash, successes and trials
    ["cluster_sums", KEY]       the `ClusterSums` of all the key's clusters, as text
    ["usual", KEY, SPAN]        what is expected of the key's open cell, and its sums, in Base64
    ["usual_cells_P", KEY, SPAN]  block P of the key's past cells, in Base64
    ["series", KEY, SERIES]     a sample's two counters, its time, and any rise yet to be counted
    ["unit_key", KEY]           the number by which units know the key
    ["units", null, P]          block P of the table of units in Base64, and their other successes
    ["unit_time"]               the time up to which units have entered, and how many there are

Format 1 has only "spec", "course", "total", "pane", "window" and "alert", and is read as it is.
Entries of other kinds belong to whoever runs the engine.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice

import msgspec
import orjson

from bbstream.engine.alerts import Alerts
from bbstream.engine.clock import ReportClock
from bbstream.engine.counts import Key
from bbstream.engine.protocols import Entry, Stateful
from bbstream.engine.watermark import BEGINNING, EngineMetadata, Watermark
from bbstream.errors import BbstreamError, UsageError
from bbstream.lang import SpecError, parse
from bbstream.spec.conditions import Count
from bbstream.spec.durations import format_duration
from bbstream.spec.edits import classify_edit, heir_of, migrated
from bbstream.spec.model import Spec
from bbstream.spec.statements import EditKind
from bbstream.spec.variables import bind
from bbstream.stored import from_stored, to_stored

FORMAT = 2
HEADER = '["spec"]'
_METADATA = '["course"]'
_METADATA_NAMES = "watermark next_emission aggregated_trials has_seen_baseline newest_event"
_WATERMARK_NAMES = "time newest caught_up_since looked_at reached behind_since"
RESET_HINT = "To count again from the start, run `bbstream state reset` with the same arguments."
_ENCODER = msgspec.json.Encoder()
_AT_ONCE = 256


def encoded(entries: Iterable[Entry]) -> Iterator[tuple[str, bytes | None]]:
    """Entries are encoded some hundreds at a time, which is several times quicker than singly."""
    rest = iter(entries)
    while some := list(islice(rest, _AT_ONCE)):
        names, values = map(_ENCODER.encode_lines, zip(*some, strict=True))
        texts = [None if value == b"null" else value for value in values.splitlines()]
        yield from zip(names.decode().split("\n")[:-1], texts, strict=True)


def fill(parts: Iterable[Stateful], entries: Mapping[str, bytes]) -> None:
    by_kind: dict[str, tuple[list[str], list[bytes]]] = defaultdict(lambda: ([], []))
    for name, value in entries.items():
        names, values = by_kind[name.split('"', 2)[1]]  # the kind is the first text in a name
        names.append(name)
        values.append(value)
    keys: dict[Key, Key] = {}  # so that the entries of a key share one copy of it

    def decoded(kind: str) -> Iterator[Entry]:
        names, values = (map(orjson.loads, texts) for texts in by_kind[kind])
        is_shared = kind != "total"  # a key has one total, so sharing would cost more than it saves
        for name, value in zip(names, values, strict=True):
            if is_shared and len(name) > 1 and name[1] is not None:
                name[1] = keys.setdefault(key := tuple(name[1]), key)
            yield tuple(name), value

    for part in parts:
        part.restore(chain.from_iterable(map(decoded, part.kinds)))


def forgetting(entries: Mapping[str, bytes], keys: Collection[Key]) -> dict[str, bytes | None]:
    """The changes to saved state that drop these keys, and queue the ends of their alerts."""
    alerts = Alerts(saved_spec(entries).alerts, ReportClock(None))
    own = {name: value for name, value in entries.items() if key_of(name) in keys}
    with reading_state():
        fill([alerts], own)
    alerts.forget(keys)
    return {**dict.fromkeys(own), **dict(encoded(alerts.entries()))}


def naming_outcome(
    entries: Mapping[str, bytes], old: Spec, new: Spec
) -> tuple[Spec, dict[str, bytes | None]]:
    """For a migration from an unnamed outcome to named ones: the old spec with its outcome named,
    and the changes to saved state that put the name in every key. Otherwise nothing changes."""
    if (heir := heir_of(old, new)) is None:
        return old, {}
    changes: dict[str, bytes | None] = {}
    for name, value in entries.items():
        if key_of(name) is not None:
            kind, key, *rest = orjson.loads(name)
            key.insert(len(old.by), heir)
            changes |= {name: None, orjson.dumps([kind, key, *rest]).decode(): value}
    return migrated(old, new), changes


def key_of(name: str) -> Key | None:
    """The key that an entry belongs to, if it belongs to one."""
    _, *rest = orjson.loads(name)
    return tuple(rest[0]) if rest and rest[0] is not None else None


def header_entry(spec: Spec, editions: dict[str, int]) -> tuple[str, bytes]:
    value = {
        "format": FORMAT,
        "name": spec.name,
        "text": spec.text,
        "variables": dict(spec.variables),
        "editions": editions,
        "history": max(spec.spans, default=0),
    }
    return HEADER, orjson.dumps(value)


def saved_spec(entries: Mapping[str, bytes]) -> Spec:
    with reading_state():
        return _spec_in(entries[HEADER])


@lru_cache(maxsize=8)  # a host with many engines restores the same header again and again
def _spec_in(header: bytes) -> Spec:
    saved = orjson.loads(header)
    if saved["format"] not in range(1, FORMAT + 1):
        raise BbstreamError(
            f"The saved state has format {saved['format']}, and this bbstream reads up to "
            f"{FORMAT}. Upgrade bbstream. {RESET_HINT}"
        )
    spec = bind(parse(saved["text"], name=saved["name"]), saved["variables"])
    kept = saved.get("history", 0)
    return replace(spec, gated=(Count("n", kept),)) if kept > spec.longest_span else spec


def read_editions(entries: Mapping[str, bytes]) -> dict[str, int]:
    return dict(orjson.loads(entries[HEADER])["editions"])


def metadata_entry(metadata: EngineMetadata) -> tuple[str, bytes]:
    watermark = to_stored(metadata.watermark, _WATERMARK_NAMES)
    return _METADATA, orjson.dumps(to_stored(metadata, _METADATA_NAMES) | {"watermark": watermark})


def read_metadata(entries: Mapping[str, bytes]) -> EngineMetadata:
    saved = {"newest_event": BEGINNING} | orjson.loads(entries[_METADATA])
    watermark = from_stored(
        Watermark, _WATERMARK_NAMES, {"reached": BEGINNING, "behind_since": {}} | saved["watermark"]
    )
    return from_stored(EngineMetadata, _METADATA_NAMES, saved | {"watermark": watermark})


def check_same_counting(old: Spec, new: Spec, *, is_migration: bool = False) -> None:
    """Fail if the new spec counts other things than the old one.

    Names and addresses are left for the runtime to check, since it knows which were overridden.
    """
    if is_migration:
        old = migrated(old, new)
    edit = classify_edit(replace(old, name=new.name, source=new.source, to=new.to), new)
    if edit.kind is EditKind.RECOUNT:
        raise UsageError(f"The saved state is from another version of this spec: {edit}")


def check_history(old: Spec, new: Spec) -> None:
    """Fail if a gate reads a longer span than was saved, as its counts would be too low."""
    if (longest := max(new.spans, default=0)) > max(*old.spans, new.longest_span, 0):
        span = format_duration(longest)
        raise UsageError(
            f"The gate reads a span of {span}, and the saved state has kept less than that. "
            f"Add `report n over {span}` to the spec, and let it fill. {RESET_HINT}"
        )


@contextmanager
def reading_state() -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, SpecError) as error:
        raise BbstreamError(
            f"The saved state can't be read: it is damaged or incomplete ({error!r}). "
            f"To keep the counts, reset it and import an earlier export. {RESET_HINT}"
        ) from error
