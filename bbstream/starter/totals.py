"""Finds the fields that say how many events one record stands for, for `counts` and `weight`."""

from collections.abc import Iterator
from itertools import permutations

import polars as pl

from bbstream.events.values import numbers
from bbstream.starter.outcomes import Outcome, Rank
from bbstream.starter.words import (
    BAD,
    DURATIONS,
    FAILURE,
    GOOD,
    SUCCESS,
    ends_in,
    field,
    mentions,
    words_in,
)

# Words in the names of fields that count trials, with the likeliest first.
_TRIALS = """trial attempt request test call impression sent visitor visit view viewer session run
seen order total all n k sample count user"""
_WEIGHTS = "count weight hit n freq frequency event request occurrence"
_NO_COUNTS = f"""{DURATIONS} id year month day hour time ts timestamp start end code status byte
size port age index"""
_MOST_COUNTS = 20
_FEW_VALUES = 12
_FEW_ROWS = 4


def totals_in(frame: pl.DataFrame) -> Iterator[Outcome]:
    """A `counts` guess for each pair of integer columns like `errors` and `requests`."""
    columns = _whole_numbers(frame)
    names = sorted(columns, key=lambda name: not mentions(name, f"{GOOD} {BAD} {_TRIALS}"))
    for whole, part in permutations(sorted(names[:_MOST_COUNTS], key=_trials_order), 2):
        some, every = columns[part], columns[whole]
        # A count of successes or of failures is never the total, even if it is always the larger.
        if mentions(whole, f"{SUCCESS} {FAILURE}") or not (some <= every).all():
            continue
        is_failures = mentions(part, BAD)
        is_part = is_failures or mentions(part, GOOD) or part.lower() in ("y", "k", "heads")
        is_whole = mentions(whole, _TRIALS) and not mentions(whole, BAD)
        # A column of only 0 and 1, like `paid`, is a flag, unless its name is plural or says count.
        is_count = (some > 1).any() or part.endswith("s") or mentions(part, "count total num")
        if not (is_part or is_whole or len(columns) == 2) or not (every > 1).any():
            continue
        yield Outcome(
            Rank.COMMONEST if not is_count else Rank.TOTALS if is_part and is_whole else Rank.PAIR,
            (some > 0).any() and (some < every).any(),
            (part, whole),
            f"counts {field(part)} {'failures ' * is_failures}of {field(whole)}",
            f"Each record holds totals: {field(part)} never exceeds {field(whole)}, so it is "
            f"taken as how many {'failed' if is_failures else 'succeeded'}.",
            default=f"{field(part)} = 0" * frame[part].has_nulls(),
            counts_failures=is_failures,
        )


def weight_in(frame: pl.DataFrame, outcome: Outcome) -> tuple[str | None, bool]:
    """The field whose name suggests a weight, if any, and whether the values bear that out."""
    for name, values in _whole_numbers(frame).items():
        # Every word of the name must suggest a weight, so `count` qualifies but `retry_count` not.
        is_named = words_in(name) and all(mentions(word, _WEIGHTS) for word in words_in(name))
        if is_named and name not in outcome.fields and not outcome.is_totals:
            if _is_serial(values.drop_nulls()):
                continue
            # Beside measurements such as age, `weight` or `hits` is probably a measurement too.
            is_plain = mentions(name, "count n freq frequency occurrence")
            others = frame.drop(name, *outcome.fields)
            is_likely = is_plain or not any(map(_is_measurement, others))
            # The same number in every row is more often a setting, such as a sample size.
            return name, is_likely and (values.n_unique() > 1 or frame.height <= _FEW_ROWS)
    return None, False


def _trials_order(name: str) -> int:
    words = _TRIALS.split()
    return next((index for index, word in enumerate(words) if mentions(name, word)), len(words))


def _whole_numbers(frame: pl.DataFrame) -> dict[str, pl.Series]:
    found = {}
    for column in frame:
        is_other = mentions(column.name, _NO_COUNTS) or column.name.lower().endswith("id")
        is_rate = ends_in(column.name, "s sec rate ratio percent pct") or "%" in column.name
        if not is_rate and (mentions(column.name, f"{GOOD} {BAD}") or not is_other):
            digits = column.str.replace_all(r"\.0+$|[, ]", "").cast(pl.Int64, strict=False)
            is_whole = digits.count() == column.count() > len(column) / 2
            if is_whole and (digits >= 0).all():
                found[column.name] = digits
    return found


def _is_serial(values: pl.Series) -> bool:
    """Whether the values look like serial numbers, even if some are missing or out of order."""
    steps, gaps = values.diff().drop_nulls(), values.sort().diff().drop_nulls()
    is_consecutive = len(steps) >= 2 and (
        (gaps == 1).sum() > 0.7 * len(gaps) or (steps == 1).sum() > 0.7 * len(steps)
    )
    return is_consecutive or (len(steps) >= 8 and (steps > 0).sum() >= 0.8 * len(steps))


def _is_measurement(column: pl.Series) -> bool:
    is_label = mentions(column.name, "id year month day date hour time ts timestamp code status")
    return not is_label and numbers(column).n_unique() > _FEW_VALUES
