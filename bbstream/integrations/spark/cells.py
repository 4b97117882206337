"""A field's value as native expressions read it. Null is a missing value or an unusual spelling."""

import re
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as sql

from bbstream.events.values import FAILURE_WORDS, SUCCESS_WORDS

# Characters that Unicode normalisation leaves alone: most letters, but no accent stored apart.
_COMPOSED = (
    r"[\x00-\u02ff\u0388-\u0482\u05d0-\u05ea\u0621-\u064a\u3041-\u3096\u30a1-\u30fc"
    r"\u4e00-\u9fff\uac00-\ud7a3]*+"
)
_ZONE = r"Z|[-+]\d\d:?\d\d"
_DATE = r"(?:19|2[01])\d\d-\d\d-\d\d"
_CLOCK = r"[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?"
_DIRECTIVES = {
    "%Y": r"(?<Y>\d{4})",
    **{f"%{name}": rf"(?<{name}>\d\d)" for name in "mdHMS"},
    ".%f": r"(?<f>\.\d{1,9})",
    "%z": f"(?<z>{_ZONE})",
}
# The sets of directives that make a time, and how each is spelt in ISO 8601.
_AS_ISO = {
    frozenset("Ymd"): "${Y}-${m}-${d}",
    frozenset("YmdHM"): "${Y}-${m}-${d}T${H}:${M}:00",
    frozenset("YmdHMS"): "${Y}-${m}-${d}T${H}:${M}:${S}",
    frozenset("YmdHMSf"): "${Y}-${m}-${d}T${H}:${M}:${S}${f}",
    frozenset("YmdHMSz"): "${Y}-${m}-${d}T${H}:${M}:${S}${z}",
    frozenset("YmdHMSfz"): "${Y}-${m}-${d}T${H}:${M}:${S}${f}${z}",
}


class Cell(NamedTuple):
    text: Column
    # False where the local engine may spell the value in another way, as with 1.50 or an object.
    is_verbatim: Column
    is_present: Column  # even as a null
    time: Column | None = None  # in a column of timestamps or dates


def matching(text: Column, pattern: str) -> Column:
    return sql.when(text.rlike(rf"\A(?:{pattern})\z"), text)


def verbatim(cell: Cell) -> Column:
    return sql.when(cell.is_verbatim, matching(cell.text, _COMPOSED))


def number(cell: Cell) -> Column:
    return matching(cell.text, r"-?\d{1,38}(?:\.\d+)?(?:[eE][-+]?\d\d?)?").try_cast("double")


def integer(cell: Cell) -> Column:
    return matching(verbatim(cell), r"-?\d{1,38}").try_cast("decimal(38,0)")


def count(cell: Cell) -> Column:
    # 1.000 may be a thousand.
    return matching(cell.text, r"\d{1,15}(?:\.00?|\.0{4,})?").try_cast("double").cast("long")


def outcome(cell: Cell) -> Column:
    def spellings(words: tuple[str, ...]) -> list[str]:
        return [spell(word) for word in words for spell in (str.lower, str.upper, str.title)]

    is_success = cell.text.isin("1.0", *spellings(SUCCESS_WORDS))
    return sql.when(is_success, True).when(cell.text.isin("0.0", *spellings(FAILURE_WORDS)), False)


def time(cell: Cell, format: str | None) -> Column:
    """Microseconds since the epoch."""
    if cell.time is not None:
        return sql.when(cell.time.between(0, 10**17), cell.time)
    if format is None:
        return sql.coalesce(_epoch(cell.text), _iso(cell.text))
    return _iso(_respelt(verbatim(cell), format))


def _epoch(text: Column) -> Column:
    def whole(pattern: str) -> Column:
        return matching(text, pattern).try_cast("long")

    # Past 999 microseconds, rounding to a float could carry a time into the next window.
    seconds = matching(text, r"[1-3]\d{9}\.(?!\d{3}999\d*[1-9])\d+").try_cast("decimal(30,18)")
    return sql.coalesce(
        whole(r"[1-9]\d{12}") * 10**3,
        whole(r"\d{1,7}|\d{9,10}") * 10**6,
        whole(r"[1-9]\d{15}"),
        sql.left(matching(text, r"[1-8]\d{18}"), sql.lit(16)).try_cast("long"),
        (seconds * 10**6).cast("long"),
    )


def _iso(text: Column) -> Column:
    zoned = matching(text, f"{_DATE}{_CLOCK}(?:{_ZONE})").try_cast("timestamp_ltz")
    plain = matching(text, f"{_DATE}(?:{_CLOCK})?").try_cast("timestamp_ntz")
    return sql.coalesce(sql.unix_micros(zoned), micros_in_utc(plain))


def micros_in_utc(time: Column) -> Column:
    """Of a date or a time with no zone, whatever zone the session is in."""
    epoch = sql.lit("1970-01-01").cast("timestamp_ntz")
    return sql.timestamp_diff("MICROSECOND", epoch, time.cast("timestamp_ntz"))


def _respelt(text: Column, format: str) -> Column:
    parts = re.findall(r"(?s)\.%f|%.?|.", format)
    directives = [part for part in parts if "%" in part]
    names = frozenset(directive[-1] for directive in directives)
    if names not in _AS_ISO or len(names) < len(directives) or set(directives) - set(_DIRECTIVES):
        return sql.lit(None).cast("string")
    pattern = "".join(_DIRECTIVES.get(part) or rf"\x{{{ord(part):x}}}" for part in parts)
    return sql.regexp_replace(matching(text, pattern), pattern, _AS_ISO[names])
