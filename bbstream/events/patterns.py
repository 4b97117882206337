"""The formats that a regular expression reads. Polars runs those in linear time."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import polars as pl

from bbstream.errors import UsageError
from bbstream.patterns import BadPattern, group_names

_QUOTED = r'(?:[^"\\]|\\.)*'
_WORD = r'(?:[^"\\ ]|\\.)'
# A request line that is garbage still has a status, so it is an event with no method.
COMBINED = (
    r"^(?P<client>[^ ]+) [^ ]+ (?P<user>[^ ]+) \[(?P<time>[^\]]+)\] "
    rf'"(?:(?P<method>[A-Z][A-Z_-]*) (?P<path>{_WORD}+)'
    rf'(?: (?P<protocol>[A-Z]+/[0-9.]+))?|{_QUOTED})" '
    r"(?P<status>[0-9]{1,3}|-) (?P<bytes>[0-9]+|-)"
    rf'(?: "(?P<referrer>{_QUOTED})" "(?P<agent>{_QUOTED})"|[ \t]|$)'
)
CRI = r"(?s)^(?P<time>[0-9][^ ]+) (?P<stream>stdout|stderr) F(?::[^ ]*)?(?: (?P<log>.*))?$"
_LOGFMT_TOKEN = rf'(?:[^\s"]|"{_QUOTED}")+'
_LOGFMT_PAIR = rf'[^\s"=]+=(?:"{_QUOTED}"|[^\s"]*)'
_LOGFMT_WORD = r'[^\s"]+'
LOGFMT = rf"^\s*(?:{_LOGFMT_WORD}\s+)*{_LOGFMT_PAIR}(?:\s+(?:{_LOGFMT_PAIR}|{_LOGFMT_WORD}))*\s*$"
_ESCAPES = {r"\\": "\\", r"\"": '"', r"\n": "\n", r"\t": "\t", r"\r": "\r", r"\x22": '"'}
_ACCESS_TIME = "%d/%b/%Y:%H:%M:%S%.f %z"


class Matched(NamedTuple):
    fits: pl.Series
    columns: dict[str, pl.Series]  # of the wanted names that it may have
    names: Collection[str]  # to suggest in place of a misspelt one


# Given texts, and the names that are wanted.
Matcher = Callable[[pl.Series, Collection[str]], Matched]


def regex(pattern: str) -> Matcher:
    try:
        names = group_names(pattern)
    except BadPattern as error:
        raise UsageError(f"The pattern after `parse` {error}: {error.hint}.") from None

    def match(text: pl.Series, wanted: Collection[str]) -> Matched:
        groups = text.str.extract_groups(pattern).struct.unnest()
        return Matched(
            _fits(text, pattern, groups), {n: groups[n] for n in names if n in wanted}, names
        )

    return match


def combined(text: pl.Series, wanted: Collection[str], *, keeps_time: bool = False) -> Matched:
    """`keeps_time` as it is written, for a spec that gives its format."""
    fits, columns, names = _match(COMBINED, text, wanted)
    for name, column in columns.items():
        if name == "time" and not keeps_time:
            times = column.str.to_datetime(_ACCESS_TIME, strict=False)
            columns[name] = times.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ").fill_null(column)
        elif name == "bytes":
            columns[name] = column.set((column == "-").fill_null(False), "0")
        else:
            columns[name] = _unescaped(column.set((column == "-").fill_null(False), None))
    return Matched(fits, columns, names)


def cri(text: pl.Series, wanted: Collection[str]) -> Matched:
    # Cutting at spaces is far quicker than a group that takes in the whole rest of the line.
    parts = text.str.splitn(" ", 4).struct.rename_fields(["time", "stream", "", "log"]).struct
    columns = {name: parts[name] for name in ("time", "stream", "log")}
    return Matched(
        text.str.contains(CRI), {n: c for n, c in columns.items() if n in wanted}, columns
    )


def logfmt(text: pl.Series, wanted: Collection[str]) -> Matched:
    """A name alone is true, and `name=` or `name=null` is null. Of two, the last counts."""
    tokens = pl.DataFrame({"token": text.str.extract_all(_LOGFMT_TOKEN)}).with_row_index()
    rows, token = tokens.explode("token", empty_as_null=False).get_columns()
    columns = {}
    for name in wanted:
        is_own = token.str.starts_with(f"{name}=") | (token == name)
        if is_own.any():
            own = token.filter(is_own)
            values = own.str.slice(len(name) + 1).set(own == name, "true")
            values = values.set((values == "") | (values == "null"), None)
            values = _unescaped(values.str.strip_prefix('"').str.strip_suffix('"'))
            is_last = rows.filter(is_own).is_last_distinct()
            places = rows.filter(is_own).filter(is_last)
            columns[name] = text.clear(len(text)).scatter(places, values.filter(is_last))
    names = token.head(1000).str.extract("^([^=]+)=").drop_nulls().unique().to_list()
    return Matched(text.str.contains(LOGFMT), columns, names)


def _match(pattern: str, text: pl.Series, wanted: Collection[str]) -> Matched:
    """A group costs time, so only those that are wanted capture."""
    lean = re.sub(r"\?P<(\w+)>", lambda group: group[0] if group[1] in wanted else "?:", pattern)
    groups = text.str.extract_groups(lean).struct.unnest() if "?P<" in lean else pl.DataFrame()
    return Matched(_fits(text, lean, groups), groups.to_dict(), re.compile(pattern).groupindex)


def _fits(text: pl.Series, pattern: str, groups: pl.DataFrame) -> pl.Series:
    whole = next((group for group in groups if not group.has_nulls()), None)
    return text.str.contains(pattern) if whole is None else whole.is_not_null()


def _unescaped(text: pl.Series) -> pl.Series:
    if not text.str.contains("\\", literal=True).any():
        return text
    return text.str.replace_many(_ESCAPES)
