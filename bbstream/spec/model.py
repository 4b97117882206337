"""A whole spec. Durations are whole microseconds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from bbstream.spec.conditions import Condition, Field
from bbstream.spec.examples import Example
from bbstream.spec.measures import Measure
from bbstream.spec.priors import Prior

SECOND = 1_000_000


@dataclass(frozen=True)
class Address:
    """Topics, or paths and globs. An output has one name; the file `-` is a standard stream."""

    kind: Literal["kafka", "file"]
    names: tuple[str, ...]


@dataclass(frozen=True)
class Counts:
    successes: Field
    trials: Field


@dataclass(frozen=True)
class Compare:
    field: Field
    arms: tuple[str, ...] | None = None
    baseline: str | None = None


@dataclass(frozen=True)
class Time:
    field: Field
    format: str | None = None


@dataclass(frozen=True)
class Window:
    size: int
    step: int
    grace: int


@dataclass(frozen=True)
class Reported:
    name: str
    measure: Measure


@dataclass(frozen=True)
class Alert:
    name: str
    condition: Condition
    reports: int = 1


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
    name: str
    prior: Prior
    report: tuple[Reported, ...]
    source: Address | None = None
    to: Address | None = None
    alerts_to: Address | None = None
    rejects_to: Address | None = None
    where: Condition | None = None
    success: Field | Condition | None = None
    counts: Counts | None = None
    by: tuple[Field, ...] = ()
    compare: Compare | None = None
    time: Time | None = None
    window: Window | None = None
    halflife: int | None = None
    alerts: tuple[Alert, ...] = ()
    emit: Emit | None = None
    revision: str = ""
    tests: tuple[Example, ...] = field(default=(), compare=False, repr=False)
    # The environment variables that were expanded into its strings, once it is bound.
    variables: tuple[tuple[str, str], ...] = field(default=(), compare=False, repr=False)
    text: str = field(default="", compare=False, repr=False)
    # What the spec's relative paths start from.
    folder: Path = field(default=Path(), compare=False, repr=False)

    @property
    def key_fields(self) -> tuple[Field, ...]:
        """The `by` fields, then the arm."""
        return (*self.by, self.compare.field) if self.compare else self.by

    @property
    def is_timed(self) -> bool:
        return self.window is not None or self.halflife is not None
