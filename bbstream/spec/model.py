"""`Spec`, and the types of its parts. Durations are whole microseconds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from bbstream.spec.addresses import Address
from bbstream.spec.builtins import BUILTINS
from bbstream.spec.conditions import Condition, Count, Field, quantities
from bbstream.spec.measures import Measure, Needs
from bbstream.spec.priors import Prior
from bbstream.spec.spec_tests import SpecTest
from bbstream.spec.statements import EditKind, StatementInfo, statement

T = TypeVar("T")

_LIVE, _RESTART, _RECOUNT = EditKind.LIVE, EditKind.RESTART, EditKind.RECOUNT

OUTCOME = Field("outcome")  # the key field that named outcomes add
# The `weight` field of a spec that reads Prometheus: how many events a counter's rise stands for.
RISE = Field("$count", is_metadata=True)
BUCKET = Field("le")  # the upper bound of a histogram's bucket


@dataclass(frozen=True)
class Parse:
    field: Field | None  # None for the whole line or message
    format: str  # a name in `FORMATS`
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Default:
    field: Field
    text: str | None


@dataclass(frozen=True)
class Counts:
    part: Field
    trials: Field
    is_failures: bool = False  # whether `part` counts failures, rather than successes
    series: tuple[Field, ...] | None = None  # under `cumulative`, the fields after `per`


@dataclass(frozen=True)
class OutcomeRule:
    """One line of a named outcome, which says how to read it from an event."""

    test: Field | Condition | Counts
    where: Condition | None = None
    keys: Condition | None = None  # the condition after `for`


@dataclass(frozen=True)
class NamedOutcome:
    name: str
    rules: tuple[OutcomeRule, ...]  # a key uses its first match; the last rule has no `for`
    within: int | None = None


@dataclass(frozen=True)
class Compare:
    field: Field
    arms: tuple[str, ...] | None = None
    baseline: str | None = None


@dataclass(frozen=True)
class Stratify:
    """The strata within which arms are compared: the values of fields, or periods of time."""

    fields: tuple[Field, ...] = ()
    every: int | None = None


@dataclass(frozen=True)
class Time:
    field: Field
    format: str | None = None


@dataclass(frozen=True)
class Window:
    """Window w starts w steps after `offset`, and closes once `grace` has passed since its end.

    A method takes a window or a time as one number, or as a column of them.
    """

    size: int
    step: int
    grace: int
    offset: int = 0

    def start(self, window: Any) -> Any:
        return window * self.step + self.offset

    def end(self, window: Any) -> Any:
        return self.start(window) + self.size

    def step_of(self, time: Any) -> Any:
        """The number of the last window that holds `time`."""
        return (time - self.offset) // self.step

    def in_steps(self, duration: int) -> int:
        """One duration, rounded to a whole number of steps, and to at least one."""
        return max(1, round(duration / self.step)) * self.step

    def first_holding(self, time: Any) -> Any:
        return self.step_of(time - self.size) + 1

    def first_open(self, watermark: Any) -> Any:
        return self.first_holding(watermark - self.grace)


@dataclass(frozen=True)
class Reported:
    name: str
    measure: Measure | Count


@dataclass(frozen=True)
class Override(Generic[T]):
    """A prior or objective that applies only to the keys that meet `condition`."""

    value: T
    condition: Condition


@dataclass(frozen=True)
class Alert:
    name: str
    condition: Condition | None  # with `builtin`, just the tests of key fields joined to it, if any
    reports: int = 1
    until: Condition | None = None
    labels: tuple[tuple[str, str], ...] = ()  # in the order of their names
    annotations: tuple[tuple[str, str], ...] = ()
    builtin: str | None = None  # a name in `BUILTINS`
    usual_over: int | None = None  # the span of `below usual` or `above usual`


@dataclass(frozen=True)
class Requirement:
    condition: Condition
    keys: Condition | None = None  # None for every key


@dataclass(frozen=True)
class EveryEvents:
    count: int


@dataclass(frozen=True)
class EveryInterval:
    duration: int


@dataclass(frozen=True)
class AtEnd:
    pass


Emit = EveryEvents | EveryInterval | AtEnd


@dataclass(frozen=True, kw_only=True)
class Spec:
    """A parsed spec.

    Its fields are also the table of statements. The kinds of edit, the revision, the expansion of
    variables and the hints are all derived from that table.
    """

    name: str = statement(
        "name",
        EditKind.NEW_PIPELINE,
        "checkout",
        "",
        does="Names the reports, metrics and saved state.",
    )
    source: Address | None = statement(
        "from", _RECOUNT, 'kafka "payments"', does="Where events come from."
    )
    to: Address | None = statement(
        "to",
        EditKind.NEW_PIPELINE,
        'kafka "payments.posteriors"',
        does="Where reports go, in place of standard output.",
    )
    alerts_to: Address | None = statement(
        "alerts to", _RESTART, 'kafka "pages"', does="Where alert changes go."
    )
    more_alerts_to: tuple[Address, ...] = statement("alerts to …", _RESTART, "", ())
    rejects_to: Address | None = statement(
        "rejects to", _RESTART, 'file "rejects.jsonl"', does="Where bad events go."
    )
    parses: tuple[Parse, ...] = statement(
        "parse",
        _RECOUNT,
        "as logfmt",
        (),
        does="Reads the whole line, or one field's text, in a format.",
    )
    each: Field | None = statement(
        "each", _RECOUNT, "Records", does="Makes one event of each element of a list."
    )
    defaults: tuple[Default, ...] = statement(
        "default", _RECOUNT, "clicks = 0", (), does="The value of a missing, null or empty field."
    )
    where: Condition | None = statement(
        "where",
        _RECOUNT,
        'region == "eu" and status != 404',
        does="Only the events that meet this condition count.",
    )
    per: Field | None = statement(
        "per", _RECOUNT, "user", does="Counts units, such as users, in place of events."
    )
    trial: Condition | None = statement(
        "trial", _RECOUNT, 'type == "exposure"', does="The event that makes a unit a trial."
    )
    success: Field | Condition | None = statement(
        "success",
        _RECOUNT,
        "status >= 100 and status < 500",
        does="The field or condition that says whether an event succeeded. With `as NAME` it may "
        "repeat, and each name gets keys of its own.",
    )
    # With named outcomes, `success` is None, but `within` (the longest of any outcome) and `counts`
    # (the first `counts` rule) are still set, so that code can test them to see how events count.
    outcomes: tuple[NamedOutcome, ...] = statement("success … as", _LIVE, "", (), is_unordered=True)
    within: int | None = statement("success … within", _RECOUNT, "")
    weight: Field | None = statement(
        "weight", _RECOUNT, "hits", does="The field that says how many events a row stands for."
    )
    counts: Counts | None = statement(
        "counts",
        _RECOUNT,
        "clicks of views",
        does="Each event holds so many successes out of so many trials. "
        "With `as NAME` it may repeat.",
    )
    by: tuple[Field, ...] = statement(
        "by",
        _RECOUNT,
        "service, region",
        (),
        does="Keeps one estimate for each value of these fields.",
    )
    compare: Compare | None = statement(
        "compare",
        _RECOUNT,
        'variant in ("A", "B") baseline "A"',
        does="The field whose values are compared as arms.",
    )
    split: tuple[tuple[str, float], ...] = statement(
        "split", _LIVE, '"A" 50%, "B" 50%', (), does="Each arm's planned share of the traffic."
    )
    stratify: Stratify | None = statement(
        "stratify",
        _RECOUNT,
        "every 1d",
        does="Compares the arms within each stratum, so that a ramp can't make a false winner.",
    )
    cluster: Field | None = statement(
        "cluster",
        _RECOUNT,
        "by user",
        does="Events with the same value are alike, so they are worth fewer independent ones.",
    )
    blame: tuple[Field, ...] = statement(
        "blame",
        _LIVE,
        "region, version",
        (),
        does="The fields in which to look for the slice of traffic behind a page.",
    )
    time: Time | None = statement(
        "time", _RECOUNT, 'ts format "%d/%m/%Y %H:%M"', does="The field that holds an event's time."
    )
    window: Window | None = statement(
        "window",
        _RECOUNT,
        "15m every 1m grace 30s",
        does="Counts in windows of time. `every` makes them overlap, `offset` moves their origin,"
        " and `grace` is the wait for late events.",
    )
    halflife: int | None = statement(
        "decay",
        _RECOUNT,
        "halflife 1h",
        does="Lets old events fade: their weight halves with each half-life.",
    )
    prior: Prior = statement(
        "prior",
        _LIVE,
        "mix 0.5 Beta(20, 20) + 0.5 Beta(30, 10)",
        Prior((), ()),
        does="What you believe of the rate before any event.",
    )
    priors_for: tuple[Override[Prior], ...] = statement("prior … for", _LIVE, "", ())
    objective: float | None = statement("objective", _LIVE, "99.9%", does="The rate aimed at.")
    objectives_for: tuple[Override[float], ...] = statement("objective … for", _LIVE, "", ())
    report: tuple[Reported, ...] = statement(
        "report",
        _LIVE,
        "mean, interval level=95%, P(rate < 99%) as below_slo",
        (),
        is_unordered=True,
        does="The measures in each report. `over` takes one on a span, and `as` names it.",
    )
    alerts: tuple[Alert, ...] = statement(
        "alert",
        _LIVE,
        "degraded when P(rate < 99%) > 0.95 for 3 reports",
        (),
        is_unordered=True,
        does="Fires when a report meets the condition. `for` makes it wait, and `until` keeps it "
        "firing.",
    )
    requirements: tuple[Requirement, ...] = statement(
        "require",
        _LIVE,
        "P(rate > 99%) > 0.95",
        (),
        does="A gate: a run that has an end fails unless this holds. `for` limits it to some keys.",
    )
    emit: Emit | None = statement("emit", _LIVE, "every 100 events", does="When reports go out.")
    forget: int | None = statement(
        "forget",
        _LIVE,
        "after 30d",
        does="Drops a key, with its counts and alerts, once it has been quiet this long.",
    )

    revision: str = ""
    # The counts and measures that a gate reads. The engine keeps history for their spans, but
    # unlike the spec's own spans, they don't prolong the reports of a key that has gone quiet.
    gated: tuple[Count | Measure, ...] = field(default=(), compare=False, repr=False)
    # The warnings of `check`, each with its position and a hint.
    warnings: tuple[str, ...] = field(default=(), compare=False, repr=False)
    tests: tuple[SpecTest, ...] = field(default=(), compare=False, repr=False)
    # The name and value of each environment variable that `bind` expanded into the spec's strings.
    variables: tuple[tuple[str, str], ...] = field(default=(), compare=False, repr=False)
    text: str = field(default="", compare=False, repr=False)
    # The folder that the spec's relative paths start from.
    folder: Path = field(default=Path(), compare=False, repr=False)

    @property
    def key_fields(self) -> tuple[Field, ...]:
        """The `by` fields, then `outcome` if the outcomes are named, and then the arm."""
        return (*self.group_fields, self.compare.field) if self.compare else self.group_fields

    @property
    def key_names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.key_fields)

    def named(self, key: Iterable[str | None]) -> dict[str, str | None]:
        return dict(zip(self.key_names, key, strict=True))

    def is_baseline(self, key: tuple[str | None, ...]) -> bool:
        baseline = self.compare and self.compare.baseline
        return baseline is not None and key[-1] == baseline

    @property
    def group_fields(self) -> tuple[Field, ...]:
        """The key fields before the arm. Arms are compared within one value of these."""
        return (*self.by, OUTCOME) if self.outcomes else self.by

    @property
    def event_key_fields(self) -> tuple[Field, ...]:
        """The key fields that are read from events, which is all but a named outcome."""
        return (*self.by, self.compare.field) if self.compare else self.by

    @property
    def arm_index(self) -> int | None:
        return len(self.group_fields) if self.compare else None

    @property
    def outcome_index(self) -> int | None:
        return len(self.by) if self.outcomes else None

    @property
    def rules(self) -> tuple[OutcomeRule, ...]:
        """Every rule by which an event succeeds. Empty if the spec has no `success` or `counts`."""
        if self.outcomes:
            return tuple(rule for outcome in self.outcomes for rule in outcome.rules)
        return (OutcomeRule(test),) if (test := self.counts or self.success) else ()

    @property
    def alert_addresses(self) -> tuple[Address, ...]:
        return (self.alerts_to, *self.more_alerts_to) if self.alerts_to else ()

    @property
    def is_timed(self) -> bool:
        """Whether each event needs a time."""
        is_ordered = self.is_cumulative and self.time is not None
        is_stratified = bool(self.stratify and self.stratify.every)
        return self.has_watermark or self.halflife is not None or is_ordered or is_stratified

    @property
    def has_watermark(self) -> bool:
        return bool(self.window or self.forget or self.within or (self.trial and self.time))

    @property
    def counts_rises(self) -> bool:
        """Whether the spec reads Prometheus, where each event is the rise of a counter."""
        return self.weight == RISE

    @property
    def is_cumulative(self) -> bool:
        return self.counts is not None and self.counts.series is not None

    @property
    def has_memory(self) -> bool:
        """Whether an event's counts depend on earlier events, as under `cumulative` or `per`."""
        return self.is_cumulative or self.per is not None

    @property
    def line_format(self) -> str:
        """The format that `parse as` gives whole lines or messages, or "" to detect the format."""
        return next((each.format for each in self.parses if each.field is None), "")

    def without_measures(self) -> "Spec":
        """A copy without the `report` measures, for a caller that reads only alerts and the gate.

        The longest span is kept, because it decides for how long a quiet key is reported.
        """
        longest = Reported("n", Count("n", self.longest_span))
        return replace(self, report=(longest,) if self.longest_span else ())

    def quantities(self) -> Iterator[Count | Measure]:
        """The counts and measures that the spec's reports, alerts and requirements read."""
        yield from (item.measure for item in self.report)
        for alert in self.alerts:
            for condition in filter(None, (alert.condition, alert.until)):
                yield from quantities(condition)
            if alert.builtin and self.window:
                yield from (Count("n", span) for span in BUILTINS[alert.builtin].spans(self.window))
            if alert.usual_over:
                yield Measure("usual", span=alert.usual_over)
        for requirement in self.requirements:
            yield from quantities(requirement.condition)

    @cached_property
    def longest_span(self) -> int:
        """The longest span of the spec's own `quantities`, or 0 if there is none."""
        return max(_spans(self.quantities(), is_usual=False), default=0)

    @cached_property
    def spans(self) -> tuple[int, ...]:
        """The spans that the spec or its gate reads, shortest first."""
        return _spans((*self.quantities(), *self.gated), is_usual=False)

    @cached_property
    def usual_spans(self) -> tuple[int, ...]:
        """The spans that `usual` learns from. `spans` omits them, as `usual` keeps its own sums."""
        return _spans((*self.quantities(), *self.gated), is_usual=True)


def _spans(read: Iterable[Count | Measure], *, is_usual: bool) -> tuple[int, ...]:
    chosen = (each for each in read if (each.definition.needs is Needs.PAST) == is_usual)
    return tuple(sorted({each.span for each in chosen if each.span}))


# Each statement, under the name of the field of `Spec` that it sets.
STATEMENTS: dict[str, StatementInfo] = {
    each.name: each.metadata[StatementInfo] for each in fields(Spec) if each.metadata
}
