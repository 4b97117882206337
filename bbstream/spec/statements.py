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
    is_bound: bool  # evaluation needs its `${VARIABLES}`; an address's wait until it is opened
    is_unordered: bool  # it holds named items, whose order means nothing


def statement(
    keyword: str,
    edit: EditKind,
    example: str,
    default: object = None,
    *,
    is_bound: bool = False,
    is_unordered: bool = False,
) -> Any:
    """A field of `Spec` that a statement sets."""
    info = StatementInfo(keyword, edit, f"{keyword} {example}", is_bound, is_unordered)
    return field(default=default, metadata={StatementInfo: info})
