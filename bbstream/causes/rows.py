"""An answer's slices and keys as JSON objects, and as flat tables."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import polars as pl

from bbstream.causes.finding import Finding, Slice
from bbstream.causes.inquiry import Answer
from bbstream.clock import as_datetime

_FIGURES = {"n": pl.Int64, "failures": pl.Int64, "rate": pl.Float64, "before": pl.Float64}
_TIMES = dict.fromkeys(["onset", "end"], pl.Datetime("us", "UTC"))


def slice_rows(answer: Answer) -> Iterator[dict[str, Any]]:
    for key, finding in answer.findings.items():
        named = dict(zip(answer.key_fields, key, strict=True))
        for each in finding.slices:
            yield {"key": named, **each.as_dict(), **_times(finding)}


def slice_table(answer: Answer) -> pl.DataFrame:
    """A row for each slice: `slice` in words, and a column for each field, null if not in it."""
    text = ["slice", *(f"slice.{name}" for name in answer.fields)]
    cells = [
        (*key, str(each), *map(each.values.get, answer.fields), *_figures(each), each.share, *times)
        for key, finding in answer.findings.items()
        for times in [_times(finding).values()]
        for each in finding.slices
    ]
    return _table(answer, cells, text, {**_FIGURES, "share": pl.Float64})


def key_table(answer: Answer) -> pl.DataFrame:
    cells = [
        (*key, each.verdict.value, each.text, *_figures(each), *_times(each).values())
        for key, each in answer.findings.items()
    ]
    return _table(answer, cells, ["verdict", "text"], _FIGURES)


def _figures(subject: Finding | Slice) -> Iterator[Any]:
    return (getattr(subject, name) for name in _FIGURES)


def _table(
    answer: Answer, cells: list[tuple[Any, ...]], text: list[str], figures: dict[str, Any]
) -> pl.DataFrame:
    names = [*(f"key.{name}" for name in answer.key_fields), *text]
    return pl.DataFrame(cells, dict.fromkeys(names, pl.String) | figures | _TIMES, orient="row")


def _times(finding: Finding) -> dict[str, datetime | None]:
    moments = (None if time is None else as_datetime(time) for time in (finding.onset, finding.end))
    return dict(zip(_TIMES, moments, strict=True))
