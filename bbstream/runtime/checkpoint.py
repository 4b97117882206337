"""The runtime's own entry in saved state: where the input and the outputs stood.

It is committed together with the engine's entries, and is covered by their format version.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import orjson

from bbstream.connectors.protocols import Change, Position
from bbstream.engine import RESET_HINT, check_same_counting, reading_state, saved_spec
from bbstream.errors import UsageError
from bbstream.runtime.records import RecordCounts
from bbstream.spec.addresses import Address
from bbstream.spec.model import Spec

NAME = '["run"]'
OPEN_PAGE, PENDING = PAGES = '["page ', '["owed '  # name prefixes of the outbox's entries
RECEIVERS = '["receivers"]'


@dataclass
class Checkpoint:
    """What a run needs besides the engine's entries to go on where the last commit left off."""

    topics: list[str]  # the Kafka topics that are read, or empty for any other input
    position: Position | None = None
    lengths: dict[str, int] = field(default_factory=dict)  # output files' sizes, by absolute path
    records: RecordCounts = field(default_factory=RecordCounts)  # over all runs

    @classmethod
    def start(cls, source: Address) -> Self:
        return cls(sorted(source.topics))

    @classmethod
    def read(cls, entries: Mapping[str, bytes]) -> Self:
        with reading_state():
            saved = orjson.loads(entries[NAME])
            records = RecordCounts.read(saved["ledger"])
            return cls(saved["topics"], saved["position"], saved["lengths"], records)

    def entry(self) -> Change:
        places = {"topics": self.topics, "position": self.position, "lengths": self.lengths}
        return NAME, orjson.dumps({**places, "ledger": self.records.by_name()})


def has_counts(entries: Mapping[str, bytes]) -> bool:
    """Whether the state has more than pages and receivers, which `state reset` leaves in place."""
    return not all(name.startswith((*PAGES, RECEIVERS)) for name in entries)


def check_same_name(old: Spec, new: Spec) -> None:
    if old.name != new.name:
        raise UsageError(
            f"The saved state belongs to the pipeline `{old.name}`, not `{new.name}`. "
            f"Pass another --state, or put `name {old.name}` in the spec."
        )


def check_same_pipeline(
    spec: Spec, source: Address, is_source_overridden: bool, entries: Mapping[str, bytes]
) -> None:
    """Raise `UsageError` unless the saved counts are this pipeline's.

    Files that are named on the command line may differ from run to run, and add to the counts.
    """
    old, topics = saved_spec(entries), Checkpoint.read(entries).topics
    check_same_name(old, spec)
    has_edited_from = not is_source_overridden and old.source not in (None, spec.source)
    if topics != Checkpoint.start(source).topics or (has_edited_from and not topics):
        other = "other series" if old.counts_rises else "other files"
        before = f"kafka:{', kafka:'.join(topics)}" if topics else other
        raise UsageError(
            f"The saved counts came from {before}, and `from` has changed. "
            f"Undo the change, or run `bbstream state migrate` to keep the counts. {RESET_HINT}"
        )
    check_same_counting(old, spec)
