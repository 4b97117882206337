"""What there is to know of a statement apart from its syntax. `Spec` has one row for each."""

from dataclasses import field
from enum import Enum
from typing import Any, NamedTuple


class EditKind(Enum):
    """What a change means for a pipeline that has counts, from the mildest to the most drastic."""

    NONE = "no change"
    LIVE = "live edit"
    RESTART = "restart"
    RECOUNT = "recount"
    NEW_PIPELINE = "new pipeline"


class StatementInfo(NamedTuple):
    keyword: str
    edit: EditKind
    example: str  # for hints
    is_bound: bool = False  # evaluation needs its `${VARIABLES}`, unlike an address's
    is_unordered: bool = False  # it holds named items, whose order means nothing


def statement(
    keyword: str, edit: EditKind, example: str, default: Any = None, **flags: bool
) -> Any:
    """A field of `Spec` that a statement sets."""
    info = StatementInfo(keyword, edit, f"{keyword} {example}", **flags)
    return field(default=default, metadata={StatementInfo: info})
