"""Changes in an alert's state, and their messages."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import polars as pl

from bbstream.engine import frames
from bbstream.engine.counts import Key
from bbstream.events.model import NO_STAMP
from bbstream.spec.columns import ALERT_COLUMNS
from bbstream.spec.model import Spec
from bbstream.spec.variables import fill_key

Pairs = tuple[tuple[str, str], ...]


class Transition(NamedTuple):
    """An alert's change to or from `firing`, or to `ok`, in one of a batch's reports.

    If it has a `reason`, an edit or a forgotten key ended the alert, before the report at `row`.
    """

    row: int
    alert: str
    state: str
    previous: str
    key: Key
    window: int | None
    labels: Pairs
    annotations: Pairs
    reason: str | None = None
    time: int = NO_STAMP
    is_muted: bool = False

    @property
    def is_announced(self) -> bool:
        """Whether the change goes to topics, files and the log. Paging sees every change."""
        is_cut_short = self.reason is not None and self.previous == "no_data"
        return not self.is_muted and (is_cut_short or "firing" in (self.state, self.previous))


def in_order(transitions: Sequence[Transition]) -> list[Transition]:
    """Sort changes by row. If their messages differ in labels, annotations or reason, sort by
    window and alert instead, so that `alert_frames` makes fewer tables."""
    ordered = sorted(transitions, key=lambda each: (each.row, each.reason is None, each.alert))
    if len(set(map(_form, ordered))) > 1:
        ordered.sort(key=lambda each: (each.window or 0, each.alert))
    return ordered


def alert_frames(
    spec: Spec, reports: pl.DataFrame, transitions: Sequence[Transition]
) -> Iterator[pl.DataFrame]:
    """A message for each transition, in order. The messages in one table have the same fields."""
    for _, alike in groupby(transitions, _form):
        run = list(alike)
        first, length = run[0], len(run)
        changes = pl.DataFrame([each[1:4] for each in run], ALERT_COLUMNS, orient="row")
        if first.reason is None:
            frame = reports[pl.Series([each.row for each in run])].hstack(changes)
        else:
            frame = _heading(spec, run).hstack(changes).with_columns(reason=pl.lit(first.reason))
        for name, pairs, column in (
            ("labels", first.labels, partial(frames.repeated, length=length)),
            ("annotations", first.annotations, partial(_filled, spec, run)),
        ):
            if pairs:
                members = [column(text).alias(label) for label, text in pairs]
                frame = frame.with_columns(frames.struct(members, length).alias(name))
        yield frame


def _filled(spec: Spec, run: Sequence[Transition], text: str) -> pl.Series:
    """An annotation's text for each change, with `${key.FIELD}` filled in."""
    return pl.Series(fill_key(text, spec, [each.key for each in run]), dtype=pl.String)


def _form(change: Transition) -> tuple[object, ...]:
    return change.labels, change.annotations, change.reason


def _heading(spec: Spec, run: Sequence[Transition]) -> pl.DataFrame:
    """A report's first columns, for an alert that ends with no report."""
    columns = {
        "spec": frames.repeated(spec.name, len(run)),
        "revision": frames.repeated(spec.revision, len(run)),
        "key": frames.keys(spec, [each.key for each in run]),
    }
    if spec.window and run[0].window is not None:
        columns["window"] = frames.bounds(spec.window, [each.window or 0 for each in run])
    return pl.DataFrame(columns)
