"""Reads text as numbers or outcomes. Every field is text, whatever format it came in.

Polars takes about a millisecond to plan a parsing expression. So the usual spellings are read with
quick Series methods, and an expression runs only on the values that are left (see `read_rest`).
"""

import json
import math
import unicodedata
from collections.abc import Callable

import numpy as np
import polars as pl

SUCCESS_WORDS = ("1", "true", "yes", "y", "t")
FAILURE_WORDS = ("0", "false", "no", "n", "f")
# What tools write in place of a missing value.
NULL_WORDS = ["", "-", "\\N", "NULL", "Null", "null", "(null)", "None", "nil", "<nil>"]
NULL_WORDS += ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "undefined"]
# In 1,234 and 1.234, the comma or point could separate thousands or start a fraction.
AMBIGUOUS_NUMBER = r"^[-+]?[1-9][0-9]{0,2},[0-9]{3}$"
POINTED_THOUSANDS = r"^[1-9][0-9]{0,2}\.[0-9]{3}$"
DECIMAL_COMMA = (
    "^[-+]?(?:[0-9]+|[1-9][0-9]{0,2}(?:[. \u00a0\u202f][0-9]{3})+),[0-9]+(?:[eE][-+]?[0-9]+)?$"
)

_GROUPED = "^[-+]?[1-9][0-9]{0,2}(?:[, '\u2019\u00a0\u202f][0-9]{3})+(?:\\.[0-9]+)?$"
_OUTCOMES = {word: word in SUCCESS_WORDS for word in SUCCESS_WORDS + FAILURE_WORDS} | {
    f"{digit}{mark}{'0' * zeros}": digit == "1"
    for digit in "01"
    for mark in ".,"
    for zeros in range(1, 19)
    if (digit, mark, zeros) != ("1", ",", 3)
}
_FULL_WIDTH = {chr(ord(char) + 0xFEE0): char for char in "0123456789+-.,"}  # full-width digits
_QUOTED_LENGTH = 60

Parser = Callable[[pl.Expr], pl.Expr]


def number(text: pl.Expr) -> pl.Expr:
    """Read a finite Float64, or null."""
    text = text.str.strip_chars().str.replace_many(_FULL_WIDTH)
    digits = text.str.replace_all(r"[^-+0-9.,eE]", "")
    value = (
        pl.when(text.str.contains(AMBIGUOUS_NUMBER))
        .then(None)
        .when(text.str.contains(_GROUPED))
        .then(digits.str.replace_all(",", "", literal=True))
        .when(text.str.contains(DECIMAL_COMMA))
        .then(digits.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True))
        .otherwise(text)
        .cast(pl.Float64, strict=False)
    )
    return pl.when(value.is_finite()).then(value)


def numbers(text: pl.Series) -> pl.Series:
    values = text.cast(pl.Float64, strict=False)
    if not math.isfinite(values.sum()):
        values = values.set(~values.is_finite().fill_null(True), None)
    return read_rest(values, text, number)


def outcome(text: pl.Expr) -> pl.Expr:
    """Read true for a success, false for a failure, and null for anything else."""
    word = text.str.strip_chars().str.to_lowercase().str.strip_suffix("e+00")  # NumPy's 1.0e+00
    return word.replace_strict(_OUTCOMES, default=None, return_dtype=pl.Boolean)


def outcomes(text: pl.Series) -> pl.Series:
    is_success = (text == "1") | (text == "true")
    is_usual = is_success | (text == "0") | (text == "false")
    return is_success if is_usual.all() else apply(outcome, text)


def apply(parser: Parser, column: pl.Series) -> pl.Series:
    return column.to_frame("text").select(parser(pl.col("text"))).to_series()


def read_rest(values: pl.Series, text: pl.Series, parser: Parser) -> pl.Series:
    """Fill in the values that are null by parsing their text."""
    if values.null_count() == text.null_count():
        return values
    if not values.count():
        return apply(parser, text)
    unread = (values.is_null() & text.is_not_null()).arg_true()
    return values.scatter(unread, apply(parser, text.gather(unread)))


def as_text(column: pl.Series) -> pl.Series:
    """Convert a typed column to the text that the same values would give if read from JSON."""
    dtype = column.dtype
    if dtype.is_float():
        return _float_text(column)
    if dtype.is_decimal():
        return column.cast(pl.String).str.replace(r"\.0*$|(\.[0-9]*[1-9])0+$", "${1}")
    if isinstance(dtype, pl.Datetime):
        return column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if dtype.time_zone else ""))
    if dtype.is_nested() or dtype in (pl.Binary, pl.Duration, pl.Object):
        return pl.Series(column.name, map(_object_text, column.to_list()), pl.String)
    return column.cast(pl.String)


def _float_text(column: pl.Series) -> pl.Series:
    text = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0").replace("-0", "0")
    scientific = text.str.contains("e", literal=True).arg_true()
    spelt = [np.format_float_positional(float(each), trim="-") for each in text.gather(scientific)]
    return text.scatter(scientific, spelt) if spelt else text


def _object_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return bytes_text(value)
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)


def respelt(text: pl.Series, is_nested: pl.Series) -> pl.Series:
    """Give each JSON object or list one spelling, whatever its spaces and escapes."""
    places = is_nested.arg_true()
    spellings = {each: _respelt(each) for each in text.gather(places).unique()}
    return text.clone().scatter(places, text.gather(places).replace(spellings))


def _respelt(text: str) -> str:
    def number(spelt: str) -> float | int:
        return int(value) if (value := float(spelt)).is_integer() else value

    try:
        return json.dumps(json.loads(text, parse_float=number), ensure_ascii=False)
    except (ValueError, RecursionError):
        return text


def composed_column(text: pl.Series) -> pl.Series:
    return text if text.str.join("").item().isascii() else text.str.normalize("NFC")


def composed(text: str) -> str:
    """Normalise to NFC, so that an accent stored apart from its letter, as on macOS, is equal."""
    return unicodedata.normalize("NFC", text)


def bytes_text(raw: bytes) -> str:
    """Decode UTF-8. Other bytes are escaped, not replaced, so distinct keys stay distinct."""
    return raw.decode(errors="backslashreplace")


def quoted(text: str) -> str:
    """Quote a user's value for a message: short, and with nothing that a terminal acts on."""
    shown = text[:_QUOTED_LENGTH] + ("…" if len(text) > _QUOTED_LENGTH else "")
    if not shown.isprintable():
        shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown)
    return f'"{shown}"'
