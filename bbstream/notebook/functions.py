"""The commands `run`, `backtest`, `blame`, `fit` and `plot`, and the gate, on a table in memory."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import date, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from bbstream.backtest import backtest, rows
from bbstream.causes.inquiry import Question, inquire
from bbstream.causes.rows import key_table, slice_table
from bbstream.charts import PlotData, check_installed
from bbstream.clock import microseconds, wall_clock
from bbstream.engine import MAX_KEYS, Engine, reject_future
from bbstream.errors import BbstreamError, UsageError
from bbstream.events.model import NONE_ACCEPTED, Events
from bbstream.events.reader import EventReader
from bbstream.lang import format_prior, load, parse, parse_duration
from bbstream.lang.reader import parse_prior
from bbstream.notebook.tables import in_memory, like, reports_table
from bbstream.runtime.offline import report_batches
from bbstream.spec import limits
from bbstream.spec.model import Spec
from bbstream.spec.variables import bind
from bbstream.spec_tests.gate import Feed, GateResult, verdict_on

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SpecLike = Spec | str | os.PathLike[str]


def run(spec: SpecLike, table: Any, *, max_keys: int = MAX_KEYS) -> Any:
    """The spec's reports on the table's rows, as a flat table: pandas for pandas, or else Polars.

    `spec` is a `Spec`, its text or its file. It raises `BbstreamError` where `bbstream run` fails.
    """
    with _Call(table) as call:
        spec = call.spec(spec)
        engine, call.table = Engine(spec, max_keys=max_keys), in_memory(spec, table)
        [events] = call.read(spec)
        frames = [batch.frame for batch in report_batches(engine, [events]) if batch.counts]
        if events.accepted.height or events.filtered.height:
            engine.check_baseline()
    return reports_table(spec, frames, call.table, events)


def gate(spec: SpecLike, table: Any, *, max_keys: int = MAX_KEYS) -> GateResult:
    """Judge the spec's `require` on the table's rows, as `bbstream run` does at its end."""
    with _Call(table) as call:
        spec = call.spec(spec)
        if not spec.requirements:
            raise UsageError("This spec has no `require`, so there is nothing to judge.")
        feeds = [Feed(events, wall_clock()) for events in call.read(spec)]
        return verdict_on(spec, feeds, call.readers, max_keys)


def incidents(
    spec: SpecLike,
    table: Any,
    *,
    since: date | str | None = None,
    until: date | str | None = None,
    against: SpecLike | None = None,
    summary: bool = False,
) -> Any:
    """The incidents of `bbstream backtest`, or with `summary` a row for each key.

    The table is pandas for pandas, or else Polars. A time with no zone is in UTC.
    """
    with _Call(table) as call:
        result = backtest(
            call.spec(spec, "report"),
            call.read,
            since=_instant(since),
            until=_instant(until),
            old=None if against is None else call.spec(against, "report"),
            warn=call.messages.append,
        )
    return like(table, rows.key_table(result) if summary else rows.incident_table(result))


def blame(
    spec: SpecLike,
    table: Any,
    *,
    at: date | str | None = None,
    length: timedelta | str | None = None,
    by: str | Sequence[str] = (),
    summary: bool = False,
) -> Any:
    """The slices that `bbstream blame` names, or with `summary` each key's verdict.

    The table is pandas for pandas, or else Polars. A time with no zone is in UTC.
    """
    names = [name.strip() for name in by.split(",")] if isinstance(by, str) else by
    question = Question(at=_instant(at), length=_duration(length), by=names)
    table = list(table) if isinstance(table, Iterator) else table  # it may be read twice
    with _Call(table) as call:
        answer = inquire(
            call.spec(spec, "prior", "report"),
            question,
            lambda reader: call.checked(reader, reader.read_objects(table)),
            lambda reader: [reader.read_objects(table)],
        )
        call.messages.extend(answer.notes)
    return like(table, key_table(answer) if summary else slice_table(answer))


def fit(spec: SpecLike, table: Any, *, components: int = 1) -> str | dict[str, str]:
    """The prior under which the counts of the spec's keys are most probable, as it is written
    after `prior`. The spec needs no `prior` or `report` of its own.

    With named outcomes it returns a dict, which has each one's prior under its name.
    """
    # SciPy's optimisers are slow to import, and only this function needs them.
    from bbstream.runtime.prior_fitting import learn_priors

    if not 1 <= components <= limits.FITTED_COMPONENTS:
        raise UsageError(f"`components` must be from 1 to {limits.FITTED_COMPONENTS}.")
    with _Call(table) as call:
        spec = call.spec(spec, "prior", "report")
        priors = learn_priors(spec, call.read, components, call.messages.append)
    texts = {name: format_prior(prior) for name, prior in priors.items()}
    return texts if spec.outcomes else texts[""]


def plot(spec: SpecLike, table: Any = (), *, priors: str | Sequence[str] = ()) -> "Figure":
    """The picture of `bbstream plot`, as a Matplotlib figure. With no table it shows the prior.

    `priors` are drawn beside the spec's own, each with its posterior.
    """
    check_installed()
    from bbstream.charts.figure import figure_of

    with _Call(table) as call:
        spec = call.spec(spec, "report")
        texts = [priors] if isinstance(priors, str) else priors
        others = {text: parse_prior(text, spec, "priors") for text in texts}
        data = PlotData(spec, call.read(spec), others)
    return figure_of(data)


def _instant(when: date | str | None) -> int | None:
    try:
        return None if when is None else microseconds(datetime.fromisoformat(str(when)))
    except ValueError:
        raise UsageError(f"{when!r} is not a time. Write it as 2026-01-31T09:00:00Z.") from None


def _duration(length: timedelta | str | None) -> int | None:
    if isinstance(length, timedelta):
        return length // timedelta(microseconds=1)
    return None if length is None else parse_duration(length)


class _Call(AbstractContextManager["_Call"]):
    """Reads the spec and the table of one call, as a command would read its files.

    It holds warnings back until the call ends, so that each one points at the caller's line.
    """

    def __init__(self, table: Any) -> None:
        self.table = table
        self.messages: list[str] = []
        self.readers: list[EventReader] = []

    def __exit__(self, *_: object) -> None:
        # Collect the readers' warnings only now, as the engine adds some until its input ends.
        about_input = [each.text for reader in self.readers for each in reader.input_warnings()]
        for message in (*self.messages, *about_input):
            warnings.warn(message, stacklevel=3)

    def spec(self, spec: SpecLike, *optional: str) -> Spec:
        """Loads a spec. A string is its text, unless it is one line that ends in .bbs."""
        if isinstance(spec, str) and ("\n" in spec or not spec.endswith(".bbs")):
            spec = parse(spec, optional=optional)
        elif not isinstance(spec, Spec):
            spec = load(spec, optional=optional)
        self.messages += spec.warnings
        return bind(spec)

    def read(self, spec: Spec, check: Callable[[Events], Events] | None = None) -> list[Events]:
        """Reads the table. `check` applies the engine's rejections, so that warnings count them."""
        reader, check = EventReader(spec), check or partial(reject_future, spec, now=wall_clock())
        return self.checked(reader, check(reader.read_objects(self.table)))

    def checked(self, reader: EventReader, events: Events) -> list[Events]:
        """Returns `[events]`, after raising or warning wherever the command line would."""
        self.readers.append(reader)
        reader.check_fields()
        if events.rejected.height:
            fates = events.fates()
            [row] = events.records_of(events.rejected["row"][:1])
            first = f"The first is at position {row}: {events.rejected['reason'][0]}"
            if events.accepted.is_empty():
                raise BbstreamError(f"{NONE_ACCEPTED}. {first}")
            count, total = fates.rejected + fates.partly_rejected, sum(fates[:3])
            how = " for some outcome" * bool(fates.partly_rejected)
            self.messages.append(f"{count:,} of {total:,} events were rejected{how}. {first}")
        return [events]
