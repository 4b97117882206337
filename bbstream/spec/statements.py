"""The description of a statement: its keyword, example, summary, and what editing it does."""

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
    example: str  # shown in hints
    summary: str
    is_unordered: bool = False  # whether order is ignored, as for alerts, when specs are compared


# The statements of `test` blocks. Changing them has no effect on a running pipeline.
TEST_STATEMENTS = (
    StatementInfo(
        "test", EditKind.NONE, 'test "a title" {', "Holds an example that `bbstream test` runs."
    ),
    StatementInfo(
        "given", EditKind.NONE, "given 20 successes, 10 failures", "Feeds events to the test."
    ),
    StatementInfo(
        "expect",
        EditKind.NONE,
        'expect for service "pay": mean = 0.665, n > 20',
        "Checks the report on the events given so far.",
    ),
)


def statement(
    keyword: str,
    edit: EditKind,
    example: str,
    default: Any = None,
    *,
    does: str = "",
    is_unordered: bool = False,
) -> Any:
    """A field of `Spec` that a statement sets."""
    info = StatementInfo(keyword, edit, f"{keyword} {example}", does, is_unordered)
    return field(default=default, metadata={StatementInfo: info})
