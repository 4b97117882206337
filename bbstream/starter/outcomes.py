"""The ways in which a table's fields may say what succeeded."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import NamedTuple

import polars as pl

from bbstream.events.values import numbers, outcomes
from bbstream.lang.printer import format_value
from bbstream.starter.words import common_values, field, listed, mentions, words_in

Event = Mapping[str, object]

_GOOD = """success successful succeeded ok passed pass healthy up valid hit won win click clicked
converted conversion purchase purchased bought sold order signup revenue delivered opened good
accepted approved completed complete done paid survived head heads on y k"""
_BAD = """error err errored fail failed failure fault timeout timedout rejected declined denied down
defect bad bounce bounced lost dropped crash crashed fatal critical panic 5xx unavailable aborted"""
_VERDICTS = "status result outcome state conclusion verdict code value label target"
_TRIALS = """total n trial attempt request view impression visitor visit session sent seen order
call run count user all sample"""
_WEIGHTS = "count weight hit n freq frequency event request occurrence"
_NO_COUNTS = "id year month day hour time ts timestamp code status ms byte size port age index"
_DURATIONS = "duration latency elapsed took ms second"
_REQUEST = "method path url uri route endpoint"
_FEW_VALUES = 12
_MOST_COUNTS = 20


class Outcome(NamedTuple):
    score: int  # how likely it is, from 1 to 10
    fields: tuple[str, ...]
    statement: str
    why: str
    # Events for the test: one that succeeds, and then any that fail.
    success: Event | None = None
    failures: tuple[Event, ...] = ()
    default: str = ""
    where: str = ""  # a field that tells the events that count from other records
    counts: tuple[str, ...] = ()  # the part and the whole
    is_failures: bool = False  # what that part counts


def outcomes_in(frame: pl.DataFrame, line_format: str) -> list[Outcome]:
    """Of equals, a table's last column comes first."""
    found = list(_counts(frame))
    for column in reversed([column for column in frame if column.count()]):
        if line_format == "otlp" and column.name == "status.code":
            why = "A span succeeds unless its status is 2, which is ERROR."
            found.append(Outcome(10, (column.name,), "success status.code != 2", why))
        for guess in (_status, _flag, _word, _level, _error, _duration, _most_common):
            found += guess(frame, column)
    return found


def weight_of(frame: pl.DataFrame, outcome: Outcome) -> str | None:
    names = (name for name in _whole_numbers(frame) if name not in outcome.fields)
    # A longer name, such as retry_count, tends to describe the event itself.
    weights = (name for name in names if all(mentions(w, _WEIGHTS) for w in words_in(name)))
    return None if outcome.counts else next((name for name in weights if words_in(name)), None)


def _whole_numbers(frame: pl.DataFrame) -> dict[str, pl.Series]:
    found = {}
    for column in frame:
        if mentions(column.name, f"{_GOOD} {_BAD}") or not mentions(column.name, _NO_COUNTS):
            digits = column.str.replace_all(r"\.0+$|[, ]", "").cast(pl.Int64, strict=False)
            is_whole = digits.count() == column.count() > len(column) / 2
            if is_whole and (digits >= 0).all():
                found[column.name] = digits
    return found


def _counts(frame: pl.DataFrame) -> Iterator[Outcome]:
    columns = _whole_numbers(frame)
    names = sorted(columns, key=lambda name: not mentions(name, f"{_GOOD} {_BAD} {_TRIALS}"))
    for part, whole in permutations(names[:_MOST_COUNTS], 2):
        if not ((columns[part] <= columns[whole]).all() and (columns[whole] > 1).any()):
            continue
        is_failures = mentions(part, _BAD)
        signs = (is_failures or mentions(part, _GOOD)) + (
            mentions(whole, _TRIALS) and not mentions(whole, _BAD)
        )
        if signs or len(columns) == 2:
            # A part that is only ever 0 or 1 is more likely an outcome of its own.
            score = (4, 5, 9)[signs] - 3 * int(not (columns[part] > 1).any())
            kind = "failed" if is_failures else "succeeded"
            yield Outcome(
                score,
                (part, whole),
                f"counts {field(part)} {'failures ' * is_failures}of {field(whole)}",
                f"Each record holds totals: {field(part)} never exceeds {field(whole)}, so it is "
                f"taken as how many {kind}.",
                default=f"{field(part)} = 0" * frame[part].has_nulls(),
                counts=(part, whole),
                is_failures=is_failures,
            )


def _status(frame: pl.DataFrame, column: pl.Series) -> Iterator[Outcome]:
    if not mentions(column.name, "status code response"):
        return
    codes, name, own = numbers(column), field(column.name), column.name
    is_http = codes.is_between(100, 599)
    if (is_http | (codes <= 0)).all() and is_http.sum() > column.count() / 2:
        words = common_values(column.filter(codes.is_null()))[:_FEW_VALUES]
        yield Outcome(
            8 + mentions(own, "status"),
            (own,),
            f"success {f'{name} not in {listed(words)} and ' * bool(words)}"
            f"{name} >= 100 and {name} < 500",
            f"{name} looks like an HTTP status. A request fails on a server error, or if it got no "
            "response. A client's error, such as 404, is a success.",
            {own: 200},
            ({own: 503}, {own: 0}, {own: None}),
            f"{name} = 0",
            _companion(frame, column),
        )
    elif mentions(own, "exit return grpc") and (codes == 0).any():
        why = f"{name} looks like a code in which 0 is success. None at all is a failure."
        yield Outcome(
            6,
            (own,),
            f"success {name} == 0",
            why,
            {own: 0},
            ({own: 1}, {own: None}),
            f"{name} = -1",
            _companion(frame, column),
        )


def _flag(frame: pl.DataFrame, column: pl.Series) -> Iterator[Outcome]:
    truths, name, own = outcomes(column), field(column.name), column.name
    is_bad, is_named = mentions(own, _BAD), mentions(own, f"{_GOOD} {_BAD} {_VERDICTS}")
    share = truths.count() / column.count()
    if not (share >= 0.9 if is_named else share == 1 and truths.n_unique() > 1):
        return
    score, is_sparse = 7 if is_named else 3, column.has_nulls()
    if is_bad:
        # One word may be spelt in several ways, and an unknown one is rejected.
        passes = common_values(column.filter(~truths))[:_FEW_VALUES] or ["false"]
        yield Outcome(
            score,
            (own,),
            f"success {name} in {listed(passes)}",
            f"{name} is yes or no, and its name says that yes is a failure.",
            {own: passes[0]},
            ({own: next(iter(common_values(column.filter(truths))), "true")},),
            f"{name} = {format_value(passes[0])}" * is_sparse,
        )
    else:
        why = f"{name} is yes or no." + " No answer is a failure." * is_sparse
        failures: tuple[Event, ...] = ({own: 0}, {own: None})[: 1 + is_sparse]
        where = _companion(frame, column)
        yield Outcome(
            score,
            (own,),
            f"success {name}",
            why,
            {own: 1},
            failures,
            f"{name} = 0" * is_sparse,
            where,
        )


def _word(frame: pl.DataFrame, column: pl.Series) -> Iterator[Outcome]:
    name, own = field(column.name), column.name
    if column.n_unique() > _FEW_VALUES or outcomes(column).count() == column.count():
        return
    values = common_values(column)
    bad = [value for value in values if mentions(value, f"{_BAD} not")]
    good = [
        v for v in values if len(words_in(v)) == 1 < len(v) and mentions(v, _GOOD) and v not in bad
    ]
    if good:
        is_sparse = column.has_nulls()
        yield Outcome(
            7 if mentions(own, _VERDICTS) else 5 if bad else 2,
            (own,),
            f"success {name} in {listed(good)}",
            f"{name} holds words for an outcome. Any other word, or none, is a failure.",
            {own: good[0]},
            ({own: next(iter(bad), "other")}, *[{own: None}] * is_sparse),
            f'{name} = "none"' * is_sparse,
            _companion(frame, column),
        )


def _level(frame: pl.DataFrame, column: pl.Series) -> Iterator[Outcome]:
    name, own = field(column.name), column.name
    values = common_values(column) if mentions(own, "level severity lvl") else []
    if usual := next((value for value in values if mentions(value, "info information debug")), ""):
        spell = str.upper if usual.isupper() else str.title if usual.istitle() else str.lower
        bad = sorted({spell("error"), spell("fatal"), *(v for v in values if mentions(v, _BAD))})
        why = f"{name} looks like a log level, so a line fails if it tells of an error."
        statement = f"success {name} not in {listed(bad)}"
        default = f'{name} = "none"' * column.has_nulls()
        yield Outcome(4, (own,), statement, why, {own: usual}, ({own: bad[0]},), default)


def _error(frame: pl.DataFrame, column: pl.Series) -> Iterator[Outcome]:
    name, own = field(column.name), column.name
    if column.has_nulls() and mentions(own, "error err exception failure fault"):
        why = f"Only some events have {name}, so those are taken as the failures."
        yield Outcome(
            6,
            (own,),
            f"success {name} is null",
            why,
            {own: None},
            ({own: "any"},),
            f"{name} = null",
        )


def _duration(frame: pl.DataFrame, column: pl.Series) -> Iterator[Outcome]:
    if mentions(column.name, _DURATIONS) and (slow := numbers(column).quantile(0.95)):
        name, own, limit = field(column.name), column.name, float(f"{slow:.2g}")
        limit = int(limit) if limit.is_integer() else limit
        why = f"No field looks like an outcome, so a success is a {name} as low as most."
        if 0 < limit < 1e15:
            failures = ({own: 2 * limit}, {own: None})
            yield Outcome(
                2,
                (own,),
                f"success {name} <= {limit}",
                f"{why} None at all is a failure.",
                {own: limit},
                failures,
                f"{name} = {2 * limit}",
                _companion(frame, column),
            )


def _most_common(frame: pl.DataFrame, column: pl.Series) -> Iterator[Outcome]:
    if 1 < column.n_unique() <= _FEW_VALUES and (values := common_values(column)):
        name, own = field(column.name), column.name
        why = f"No field looks like an outcome. This is only the commonest {name}: replace it."
        statement = f"success {name} == {format_value(values[0])}"
        default = f"{name} = {format_value(f'not {values[0]}')}" * column.has_nulls()
        yield Outcome(
            1, (own,), statement, why, {own: values[0]}, ({own: f"not {values[0]}"},), default
        )


def _companion(frame: pl.DataFrame, column: pl.Series) -> str:
    """A log mixes requests with other lines. A request that has no outcome must still count."""
    has_outcome = column.is_not_null()
    companions = (
        other.name
        for other in frame
        if other.name != column.name
        and mentions(other.name, _REQUEST)
        and other.has_nulls()
        and not other.filter(has_outcome).has_nulls()
    )
    return next(companions, "")
