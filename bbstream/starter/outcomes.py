"""The ways in which one field of a table may say what succeeded, and how likely each is.

A guess is made only if the field's values fit it, and the field's name then decides its `Rank`. A
guess that gives every event of the sample the same outcome is ranked lower.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum, auto
from http import HTTPStatus
from typing import NamedTuple

import polars as pl

from bbstream.events.values import numbers, outcomes
from bbstream.lang.printer import format_value, format_values
from bbstream.starter.filters import Filter, endings, filters_for, kept_by
from bbstream.starter.words import (
    BAD,
    DURATIONS,
    EXIT_CODES,
    FAILURE,
    GOOD,
    SUCCESS,
    VERDICTS,
    common_values,
    ends_in,
    field,
    mentions,
    words_in,
)
from bbstream.text import rounded

Event = Mapping[str, object]

_CODE_KINDS = f"{VERDICTS} {FAILURE} exit return response grpc"
_QUANTITIES = f"{DURATIONS} time byte size length count id amount price port"
# Words that mark a field as a setting or detail, not the outcome: allow_failure, cache_hit.
_DETAILS = "allow allowed continue ignore retry on notify expect expected cache cached"
# Words that mark a field as describing another hop, attempt or job, as in upstream_status.
_INDIRECT = "upstream origin target backend previous prev last parent"
# Proxies add a few codes of their own to the registered ones.
_HTTP_CODES = [*map(float, [*HTTPStatus, 444, 460, 463, 499, *range(520, 531), 561])]
_FEW_VALUES = 12


class Rank(IntEnum):
    """How strong the evidence for a guess is, from the weakest."""

    COMMONEST = auto()  # Any field's commonest value.
    WEAK_CONSTANT = auto()  # Would rank below NAMED, but gives all events the same outcome.
    DURATION = auto()
    UNNAMED = auto()  # A yes/no field whose name doesn't say what it means.
    PAIR = auto()  # A column of numbers that never exceeds another column.
    CONSTANT = auto()  # Would rank NAMED or higher, but gives all events the same outcome.
    HINTED = auto()  # A log level, or an error that only some events have.
    NAMED = auto()  # A name such as `clicked`, or words such as "ok" and "failed".
    CODE = auto()  # An HTTP status or an exit code.
    TOTALS = auto()  # Counts such as `errors` of `requests`.
    EXPLICIT = auto()  # A field that states the outcome, such as `success` or `conclusion`.


class Outcome(NamedTuple):
    """One guess at what a success is."""

    rank: Rank
    varies: bool  # Whether the sample has both successes and failures.
    fields: tuple[str, ...]
    statement: str
    why: str
    examples: tuple[Event, ...] = ()  # For the spec's test: a success, and then failures.
    default: str = ""
    filters: tuple[Filter, ...] = ()
    counts_failures: bool = False

    @property
    def is_totals(self) -> bool:
        """Whether this is a `counts` statement, whose fields are then the part and the whole."""
        return self.statement.startswith("counts")

    @property
    def effective_rank(self) -> Rank:
        if self.varies:
            return self.rank
        return Rank.CONSTANT if self.rank >= Rank.NAMED else Rank.WEAK_CONSTANT

    @property
    def likelihood(self) -> tuple[int, ...]:
        """A sort key, likeliest highest. At equal rank, `status` beats `card_check_status`."""
        name = self.fields[0]
        is_direct = not mentions(name, _INDIRECT)
        return self.effective_rank, self.rank, is_direct, -name.count("."), -len(words_in(name))


def outcomes_in(frame: pl.DataFrame, column: pl.Series, name: str) -> Iterator[Outcome]:
    """The guesses that read this column. `name` is its own name, or that of the metric it holds."""
    if not column.count():
        return
    # Don't also read a code as a yes/no flag: exit code 0 is a success, but flag 0 is a failure.
    codes = [*_http_status(column, name)] or [*_exit_code(column, name)]
    verdicts = codes or [*_flag(column, name)] or [*_words(column, name)]
    for guess in (*verdicts, *_duration(column, name)):
        filters = (*guess.filters, *filters_for(frame, column))
        rest = kept_by(filters, frame)[column.name]
        if rest.count():
            yield guess._replace(filters=filters, varies=guess.varies and rest.n_unique() > 1)
    for other in (_log_level, _sparse_error, _commonest):
        yield from other(column)


def _guess(
    column: pl.Series,
    rank: Rank,
    test: str,
    why: str,
    examples: Sequence[object],
    default: str = "",
) -> Outcome:
    """A guess that reads one column. `examples` and `default` are values of that column."""
    events = tuple({column.name: value} for value in examples)
    default = default and f"{field(column.name)} = {default}"
    return Outcome(rank, True, (column.name,), f"success {test}", why, events, default)


def _http_status(column: pl.Series, name: str) -> Iterator[Outcome]:
    is_named = mentions(name, f"{VERDICTS} code response statuscode")
    if ends_in(name, _QUANTITIES) or not (codes := numbers(column)).count():
        return
    answers = codes.filter(codes > 0)
    is_http = answers.is_in(_HTTP_CODES).sum() >= 0.9 * len(answers) > 0
    # If the name gives no hint, look for 200 beside a code that isn't round, such as 404 or 503.
    is_telling = (answers == 200).any() and (answers % 100 != 0).any()
    if not (is_http and (is_named or is_telling)):
        return
    words, own = common_values(column.filter(codes.is_null()))[:_FEW_VALUES], field(column.name)
    test = f"{own} not in ({format_values(words)}) and " * bool(words)
    test += f"{own} >= 100 and {own} < 500"
    why = (
        f"{own} looks like an HTTP status. A request fails on a server error, or if it got no "
        "response. A client's error, such as 404, is a success."
    )
    rank = Rank.CODE if is_named else Rank.HINTED
    guess = _guess(column, rank, test, why, [200, 503, 0, None], default="0")
    yield guess._replace(varies=not codes.is_between(100, 399).fill_null(False).all())


def _exit_code(column: pl.Series, name: str) -> Iterator[Outcome]:
    is_code = ends_in(name, "code")
    is_exit = ends_in(name, EXIT_CODES) or (
        ends_in(name, "code status value") and mentions(name, "exit return grpc")
    )
    if not (is_exit or is_code or ends_in(name, f"{VERDICTS} {FAILURE}")):
        return
    codes, own = numbers(column), field(column.name)
    if codes.count() < 0.9 * column.count() or (codes % 1 != 0).any():
        return
    # A `status` of only 0 and 1 is a yes/no flag. With other numbers too, 0 means success.
    has_more = not codes.is_between(0, 1).all() and codes.mode().min() == 0
    if is_exit or has_more or (is_code and (codes == 0).any()):
        is_named = is_exit or words_in(name) == ("code",) or mentions(name, _CODE_KINDS)
        rank = Rank.CODE if is_named else Rank.UNNAMED
        test, why = f"{own} == 0", f"{own} looks like a code in which 0 is success."
        # A missing error code means success, but a missing exit code means the process never ended.
        if mentions(name, FAILURE):
            yield _guess(column, rank, test, why, [0, 1], default="0")
        else:
            why += " None at all is a failure."
            yield _guess(column, rank, test, why, [0, 1, None], default="-1")


def _flag(column: pl.Series, name: str) -> Iterator[Outcome]:
    truths, own, is_sparse = outcomes(column), field(column.name), column.has_nulls()
    last_part = name.rpartition(".")[2]
    is_verdict = ends_in(name, VERDICTS) and len(words_in(last_part)) == 1
    is_textbook = name.lower() in ("y", "head", "heads")
    if mentions(last_part, _DETAILS):
        rank = Rank.UNNAMED
    elif is_verdict or ends_in(name, f"{SUCCESS} {FAILURE}"):
        rank = Rank.EXPLICIT
    elif mentions(last_part, f"{GOOD} {BAD} {VERDICTS} value label target") or is_textbook:
        rank = Rank.NAMED
    else:
        rank = Rank.UNNAMED
    varies = truths.n_unique() > 1
    if truths.count() < (0.9 if rank > Rank.UNNAMED else 1) * column.count():
        return
    if rank == Rank.UNNAMED and not varies:
        return
    if mentions(last_part, BAD) != mentions(last_part, "no not non"):
        test, values = f"{own} == false", [0, 1]
        why = f"{own} is yes or no, and yes seems to be a failure."
    else:
        test, values, why = own, [1, 0], f"{own} is yes or no."
    why += " No answer is taken as no." * is_sparse
    yield _guess(column, rank, test, why, values, default="0" * is_sparse)._replace(varies=varies)


def _words(column: pl.Series, name: str) -> Iterator[Outcome]:
    is_verdict = ends_in(name, VERDICTS)
    # Allow a field like `status` more values, as it may have many like "CANCELLED by 1001".
    if column.n_unique() > (10 * _FEW_VALUES if is_verdict else _FEW_VALUES):
        return
    values, own = common_values(column), field(column.name)
    bad = [value for value in values if mentions(value, f"{BAD} not timed")]
    good = [v for v in values if len(words_in(v)) == 1 and mentions(v, f"{GOOD} heads on")]
    good = [value for value in good if value not in bad]
    is_mostly_known = column.is_in([*good, *bad]).sum() >= column.count() / 2
    if good:
        filters = tuple(endings(column, [*good, *bad]) if bad and not is_mostly_known else ())
        is_sparse = column.has_nulls() and not filters
        if is_verdict and is_mostly_known and not mentions(name, _DETAILS):
            # A `status` that is "completed" or "queued" says only whether the work has ended.
            is_explicit = bad or any(mentions(value, SUCCESS) for value in good)
            rank = Rank.EXPLICIT if is_explicit else Rank.NAMED
        elif mentions(name, VERDICTS) or (bad and is_mostly_known) or filters:
            rank = Rank.NAMED if bad else Rank.HINTED
        else:
            rank = Rank.PAIR if bad else Rank.DURATION
        test, why = f"{own} in ({format_values(good)})", f"{own} holds words for an outcome."
        why += " Any other word, or none, is a failure." * (not filters)
        examples = [good[0], next(iter(bad), "other"), *[None] * is_sparse]
        guess = _guess(column, rank, test, why, examples, default='"none"' * is_sparse)
        yield guess._replace(varies=not column.is_in(good).fill_null(False).all(), filters=filters)
    elif bad and is_verdict:
        test = f"{own} not in ({format_values(bad[:_FEW_VALUES])})"
        why = (
            f"{own} holds words for a failure. Any other word is a success, so add any that the "
            "sample lacks."
        )
        yield _guess(column, Rank.NAMED, test, why, ["other", bad[0]])


def _duration(column: pl.Series, name: str) -> Iterator[Outcome]:
    is_duration = mentions(name, DURATIONS) or words_in(name)[-2:] == ("response", "time")
    if is_duration and (slow := numbers(column).quantile(0.95)):
        own, limit = field(column.name), rounded(slow, 2)
        limit = int(limit) if limit.is_integer() else limit
        if 0 < limit < 1e15:
            why = (
                f"No field looks like an outcome, so a success is a {own} as low as most. None at "
                "all is a failure."
            )
            test, examples = f"{own} <= {limit}", [limit, 2 * limit, None]
            yield _guess(column, Rank.DURATION, test, why, examples, default=str(2 * limit))


def _log_level(column: pl.Series) -> Iterator[Outcome]:
    values = common_values(column) if mentions(column.name, "level severity lvl") else []
    if usual := next((value for value in values if mentions(value, "info information debug")), ""):
        spell = str.upper if usual.isupper() else str.title if usual.istitle() else str.lower
        seen, own = [value for value in values if mentions(value, BAD)], field(column.name)
        bad = sorted({spell("error"), spell("fatal"), *seen})
        test, default = f"{own} not in ({format_values(bad)})", '"none"' * column.has_nulls()
        why = f"{own} looks like a log level, so a line fails if it tells of an error."
        guess = _guess(column, Rank.HINTED, test, why, [usual, bad[0]], default)
        yield guess._replace(varies=bool(seen))


def _sparse_error(column: pl.Series) -> Iterator[Outcome]:
    is_error = mentions(column.name, "error err exception failure fault")
    # Take the field's presence as a failure only if it is never 0 or false.
    if is_error and column.has_nulls() and outcomes(column).all():
        own = field(column.name)
        why = f"Only some events have {own}, so those are taken as the failures."
        yield _guess(column, Rank.HINTED, f"{own} is null", why, [None, "any"], default="null")


def _commonest(column: pl.Series) -> Iterator[Outcome]:
    if 1 < column.n_unique() <= _FEW_VALUES and (values := common_values(column)):
        own, other = field(column.name), f"not {values[0]}"
        test = f"{own} == {format_value(values[0])}"
        default = format_value(other) * column.has_nulls()
        why = f"No field looks like an outcome. This is only the commonest {own}: replace it."
        yield _guess(column, Rank.COMMONEST, test, why, [values[0], other], default)
