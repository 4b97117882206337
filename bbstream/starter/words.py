"""Users' names and values: what they suggest, and how a spec can spell them."""

import re
from collections.abc import Iterable

import polars as pl

from bbstream.events.fields import KEY
from bbstream.lang.printer import format_field, format_value
from bbstream.spec.conditions import Field

_LONGEST = 200


def words_in(name: str) -> list[str]:
    """httpStatus, http.status and "HTTP Status" all have the same two."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def mentions(name: str, vocabulary: str) -> bool:
    """Whether the name has one of these words, or its plural."""
    known = vocabulary.split()
    return any(
        form in known
        for word in words_in(name)
        for form in (word, word.removesuffix("s"), word.removesuffix("es"))
    )


def is_quotable(text: str) -> bool:
    """No string of a spec can hold `${`, which starts a variable."""
    return 0 < len(text) <= _LONGEST and text.isprintable() and "${" not in text


def is_nameable(name: str) -> bool:
    """Backticks can't hold a backtick, and Polars takes `*` and `^…$` for patterns."""
    return is_quotable(name) and not re.fullmatch(r".*`.*|\*|\^.*\$", name)


def field(name: str) -> str:
    if name.lower() == "as":  # after `parse`, it would be the keyword
        return f"`{name}`"
    return format_field(KEY if name == KEY.name else Field(name))


def listed(values: Iterable[str]) -> str:
    return f"({', '.join(map(format_value, values))})"


def common_values(column: pl.Series) -> list[str]:
    """Those that a spec can spell, the most common first."""
    counts = column.drop_nulls().alias("value").value_counts()
    ranked = counts.sort("count", "value", descending=[True, False])["value"]
    return list(filter(is_quotable, ranked))
