"""Reads a field's text to compare it with a value. The value's type chooses how it is read."""

import re
from collections.abc import Callable
from functools import cache
from typing import Literal

import polars as pl

from bbstream.events.times import TimeParser
from bbstream.events.values import apply, composed, numbers, outcomes, read_rest
from bbstream.events.warnings import Warnings
from bbstream.spec.conditions import EQUALITIES, OPERATORS, Value
from bbstream.spec.durations import DURATION, FIELD_UNITS

ValueKind = Literal["text", "outcome", "number", "flag", "time", "duration", "version"]
TimeReader = Callable[[pl.Series], pl.Series]

_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,100}(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_DATE = re.compile(r"[0-9]{4}[-/][0-9]{1,2}[-/][0-9]|[0-9]{8}[Tt]")
_VERSION = r"^[vV]?([0-9]{1,20}(?:\.[0-9]{1,20})*)(-[0-9A-Za-z.-]+)?(?:\+[0-9A-Za-z.-]+)?$"
_SHORT_UNITS = {
    unit: float(length)
    for unit in ("h", "m", "s", "ms", "us", "\u00b5s", "ns")
    for spellings, length in FIELD_UNITS.items()
    if re.fullmatch(spellings, unit)
}
_MOST_DIGITS = 38  # the most decimal digits that always fit in an Int128
_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def interpret(value: Value, operator: str) -> tuple[ValueKind, Value]:
    """Choose how to read the field, and convert the value to match."""
    if isinstance(value, str) and operator not in EQUALITIES:
        return _ordered(composed(value))
    if isinstance(value, str):
        return "text", composed(value)
    if isinstance(value, bool):
        return "outcome", value
    return "flag" if value in (0, 1) else "number", value


@cache
def _ordered(text: str) -> tuple[ValueKind, Value]:
    if _NUMBER.fullmatch(text):
        return "number", int(text) if text.lstrip("+-").isdecimal() else float(text)
    if _DATE.match(text) and (time := _times(pl.Series([text])).item()) is not None:
        return "time", time
    if (version := re.match(_VERSION, text)) and version[1].count(".") >= 2:
        return "version", _versions(pl.Series([text])).item()
    if (
        text
        and re.match(DURATION, text)
        and (length := durations(pl.Series([text])).item()) is not None
    ):
        return "duration", length
    return "text", text


def compare_fields(
    operator: str, left: pl.Series, right: pl.Series, read_times: TimeReader
) -> pl.Series:
    """Compare two columns of text row by row, as the first type that both values can be read as.

    The types are tried in this order: number, time, duration and, for `==` and `!=`, text.
    """
    compare = OPERATORS[operator]
    truth = pl.Series(dtype=pl.Boolean).extend_constant(None, len(left))
    pending = left.is_not_null() & right.is_not_null()
    if operator in EQUALITIES:
        truth = compare(left, right)
        pending = (left != right) & left.str.contains("[0-9]") & right.str.contains("[0-9]")
    rows = pending.arg_true()
    for read in (_integers, _floats, read_times, durations):
        if len(rows):
            found = compare(read(left.gather(rows)), read(right.gather(rows)))
            is_known = found.is_not_null()
            truth = truth.scatter(rows.filter(is_known), found.filter(is_known))
            rows = rows.filter(~is_known)
    return truth


def _integers(text: pl.Series) -> pl.Series:
    """Read integers exactly, since long IDs and times in nanoseconds don't fit in a float."""
    return text.cast(pl.Int128, strict=False)


def _floats(text: pl.Series) -> pl.Series:
    """Read floats. Text of over `_MOST_DIGITS` bytes gives null, since a float would round it."""
    return numbers(text.set((text.str.len_bytes() > _MOST_DIGITS).fill_null(False), None))


def durations(text: pl.Series) -> pl.Series:
    """Read nanoseconds from 1m30.5s (Go), PT1M30.5S (ISO 8601), 0:01:30.5 (Python) or a bare 0."""
    # Most durations have one short unit, as in 250ms, and need no regular expression.
    amounts = text.str.strip_chars_end("hmnsu\u00b5").cast(pl.Float64, strict=False)
    units = text.str.strip_chars_start("0123456789.")
    lengths = units.replace_strict(_SHORT_UNITS, default=None, return_dtype=pl.Float64)
    return read_rest((amounts * lengths).round(), text, _any_duration)


def _any_duration(text: pl.Expr) -> pl.Expr:
    text = text.str.strip_chars()
    from_iso = text.str.slice(2).str.to_lowercase()
    text = pl.when(text.str.starts_with("PT")).then(from_iso).otherwise(text)
    text = text.str.replace(r"^([0-9]+):([0-5][0-9]):([0-5][0-9.]+)$", "${1}h${2}m${3}s")
    text = text.str.replace(r"^0(?:\.0+)?$", "0s")
    parts = [
        (pl.field(str(group)).cast(pl.Float64) * length).round()
        for group, length in enumerate(FIELD_UNITS.values(), 1)
    ]
    total = pl.when(pl.coalesce(parts).is_not_null()).then(pl.sum_horizontal(parts))
    sign = pl.when(text.str.starts_with("-")).then(-1).otherwise(1)
    return text.str.extract_groups(DURATION).struct.with_fields(total=total).struct["total"] * sign


def _flags(text: pl.Series) -> pl.Series:
    """Read numbers to compare with 0 or 1, taking true and yes for 1, and false and no for 0."""

    def words(text: pl.Expr) -> pl.Expr:
        word = text.str.strip_chars().str.to_lowercase()
        return word.replace_strict(_FLAGS, default=None, return_dtype=pl.Float64)

    return read_rest(numbers(text), text, words)


def _times(text: pl.Series) -> pl.Series:
    return TimeParser(None, Warnings()).parse(text)


def _versions(text: pl.Series) -> pl.Series:
    """Rewrite versions as text that sorts in their order: 1.9, 1.10.0-rc2, 1.10.0-rc10, 1.10."""

    def sortable(text: pl.Expr) -> pl.Expr:
        parts = text.str.strip_chars().str.extract_groups(_VERSION).struct
        release = parts[0].str.replace(r"(?:\.0+)+$", "")
        # Space < "!" < ".", so a pre-release ("1.2 rc1") < its release ("1.2!") < "1.2.1!".
        joined = release + parts[1].str.replace("-", " ").fill_null("!")
        padded = joined.str.replace_all("[0-9]+", "0" * 20 + "${0}")
        return padded.str.replace_all("0*([0-9]{20})", "${1}")

    return apply(sortable, text)


READERS: dict[ValueKind, Callable[[pl.Series], pl.Series]] = {
    "number": numbers,
    "flag": _flags,
    "outcome": outcomes,
    "time": _times,
    "duration": durations,
    "version": _versions,
}
