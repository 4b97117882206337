"""What `bbstream state` does: showing, exporting, importing, migrating and dropping saved state."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice

import orjson

from bbstream.connectors.protocols import Change, CommitLost, Store
from bbstream.engine import HEADER, Due, Engine, Key, forgetting, key_of, saved_spec
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.json.objects import to_json_lines
from bbstream.lang.measures import field_name
from bbstream.runtime import checkpoint
from bbstream.runtime.checkpoint import PAGES, RECEIVERS, Checkpoint, has_counts
from bbstream.runtime.io.connections import Connections
from bbstream.runtime.io.endpoints import resolve
from bbstream.runtime.options import Options
from bbstream.spec.conditions import COUNTS
from bbstream.spec.model import Reported, Spec
from bbstream.stored import stored_json

logger = logging.getLogger(__name__)

_CHANGES_PER_COMMIT = 20_000


class SavedState:
    """The state that `bbstream run` would use with the same spec and options."""

    def __init__(self, spec: Spec, options: Options) -> None:
        self._spec = spec
        self._options = options
        self._endpoints = resolve(spec, options)
        if not (store := Connections(options).store(spec.name, self._endpoints)):
            raise UsageError(
                "This pipeline keeps no state. Pass --state DIR, or a Kafka input and output."
            )
        self._store = store

    def read(self) -> Mapping[str, bytes]:
        entries = self._store.follow()
        if not has_counts(entries):
            raise BbstreamError(f"The pipeline `{self._spec.name}` has no saved state there.")
        return entries

    def reset(self) -> int:
        """Drop all but the pages, and return how many entries were dropped."""
        with closing(self._store) as store:
            # Read before acquiring. On Kafka, `acquire` publishes how many entries we have read,
            # and a running `serve` uses that number to decide how long to wait before it resumes.
            store.follow()
            # Delete the header first, so that what an interrupted reset leaves can't look complete.
            names = sorted(store.acquire(), key=lambda name: name != HEADER)
            if any(name.startswith(PAGES) for name in names):
                logger.info("The open pages are kept, for the next run to end.")
                names = [name for name in names if not name.startswith((*PAGES, RECEIVERS))]
            _commit(store, ((name, None) for name in names))
        return len(names)

    def forget(self, wanted: Mapping[str, str | None]) -> int:
        """Drop the keys that have these values, and return how many there were."""
        names = saved_spec(self.read()).key_names
        for name in wanted.keys() - names:
            known = f"The key's fields are {', '.join(names)}." if names else "It has no keys."
            raise UsageError(f"`{name}` is not a key field of this pipeline. {known}")
        values = [(names.index(name), value) for name, value in wanted.items()]

        def matching(entries: Mapping[str, bytes]) -> set[Key]:
            keys = filter(None, map(key_of, entries))
            return {key for key in keys if all(key[index] == value for index, value in values)}

        # Look before acquiring, because that stops a running copy, which a typo shouldn't do.
        if not matching(self.read()):
            raise BbstreamError("No saved key has those values. `bbstream state show` lists them.")
        with closing(self._store) as store:
            entries = store.acquire()
            keys = matching(entries)
            _commit_whole(store, forgetting(entries, keys).items())
        return len(keys)

    def migrate(self) -> int:
        """Keep the counts under a new `from`, `where` or `success`. Return the number of keys."""
        self._migrated(self.read())  # a dry run, because acquiring stops a running copy
        with closing(self._store) as store:
            engine, start = self._migrated(store.acquire())
            _commit_whole(store, (start.entry(), *engine.changes()))
        return len(engine)

    def _migrated(self, entries: Mapping[str, bytes]) -> tuple[Engine, Checkpoint]:
        checkpoint.check_same_name(saved_spec(entries), self._spec)
        engine = Engine.restore(self._spec, entries, is_migration=True)
        saved, topics = Checkpoint.read(entries), sorted(self._endpoints.source.topics)
        if topics == saved.topics:
            return engine, saved
        if (added := sorted({*topics} - {*saved.topics})) and self._options.since is None:
            raise UsageError(
                f"Pass --since with the time from which to read {', '.join(added)}, "
                "so that no event is counted twice."
            )
        position = saved.position or {}
        starts = position.get("topics") or {
            t: {"since": position.get("since")} for t in saved.topics
        }
        kept = {name: starts.get(name, {"since": self._options.since}) for name in topics}
        moved = {"kind": "kafka", "topics": kept} if topics else None
        return engine, replace(saved, topics=topics, position=moved)

    def seed(self, entries: Mapping[str, bytes]) -> int:
        """Start from exported counts, and return how many keys they have."""
        engine = Engine.restore(self._spec, entries)
        engine.release(Due(all_keys=True))  # the new output has no report of any key yet
        start = self._starting_point(Checkpoint.read(entries))
        if has_counts(self._store.follow()):
            raise BbstreamError(
                f"The pipeline `{self._spec.name}` already has saved state, which an import would "
                "mix with. To drop it, run `bbstream state reset` first."
            )
        with closing(self._store) as store:
            store.acquire()
            _commit(store, (start.entry(), *engine.snapshot().items()))
        return len(engine)

    def _starting_point(self, exported: Checkpoint) -> Checkpoint:
        start = Checkpoint.start(self._endpoints.source)
        start.records = exported.records
        if self._endpoints.source.kind == "prometheus" and self._options.since is not None:
            from bbstream.connectors.prometheus.source import ReadPosition

            start.position = ReadPosition.starting(self._options.since).saved()
        elif not start.topics:
            start.position = None if exported.topics else exported.position
        elif self._options.since is None:
            raise UsageError(
                "Pass --since with the time at which the imported counts end. "
                "The topic is read from there, so that no event is counted twice."
            )
        else:
            start.position = {"kind": "kafka", "since": self._options.since}
        return start


def show_lines(entries: Mapping[str, bytes]) -> Iterator[bytes]:
    """Yield a summary, then the counts of each key or open window."""
    spec, saved = saved_spec(entries), Checkpoint.read(entries)
    engine = Engine.restore(spec, entries)
    about = {"spec": spec.name, "revision": spec.revision, "keys": len(engine)}
    # Leave out Prometheus's `series`, each one's last sample, which is long and unreadable.
    position = saved.position and {k: v for k, v in saved.position.items() if k != "series"}
    yield orjson.dumps(about | saved.records.by_name() | {"position": position}) + b"\n"
    spans = (replace(each, span=spec.longest_span) for each in COUNTS.values() if spec.longest_span)
    report = tuple(Reported(field_name(count), count) for count in spans)
    engine.edit(replace(spec, report=report, alerts=()))
    for batch in engine.peek().drain():
        if batch.counts:
            yield to_json_lines(batch.frame.drop("spec", "revision"))


def export_lines(entries: Mapping[str, bytes]) -> Iterator[bytes]:
    """Yield a [name, value] line for each entry, then the count, to detect a truncated file."""
    saved_spec(entries)
    for name in sorted(entries, key=lambda name: (name not in (HEADER, checkpoint.NAME), name)):
        yield b"[%b,%b]\n" % (name.encode(), entries[name])
    yield b"%d\n" % len(entries)


def parse_export(lines: Iterable[bytes]) -> dict[str, bytes]:
    try:
        *pairs, count = (orjson.loads(line) for line in lines if line.strip())
        entries = {orjson.dumps(name).decode(): stored_json(value) for name, value in pairs}
        if count == len(entries) and HEADER in entries:
            return entries
    except (TypeError, ValueError):
        pass
    raise BbstreamError("That is not a whole file from `bbstream state export`.")


def _commit_whole(store: Store, changes: Iterable[Change]) -> None:
    try:
        store.commit(changes)
    except CommitLost as error:
        raise BbstreamError(f"A commit failed: {error}. Try again.") from error


def _commit(store: Store, changes: Iterable[Change]) -> None:
    rest = iter(changes)
    try:
        while chunk := list(islice(rest, _CHANGES_PER_COMMIT)):
            store.commit(chunk)
    except CommitLost as error:
        raise BbstreamError(
            f"A commit failed: {error}. Run `bbstream state reset`, and try again."
        ) from error
