"""Every field is text, whatever format it came in. These read that text as a number or outcome.

Each reading tries the usual spelling first, and works on the other spellings only where that fails.
"""

import json

import numpy as np
import polars as pl

SUCCESS_WORDS = ("1", "true", "yes", "y", "t")
FAILURE_WORDS = ("0", "false", "no", "n", "f")
# A thousand and more, or one and a bit?
AMBIGUOUS_NUMBER = r"^[-+]?[1-9][0-9]{0,2},[0-9]{3}$"

_GROUPED = "^[-+]?[1-9][0-9]{0,2}(?:[, '\u2019\u00a0\u202f][0-9]{3})+(?:\\.[0-9]+)?$"
_DECIMAL_COMMA = (
    "^[-+]?(?:[0-9]+|[1-9][0-9]{0,2}(?:[. \u00a0\u202f][0-9]{3})+),[0-9]+(?:[eE][-+]?[0-9]+)?$"
)
_QUOTED_LENGTH = 60


def number(text: pl.Expr) -> pl.Expr:
    """A finite Float64, or null."""
    plain = text.cast(pl.Float64, strict=False)
    value = pl.coalesce(plain, _local_number(pl.when(plain.is_null()).then(text)))
    return pl.when(value.is_finite()).then(value)


def _local_number(text: pl.Expr) -> pl.Expr:
    text = text.str.strip_chars()
    digits = text.str.replace_all(r"[^-+0-9.,eE]", "")
    return (
        pl.when(text.str.contains(AMBIGUOUS_NUMBER))
        .then(None)
        .when(text.str.contains(_GROUPED))
        .then(digits.str.replace_all(",", "", literal=True))
        .when(text.str.contains(_DECIMAL_COMMA))
        .then(digits.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True))
        .otherwise(text)
        .cast(pl.Float64, strict=False)
    )


def outcome(text: pl.Expr) -> pl.Expr:
    """True for a success, false for a failure, null for anything else."""
    is_success = (text == "1") | (text == "true")
    is_usual = is_success | (text == "0") | (text == "false")
    word = pl.when(~is_usual).then(text).str.strip_chars().str.to_lowercase()
    word = word.str.replace(r"^([01])[.,](?:0{1,2}|0{4,})$|^([01])\.000$", "${1}${2}")
    other = pl.when(word.is_in(SUCCESS_WORDS + FAILURE_WORDS)).then(word.is_in(SUCCESS_WORDS))
    return pl.when(is_usual).then(is_success).otherwise(other)


def as_text(column: pl.Series) -> pl.Series:
    """Spell a typed column as the same values would read from JSON."""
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
    text = (column.fill_nan(None) + 0.0).cast(pl.String).str.strip_suffix(".0")
    scientific = text.str.contains("e", literal=True).arg_true()
    spelt = [np.format_float_positional(float(each), trim="-") for each in text.gather(scientific)]
    return text.scatter(scientific, spelt) if spelt else text


def _object_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return bytes_text(value)
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)


def bytes_text(raw: bytes) -> str:
    """Bytes that are not text are escaped rather than replaced, so distinct keys stay distinct."""
    return raw.decode(errors="backslashreplace")


def quoted(text: str) -> str:
    """A user's value as a message shows it: short, and with nothing that a terminal acts on."""
    shown = text[:_QUOTED_LENGTH] + ("…" if len(text) > _QUOTED_LENGTH else "")
    if not shown.isprintable():
        shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown)
    return f'"{shown}"'
