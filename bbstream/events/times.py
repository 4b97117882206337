"""Reads event times as microseconds since the epoch. A time with no zone is in UTC."""

import re
from functools import partial

import polars as pl

from bbstream.errors import UsageError
from bbstream.events.values import Parser, apply, as_text, quoted, read_rest
from bbstream.events.warnings import Warnings

_EARLIEST, _LATEST = -30_610_224_000 * 10**6, 253_402_300_800 * 10**6  # the years 1000 to 9999
_IN_RANGE = "with a year from 1000 to 9999"
_ZERO_TIME = re.compile(r"\s*(?:000[01]-|-621355968)")  # an unset time in Go, .NET or MySQL
_SERIALS = (36_526 * 10**6, 54_789 * 10**6)  # spreadsheet dates in 2000-2049, misread as seconds
_SERIAL_WARNING = (
    "times such as 46085 are read as seconds into 1970; if they are a spreadsheet's serial "
    "numbers for dates, save the column as YYYY-MM-DD HH:MM:SS"
)
# 20260304, 202603, 2026030412 and 20260304120000 could each be either a date or an epoch time.
_MONTH, _HOUR = "(?:0[1-9]|1[0-2])", "(?:[01][0-9]|2[0-3])"
_DATE_OR_EPOCH = (
    rf"^(?:19|20)[0-9]{{2}}{_MONTH}[0-3][0-9](?:[0-2][0-9](?:[0-5][0-9]){{1,2}})?$"
    rf"|^20[0-9]{{2}}{_MONTH}(?:(?:0[1-9]|[12][0-9]|3[01]){_HOUR})?$"
)
_DAY_OR_MONTH_FIRST = r"^[0-9]{1,2}([-/.])[0-9]{1,2}[-/.]([0-9]{4}|[0-9]{2})(?:$|[^0-9])"
_ISO = (
    r"(?i)^(?P<year>[0-9]{4})(?:[-/.](?P<month>[0-9]{1,2})[-/.](?P<day>[0-9]{1,2}))"
    r"(?:[T _]+(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)?)?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<hours>[-+][0-9]{2}):?(?P<minutes>[0-9]{2})?"
    # After the offset, Go names the zone and adds its monotonic clock, and Java names the zone.
    r"(?: (?:[A-Z]{3,5}|[-+][0-9]{2,4}))?"
    r"(?: m=[-+][0-9.]+|\[[^\]]+\])?|\[(?:UTC|GMT)\])?)?$"
)
_ISO_BASIC = r"^([0-9]{4})([0-9]{2})([0-9]{2})[Tt]([0-9]{2}):?([0-9]{2}):?([0-9]{2})"


class TimeParser:
    def __init__(self, format: str | None, warnings: Warnings) -> None:
        self._warnings = warnings
        self._format = format
        self._parsers = _STANDARD if format is None else [_custom(format)]

    def parse(self, column: pl.Series) -> pl.Series:
        """Returns null for each time that can't be read, and `explain` then says why."""
        if column.dtype in (pl.Datetime, pl.Date):
            times = column.dt.epoch("us")
        else:
            text = as_text(column)
            times = text.clear(len(text)).cast(pl.Int64) if self._format else _recent_epochs(text)
            for parser in self._parsers:
                times = read_rest(times, text, parser)
            if not self._format and ((times >= _SERIALS[0]) & (times < _SERIALS[1])).any():
                self._warnings.add(_SERIAL_WARNING)
        is_absurd = (times < _EARLIEST) | (times >= _LATEST)
        return times.set(is_absurd.fill_null(False), None) if is_absurd.any() else times

    def explain(self, text: str | None) -> str:
        if text is None:
            return "time is missing"
        problem = f"time {quoted(text)}"
        if _ZERO_TIME.match(text):
            return f"{problem} has the year 0 or 1, which programs write for a time that is not set"
        if self._format is not None:
            return f"{problem} does not fit the format {quoted(self._format)}, {_IN_RANGE}"
        if date := re.match(_DAY_OR_MONTH_FIRST, text.strip()):
            mark, year = date[1], "%Y" if len(date[2]) == 4 else "%y"
            clock = ["", " %H:%M", " %H:%M:%S"][min(text.count(":"), 2)]
            return (
                f"{problem} is ambiguous: give `time` the format "
                f'"%d{mark}%m{mark}{year}{clock}" (day first) or '
                f'"%m{mark}%d{mark}{year}{clock}" (month first)'
            )
        if re.match(_DATE_OR_EPOCH, text.strip()):
            codes = "%Y%m%d%H%M%S"[: len(text.strip()) - 2]
            return f'{problem} is ambiguous: give `time` the format "{codes}", or "%s" for epoch'
        return f"{problem} is not ISO 8601 or an epoch time, {_IN_RANGE}: give `time` a format"


def _recent_epochs(text: pl.Series) -> pl.Series:
    """A quick way for the usual case: whole epoch times of 2001 to 2033, all in one unit.

    Any other column comes back all null, for the general parsers to read.
    """
    counts = text.cast(pl.Int64, strict=False)
    for per_second in (1, 10**3, 10**6, 10**9):
        earliest = 10**9 * per_second
        if ((counts >= earliest) & (counts < 2 * earliest)).all():
            return counts * (10**6 // per_second) if per_second <= 10**6 else counts // 10**3
    return counts.clear(len(counts))


def _strptime(text: pl.Expr, format: str) -> pl.Expr:
    times = text.str.to_datetime(format, time_unit="us", strict=False, cache=False)
    return times.dt.epoch("us")


def _whole_epoch(text: pl.Expr) -> pl.Expr:
    """Reads epoch integers. For years 1973 to 5138, the size tells s, ms, µs and ns apart."""
    count = text.cast(pl.Int64, strict=False)
    size = count.abs()
    could_be_date = pl.when(text.str.len_bytes().is_in([6, 8, 10, 12, 14])).then(text)
    return (
        pl.when(could_be_date.str.contains(_DATE_OR_EPOCH))
        .then(None)
        .when(size < 10**11)
        .then(count * 10**6)
        .when(size < 10**14)
        .then(count * 10**3)
        .when(size < 10**17)
        .then(count)
        .otherwise(count // 10**3)
    )


def _fractional_epoch(text: pl.Expr) -> pl.Expr:
    # Exponents are refused, since a spreadsheet's 1.76723E+12 has lost the digits that matter.
    parts = (
        text.str.strip_chars().str.extract_groups(r"^(-[0-9]{1,11}$|[0-9]+)(?:\.([0-9]*))?$").struct
    )
    size = parts[0].cast(pl.Int64, strict=False)
    millionths = parts[1].fill_null("").str.pad_end(6, "0").str.head(6).cast(pl.Int64)
    extra = pl.when(size < 10**11).then(millionths).when(size < 10**14).then(millionths // 10**3)
    return _whole_epoch(parts[0]) + extra.fill_null(0)


def _usual_iso(format: str, text: pl.Expr) -> pl.Expr:
    # Require a four-digit year first, or %Y would read the 03 of 03-04-26 as the year.
    return _strptime(pl.when(text.str.contains("^[0-9]{4}-")).then(text), format)


def _any_iso(text: pl.Expr) -> pl.Expr:
    extended = text.str.strip_chars().str.replace(_ISO_BASIC, "${1}-${2}-${3}T${4}:${5}:${6}")
    two_digits = ("month", "day", "hour", "minute", "second")
    spelt = extended.str.extract_groups(_ISO).struct.with_fields(
        text=pl.format(
            "{}-{}-{}T{}:{}:{}.{}{}:{}",
            pl.field("year"),
            *(pl.field(name).fill_null("0").str.zfill(2) for name in two_digits),
            pl.field("fraction").fill_null("0"),
            pl.field("hours").fill_null("+00"),
            pl.field("minutes").fill_null("00"),
        )
    )
    return _strptime(spelt.struct["text"], "%Y-%m-%dT%H:%M:%S%.f%:z")


# Each parser sees only the times that those before it could not read, so the quick ones come first.
_STANDARD: list[Parser] = [
    partial(_usual_iso, "%+"),
    partial(_usual_iso, "%Y-%m-%d %H:%M:%S%.f"),
    partial(_usual_iso, "%Y-%m-%dT%H:%M:%S%.f"),
    _fractional_epoch,
    _any_iso,
]


def _custom(format: str) -> Parser:
    """A parser for a strftime format, adapted so that Polars reads it as Python would.

    Unadapted, Polars reads %f differently, doesn't accept Z for %z, and ignores %Z.
    """
    if not re.search("%[-_0]?[YyGgsFDxcv+]", format):
        raise UsageError(
            f"the time format {quoted(format)} has no year, such as %Y, and a year is never "
            "guessed: use a field that has one. The codes are strftime's, as in %Y-%m-%d %H:%M:%S"
        )
    if format.count("%m") > 1 or format.count("%M") > 1:
        raise UsageError(
            f"the time format {quoted(format)} repeats a code: %m is the month, and %M the minute"
        )
    pattern = re.sub(r"[.,:]%f", "%.f", format).replace("%z", "%#z")

    # Polars refuses a month with no day, and an hour with no minutes.
    lacks_day = bool(re.search("%[mbB]", format)) and not re.search("%-?[dej]", format)
    lacks_minutes = "%H" in format and "%M" not in format
    pattern += " %d" * lacks_day + " %M" * lacks_minutes

    def parse(text: pl.Expr) -> pl.Expr:
        text = text.str.strip_chars()
        if ",%f" in format or ":%f" in format:
            text = text.str.replace("(:[0-9]{2}:[0-9]{2})[,:]([0-9]+(?:$|[^0-9:]))", "${1}.${2}")
        if "%Z" in format and "%z" not in format:
            text = pl.when(text.str.contains(r"(?:UTC|GMT|Z)(?:$|\s)")).then(text)
        return _strptime(text + " 1" * lacks_day + " 0" * lacks_minutes, pattern)

    try:
        apply(parse, pl.Series([""]))
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise UsageError(f"the time format {quoted(format)} can't be used: {cause}") from None
    return parse
