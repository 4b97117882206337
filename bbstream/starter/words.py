"""What a user's field names and values suggest, and how a spec can spell them."""

import re
from functools import lru_cache

import polars as pl

from bbstream.events.fields import KEY
from bbstream.lang.printer import format_field
from bbstream.spec.conditions import Field
from bbstream.text import printable, wrapped

# Space-separated words to look for in fields' names and values. SUCCESS and FAILURE hold the
# unambiguous ones. GOOD and BAD add words that can also mean other things, such as "hit".
SUCCESS = "success successful succeeded ok passed pass"
FAILURE = "error err errored fail failed failure unsuccessful ko"
GOOD = f"""{SUCCESS} passing healthy up valid correct hit won win click clicked converted
conversion purchase purchased bought sold order signup revenue delivered opened good accepted
approved completed complete done paid survived resolved solved"""
BAD = f"""{FAILURE} failing fault timeout timedout rejected declined denied down defect defective
bad bounce bounced lost dropped crash crashed fatal critical panic 5xx unavailable unhealthy
invalid aborted broken stalled churn churned"""
VERDICTS = "status result outcome state conclusion verdict"
EXIT_CODES = "exit exitcode exitstatus exitval returncode retcode retval errno rc"
DURATIONS = "duration latency elapsed took ms millis second"

_LONGEST = 200
_WIDTH = 100


@lru_cache(maxsize=4096)
def words_in(name: str) -> tuple[str, ...]:
    """Splits a name into lowercase words: httpStatus, http.status and HTTPStatus are alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return tuple(re.findall(r"[^\W_]+", spaced.lower()))


@lru_cache(maxsize=4096)
def mentions(name: str, vocabulary: str) -> bool:
    """Whether the name has one of these words, or its plural."""
    known = vocabulary.split()
    return any(
        form in known
        for word in words_in(name)
        for form in (word, word.removesuffix("s"), word.removesuffix("es"))
    )


def ends_in(name: str, vocabulary: str) -> bool:
    """Whether the name's last word is one of these, in the singular.

    The last word says what a field is: `build_result` is a result, and `result_type` is a type.
    """
    return any(word in vocabulary.split() for word in words_in(name)[-1:])


def is_quotable(text: str) -> bool:
    """Whether a spec's string can hold the text. It can't hold `${`, which starts a variable."""
    return 0 < len(text) <= _LONGEST and text.isprintable() and "${" not in text


def is_nameable(name: str) -> bool:
    """Whether a spec can name the field. Polars would take `*` and `^…$` for patterns."""
    return is_quotable(name) and not re.fullmatch(r".*`.*|\*|\^.*\$", name)


def field(name: str) -> str:
    """The field as a spec spells it."""
    if name.lower() == "as":  # After `parse`, a bare `as` would be read as the keyword.
        return f"`{name}`"
    return format_field(KEY if name == KEY.name else Field(name))


def comment(text: str) -> list[str]:
    return wrapped(printable(text), _WIDTH, "# ", "# ")


def common_values(column: pl.Series) -> list[str]:
    """The column's distinct values that a spec can spell, the most common first."""
    counts = column.drop_nulls().alias("value").value_counts()
    ranked = counts.sort("count", "value", descending=[True, False])["value"]
    return list(filter(is_quotable, ranked))
