"""A spec's `test` blocks. Times are microseconds since the epoch."""

from dataclasses import dataclass, field

from bbstream.spec.conditions import Operator


@dataclass(frozen=True)
class Scope:
    """The key fields and the time that a `given` or `expect` names with `for` and `at`, if any."""

    key: tuple[tuple[str, str | None], ...] = ()
    time: int | None = None


@dataclass(frozen=True)
class Outcome:
    """Successes or failures in a test's `given`. They skip `where`, `success` and `counts`."""

    is_success: bool
    copies: int


@dataclass(frozen=True)
class JsonEvent:
    text: str
    copies: int


@dataclass(frozen=True)
class EventFile:
    path: str


GivenInput = Outcome | JsonEvent | EventFile


@dataclass(frozen=True)
class Repeat:
    """The clause that makes a `given` repeat, such as `every 1m for 1h`."""

    interval: int
    times: int


@dataclass(frozen=True)
class Given:
    scope: Scope
    inputs: tuple[GivenInput, ...]
    repeat: Repeat | None
    line: int = field(compare=False)


@dataclass(frozen=True)
class Near:
    """An expected number, which matches every number that rounds to the digits written."""

    value: int | float
    tolerance: float


Expected = Near | str | bool | None | list["Expected"] | dict[str, "Expected"]

# The `Check.path` of `expect gate = "pass"`, which checks the spec's `require` and not a report.
GATE = ()


@dataclass(frozen=True)
class Check:
    path: tuple[str | int, ...]  # the names and indexes that lead into a report, or `GATE`
    operator: Operator
    expected: Expected
    text: str = field(compare=False)
    line: int = field(compare=False)


@dataclass(frozen=True)
class Expect:
    scope: Scope
    checks: tuple[Check, ...]
    line: int = field(compare=False)


@dataclass(frozen=True)
class Replay:
    """`expect reports "FILE"`: all the reports so far must equal those stored in the file."""

    path: str
    tolerance: float
    line: int = field(compare=False)


SpecTestStep = Given | Expect | Replay


@dataclass(frozen=True)
class SpecTest:
    title: str
    steps: tuple[SpecTestStep, ...]
    line: int = field(compare=False)
