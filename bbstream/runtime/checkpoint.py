"""The runtime's own entry in saved state: where the input and the outputs stood.

It is committed together with the engine's entries, and is covered by their format version.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import orjson

from bbstream.connectors.protocols import Change, Position
from bbstream.engine.saving import RESET_HINT, reading_state, saved_spec
from bbstream.errors import UsageError
from bbstream.runtime.ledger import Ledger
from bbstream.spec.model import Address, Spec

NAME = '["run"]'


@dataclass
class Checkpoint:
    topics: list[str]  # none for files
    position: Position | None = None
    lengths: dict[str, int] = field(default_factory=dict)  # of output files, by absolute path
    ledger: Ledger = field(default_factory=Ledger)  # over all runs

    @classmethod
    def start(cls, source: Address) -> Self:
        return cls(sorted(source.names) if source.kind == "kafka" else [])

    @classmethod
    def read(cls, entries: Mapping[str, bytes]) -> Self:
        with reading_state():
            saved = orjson.loads(entries[NAME])
            return cls(**saved | {"ledger": Ledger(**saved["ledger"])})

    def entry(self) -> Change:
        return NAME, orjson.dumps(self)


def check_same_pipeline(
    spec: Spec, source: Address, is_source_overridden: bool, entries: Mapping[str, bytes]
) -> None:
    """Files on the command line may differ from run to run, and add to the counts."""
    old, topics = saved_spec(entries), Checkpoint.read(entries).topics
    if old.name != spec.name:
        raise UsageError(
            f"The saved state belongs to the pipeline `{old.name}`, not `{spec.name}`. "
            f"Pass another --state, or put `name {old.name}` in the spec."
        )
    has_edited_from = not is_source_overridden and old.source not in (None, spec.source)
    if topics != Checkpoint.start(source).topics or (has_edited_from and not topics):
        before = f"kafka:{', kafka:'.join(topics)}" if topics else "other files"
        raise UsageError(
            f"The saved counts came from {before}, and `from` has changed. "
            f"Undo the change to go on. {RESET_HINT}"
        )
