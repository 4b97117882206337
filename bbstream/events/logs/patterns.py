"""Logs whose lines are text: access logs, logfmt, container logs and users' own patterns.

A regular expression checks each line, and Polars runs it in linear time. Capturing groups is many
times slower than checking, so a line in its format's usual layout is then cut at its spaces. Only
lines in other layouts (dialects) need capturing groups or rewriting.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from bbstream.errors import UsageError
from bbstream.events.logs.words import Words
from bbstream.events.records import Lines, Rows
from bbstream.events.values import bytes_text
from bbstream.patterns import BadPattern, group_names
from bbstream.spec.formats import FORMATS

_CRI = r"^[0-9][^ ]+ std(?:out|err) F(?::[^ ]*)?(?: |$)"

_IN_QUOTES = r'(?:[^"\\]|\\.)*'
_QUOTED = rf'"{_IN_QUOTES}"'
_COLOUR = r"\x1b\[[0-9;]*m"
_ESCAPES = {r"\\": "\\", r"\"": '"', r"\n": "\n", r"\t": "\t", r"\r": "\r"}
_CODED = r"\\x[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\\U00(?:0[0-9A-Fa-f]|10)[0-9A-Fa-f]{4}"
_ESCAPE = re.compile(rf"((?:\\u[0-9A-Fa-f]{{4}})+)|{_CODED}|\\.".encode())

_WORD = rf'(?:[^\x00-\x20"\\]|\\[^\x00-\x20"]|{_QUOTED})+'
_STATUS = "[0-9]{3}|0|-"  # an HTTP status; other numbers belong to other fields, such as durations
_USUAL_ACCESS = (
    rf"^{_WORD} {_WORD} {_WORD} \[[\w/:.+-]+(?: [-+][0-9]{{4}})?\] {_QUOTED} "
    rf"(?:{_STATUS}) (?:[0-9]+|-)(?:[ \t]+{_WORD})*\s*$"
)
# Every dialect of access log keeps the time, the request and the status, in that order.
_ANY_ACCESS = (
    rf"^(?P<before>(?:{_WORD} +)*?)\[(?P<time>[^\[\]\"]*[0-9]:[0-9]{{2}}:[^\[\]\"]*)\]"
    rf'(?: +{_WORD}){{0,2}}? +"(?P<request>{_IN_QUOTES})" +(?P<status>{_STATUS})'
    rf' +(?P<bytes>[0-9]+|-)(?: +"(?P<referrer>{_IN_QUOTES})"(?: +"(?P<agent>{_IN_QUOTES})")?)?'
    rf"(?:[ \t]+{_WORD})*\s*$"
)
_TWO_IN_ONE = r'\[[0-9]{2}/[A-Za-z]{3}.*\[[0-9]{2}/[A-Za-z]{3}/[0-9]{4}:[^\]]*\] "'
_ADDRESS = r"(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9a-f:]*::[0-9a-f:.]*|(?:[0-9a-f]+:){7}[0-9a-f]+)"
_REQUEST = r"^(?P<method>[A-Z][A-Z_-]*) (?P<path>.+) (?P<protocol>[A-Z]+/[0-9.]+)$"
_USUAL_REQUEST = r"^[A-Z][A-Z_-]* [^ ]+(?: [A-Z]+/[0-9.]+)?$"
_ACCESS_TIMES = ("%d/%b/%Y:%H:%M:%S%.f %z", "%d/%b/%Y:%H:%M:%S%.f", "%d/%b/%Y %H:%M:%S%.f")
_ACCESS_WORDS = ("client", "", "user", "time", "request", "status", "bytes", "referrer", "agent")
_IN_REQUEST = ("method", "path", "protocol")

_PLAIN = r'[^\x00-\x20"]'
_PAIR = rf'[^\x00-\x20"=]+=(?:{_QUOTED}|{_PLAIN}*)'
_TEXT = rf"(?:{_PLAIN}+|{_QUOTED})"
_LOGFMT = rf"^[ \t]*(?:{_TEXT}[ \t]+)*{_PAIR}(?:[ \t]+(?:{_PAIR}|{_TEXT}))*\s*$"
_LOGFMT_DIALECT = r"""='|=\{[^}]*[ "]|=\[[^\]]*[ "]|, [\w.-]+=|\x1b"""
# The usual logfmt line: only name=value pairs, with nothing that `_LOGFMT_DIALECT` looks for.
_USUAL_PAIR = (
    r'[^\x00-\x20"=]+=(?:"(?:[^"\\\x1b]|\\[^\x1b])*"'
    r"""|(?:[^\x00-\x20"=,'\[{](?:[,'\[{]*[^\x00-\x20"=,'\[{]|=+[^\x00-\x20"=,'\[{])*)?)"""
)
_USUAL_LOGFMT = rf"^{_USUAL_PAIR}(?: {_USUAL_PAIR})*[ \t\r]*$"
_WORDS_NAMED = 1000


def _bracketed(depth: int) -> str:
    inner = f"|{_bracketed(depth - 1)}" if depth else ""
    return rf'[\[{{](?:[^\[\]{{}}"]++|(?>{_QUOTED}){inner})*+[\]}}]'


_WORD_END = r"(?=,?(?:\s|$))"
_LOGFMT_TOKEN = re.compile(
    rf'(?>{_QUOTED})|".*'
    # An apostrophe inside a word ends no value. Stopping at the next =' keeps the time linear.
    rf"|='(?P<quoted>(?:(?!='(?!{_WORD_END})).)*?)(?<!\\)'{_WORD_END}"
    rf"|=(?P<bracketed>{_bracketed(4)}){_WORD_END}"
    r"|(?P<comma>,)(?= [\w.-]++=)"
)


class Matched(NamedTuple):
    fits: pl.Series
    columns: dict[str, pl.Series]  # a column for each wanted field that the lines may have
    names: Iterable[str]  # the lines' field names, to suggest in place of a misspelt one


class Matcher(Protocol):
    def __call__(
        self, text: pl.Series, wanted: Collection[str], lines: Lines | None = None
    ) -> Matched:
        """Finds the wanted fields. `lines` are the same texts, if they were read as lines."""


def regex(pattern: str) -> Matcher:
    try:
        names = group_names(pattern)
    except BadPattern as error:
        raise UsageError(f"The pattern after `parse` {error}: {error.hint}.") from None

    def match(text: pl.Series, wanted: Collection[str], lines: Lines | None = None) -> Matched:
        groups = text.str.extract_groups(pattern).struct
        columns = {name: groups[name] for name in names if name in wanted}
        return Matched(text.str.contains(pattern), columns, names)

    return match


def cri(text: pl.Series, wanted: Collection[str], lines: Lines | None = None) -> Matched:
    time, stream, _, log = text.str.splitn(" ", 4).struct.unnest()
    parts = zip(names := FORMATS["cri"].fields, (time, stream, log), strict=True)
    return Matched(text.str.contains(_CRI), {n: part for n, part in parts if n in wanted}, names)


def combined(
    text: pl.Series,
    wanted: Collection[str],
    lines: Lines | None = None,
    *,
    keeps_time: bool = False,
) -> Matched:
    """Parses access logs. `keeps_time` leaves the time as written, for the spec's own format."""
    names = {"request" if name in _IN_REQUEST else name for name in wanted}
    words = _words(text, lines, fits := text.str.contains(_USUAL_ACCESS))
    columns = _usual_access(words, np.flatnonzero(fits.to_numpy()), names)
    if len(others := _misfits(fits)):
        found = _any_access(text.gather(others))
        fits = fits.scatter(others, found["status"].is_not_null())
        columns = {n: own.scatter(others, _unescaped(found[n])) for n, own in columns.items()}
    # Reject a line with two requests run together, or one of them would be lost unnoticed.
    if len(suspects := np.flatnonzero(words.lines.count("[") != 1)):
        fits = fits.scatter(suspects[text.gather(suspects).str.contains(_TWO_IN_ONE)], False)
    columns = {name: _null_for(column, ["-"]) for name, column in columns.items()}
    if "bytes" in columns:
        columns["bytes"] = columns["bytes"].fill_null("0")
    if "time" in columns and not keeps_time:
        columns["time"] = _as_iso(columns["time"])
    if "request" in columns:
        parts = _request_parts(columns.pop("request"))
        columns |= {name: part for name, part in parts.items() if name in wanted}
    return Matched(fits, columns, FORMATS["combined"].fields)


def _usual_access(words: Words, rows: Rows, names: set[str]) -> dict[str, pl.Series]:
    """Cuts the wanted fields from access logs in the usual layout, stopping after the last one."""
    columns: dict[str, pl.Series] = {}
    starts, line_ends = words.lines.starts[rows], words.lines.ends[rows]
    for name in _ACCESS_WORDS:
        if columns.keys() >= names.intersection(_ACCESS_WORDS):
            break
        ends = words.ends(starts)
        if name == "time":  # the time may have a zone, as a second word
            ends = words.ends(ends + (words.bytes.take(ends - 1) != ord("]")))
        if name in names:
            columns[name] = _access_column(words, name, rows, starts, ends)
        starts = np.minimum(ends + 1, line_ends)
    return columns


def _access_column(words: Words, name: str, rows: Rows, starts: Rows, ends: Rows) -> pl.Series:
    if name == "time":
        return words.column(rows, words.lines.cut(starts + 1, ends - 1))
    if name in ("status", "bytes"):
        return words.column(rows, words.lines.cut(starts, ends))
    if name in ("referrer", "agent"):  # these are always quoted, so a bare word is another field
        has_it = words.bytes.take(starts) == ord('"')
        rows, starts, ends = rows[has_it], starts[has_it], ends[has_it]
    return words.column(rows, _unquoted(words, starts, ends, is_all_escaped=True))


def _any_access(text: pl.Series) -> pl.DataFrame:
    """Parses any access log. A virtual host, proxies or syslog's prefix may precede the time.

    The client is the first address before the time, and the user follows the identity's dash.
    """
    found = text.str.replace_all(_COLOUR, "").str.extract_groups(_ANY_ACCESS).struct.unnest()
    before = found["before"]
    address = before.str.extract(rf'(?:^|[ ("])({_ADDRESS})[ ,)"]')
    from_client = before.str.replace(rf'^(?:.*?[ ("])??{_ADDRESS}[,)"]* ', " ")
    return found.with_columns(
        client=address.fill_null(before.str.extract("([^ ]+) - ")),
        user=from_client.str.extract('(?: -)+ "?(.*?)"? +$'),
    )


def _request_parts(request: pl.Series) -> dict[str, pl.Series]:
    """Splits out method, path and protocol. A garbled request has none, but still counts."""
    is_odd = ~request.str.contains(_USUAL_REQUEST).fill_null(True)
    usual = request.set(is_odd, None).str.splitn(" ", 3).struct.unnest()
    parts = dict(zip(_IN_REQUEST, usual, strict=True))
    if not len(rows := is_odd.arg_true()):
        return parts
    spaced = request.gather(rows).str.extract_groups(_REQUEST).struct
    return {name: part.scatter(rows, spaced[name]) for name, part in parts.items()}


def _as_iso(written: pl.Series) -> pl.Series:
    distinct = written.drop_nulls().unique()  # parse each once, as a busy log repeats its times
    iso = distinct.clear(len(distinct))
    for format in _ACCESS_TIMES:
        if iso.has_nulls():
            times = distinct.str.to_datetime(format, strict=False)
            iso = iso.fill_null(times.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"))
    return written.replace(distinct, iso.fill_null(distinct))


def logfmt(text: pl.Series, wanted: Collection[str], lines: Lines | None = None) -> Matched:
    """Parses logfmt. A name with no `=` is true, and `name=` or `name=null` is null.

    A line that gives a wanted name two different values is rejected, because one of them may be
    part of an unquoted message, and nothing says which.
    """
    fits = text.str.contains(_USUAL_LOGFMT)
    if len(others := _misfits(fits)):
        if len(odd := others[text.gather(others).str.contains(_LOGFMT_DIALECT).to_numpy()]):
            uncoloured = text.gather(odd).str.replace_all(_COLOUR, "")
            requoted = pl.Series([_LOGFMT_TOKEN.sub(_requoted, each) for each in uncoloured])
            text, lines = text.clone().scatter(odd, requoted), None
        fits = fits.scatter(others, text.gather(others).str.contains(_LOGFMT))
    words, columns = _words(text, lines, fits), {}
    names = [name for name in wanted if name and name[0].encode() in words.lines.data]
    for name, starts in zip(names, words.named([name.encode() for name in names]), strict=True):
        rows, values = _logfmt_values(words, starts, len(name.encode()))
        if (is_repeat := np.diff(rows, prepend=-1) == 0).any():
            differs = is_repeat & values.ne_missing(values.shift()).to_numpy()
            fits = fits.scatter(rows[differs], False)
            rows, values = rows[~is_repeat], values.filter(~is_repeat)
        if len(rows):
            columns[name] = words.column(rows, values)
    return Matched(fits, columns, _logfmt_names(words.lines))


# The formats that need no argument, and so can be recognised from a sample.
MATCHERS: dict[str, Matcher] = {"combined": combined, "cri": cri, "logfmt": logfmt}


def _logfmt_names(lines: Lines) -> Iterator[str]:
    """The field names in the first few lines. A generator, since most callers never read them."""
    words = Words(lines.slice(0, _WORDS_NAMED))
    starts = words.starts()[:-1][:_WORDS_NAMED]
    some = words.lines.cut(starts, words.ends(starts))
    yield from some.str.extract('^([^="]+)=').drop_nulls().unique()


def _logfmt_values(words: Words, starts: Rows, length: int) -> tuple[Rows, pl.Series]:
    """The row and value of each word at `starts`. Each begins with a name of `length` bytes."""
    after, ends, rows = starts + length, words.ends(starts), words.lines.rows_of(starts)
    is_alone, is_kept = after == ends, after <= ends
    if is_alone.any():
        # If a line has both `error` and `error=x`, the bare `error` is just a word of a message.
        is_kept &= ~(is_alone & np.isin(rows, rows[after < ends]))
    if not is_kept.all():
        rows, after, ends, is_alone = (each[is_kept] for each in (rows, after, ends, is_alone))
    values = _null_for(_unquoted(words, after + ~is_alone, ends), ["", "null"])
    return rows, values.scatter(np.flatnonzero(is_alone), "true") if is_alone.any() else values


def _words(text: pl.Series, lines: Lines | None, fits: pl.Series) -> Words:
    """The words of the texts that fit. The others are left empty, as their quotes may not pair."""
    if lines is None:
        return Words(Lines.of_texts(text if fits.all() else text.set(~fits, "")))
    return Words(lines.blanked(_misfits(fits).tolist()))


def _misfits(fits: pl.Series) -> Rows:
    return np.empty(0, np.int64) if fits.all() else np.flatnonzero(~fits.to_numpy())


def _unquoted(words: Words, starts: Rows, ends: Rows, *, is_all_escaped: bool = False) -> pl.Series:
    """Strips quotes. Escapes are decoded only in quoted values, unless `is_all_escaped`."""
    if (is_quoted := words.bytes.take(starts) == ord('"')).any():
        is_quoted &= words.bytes.take(ends - 1) == ord('"')
    text = words.lines.cut(starts + is_quoted, ends - is_quoted)
    if is_all_escaped:
        return _unescaped(text)
    return _unescaped(text).zip_with(pl.Series(is_quoted), text) if is_quoted.any() else text


def _requoted(token: re.Match[str]) -> str:
    """Turns ='a b' into ="a b" and =[a b] into ="[a b]", and drops a comma between two pairs."""
    if token.lastgroup is None:
        return token[0]
    if token.lastgroup == "comma":
        return ""
    if token.lastgroup == "quoted":
        respelt = {'"': r"\"", r"\'": "'"}
        value = re.sub(r'\\.|"', lambda each: respelt.get(each[0], each[0]), token["quoted"])
    else:
        value = token["bracketed"].replace("\\", r"\\").replace('"', r"\"")
    return f'="{value}"'


def _null_for(text: pl.Series, spellings: list[str]) -> pl.Series:
    for spelling in spellings:
        if (is_null := text == spelling).any():
            text = text.set(is_null, None)
    return text


def _unescaped(text: pl.Series) -> pl.Series:
    r"""Decodes escapes. nginx and Apache write é as \xC3\xA9, and logfmt writes it as \u00e9."""
    if "\\" not in text.str.join("").item():  # one long search is quicker than many short ones
        return text
    plain, rows = text.str.replace_many(_ESCAPES), text.str.contains(_CODED).arg_true()
    coded = text.gather(rows)
    decoded = {each: bytes_text(_ESCAPE.sub(_unescape, each.encode())) for each in coded.unique()}
    return plain.scatter(rows, coded.replace(decoded)) if decoded else plain


def _unescape(escape: re.Match[bytes]) -> bytes:
    spelt = escape[0].decode("latin-1")
    if escape[1]:  # decode adjacent \u escapes together, since two may form a surrogate pair
        return bytes.fromhex(spelt.replace(r"\u", "")).decode("utf-16-be", "replace").encode()
    if len(spelt) == 2:
        return _ESCAPES.get(spelt, spelt).encode("latin-1")
    code = int(spelt[2:], 16)
    return bytes([code]) if spelt[1] == "x" else chr(code).encode(errors="replace")
