"""The fields that a spec reads, and which of them the input has shown so far."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import PurePath
from urllib.parse import unquote

import polars as pl

from bbstream.errors import BbstreamError, UsageError
from bbstream.events.format_hints import names_in
from bbstream.events.model import grouping_columns
from bbstream.events.needs import OutcomeNeeds, fields_in, fields_of
from bbstream.events.records import mark_of
from bbstream.events.values import quoted
from bbstream.events.warnings import InputWarning
from bbstream.spec.conditions import Condition, Field, Predicate, predicates, subjects
from bbstream.spec.model import Counts, Spec
from bbstream.text import printable

VALUE = Field("value")  # the field for a bare value, such as a line `1`, or a table's only column
KEY = Field("$key", is_metadata=True)
TIME = Field("$time", is_metadata=True)
TOPIC = Field("$topic", is_metadata=True)
RAW = Field("$value", is_metadata=True)  # a whole line or message, for `parse as`
HEADER_PREFIX = "$header."

NO_TIME = (
    "the input has no $time: add `time FIELD` to the spec, naming the field with the event time"
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MOST_NAMES = 1000
_NAMES_SHOWN = 12
_MISSPELT = 0.85  # difflib similarity from which one name is taken for a misspelling of another


class Fields:
    """The fields that one run of a spec reads from its input.

    `columns` gives our column's name for each field, and `unseen` has the fields that no record has
    had yet. `used` has the fields that the spec counts with. The rest of `columns` are the text or
    lists that `parse` and `each` unpack, and fields that only gates or `blame` read.
    """

    def __init__(self, spec: Spec) -> None:
        self.used = tuple(dict.fromkeys(_named_in(spec)))
        self.lists = _starts_of(spec.each) if spec.each else []
        self.defaults = {each.field: each.text for each in spec.defaults}
        parsed = [each.field or RAW for each in spec.parses if each.field or each.format != "json"]
        # Columns are named by position, so that no user's field can collide with one of ours.
        named = dict.fromkeys([*self.used, *parsed, *self.lists])
        # A gate on arms checks the events' times, even if the counts don't need them.
        gate_time = [spec.time.field] if spec.compare and spec.time else []
        all_fields = named | dict.fromkeys([*gate_time, *spec.blame])
        self.columns = {field: f"field_{index}" for index, field in enumerate(all_fields)}
        # The columns that only `blame` reads. With no `parse` or `each`, they can be decoded later.
        blamed = () if parsed or spec.each else all_fields.keys() - {*named, *gate_time}
        self.only_blamed = {self.columns[field] for field in blamed if not field.is_metadata}
        # Pairs of fields that hold counts: (trials, successes or failures), or (weight, weight).
        tests = (rule.test for rule in spec.rules)
        self.counts = [(each.trials, each.part) for each in tests if isinstance(each, Counts)]
        self.counts += [(spec.weight, spec.weight)] if spec.weight else []
        # A table may lack a column for these fields.
        self._optional = {
            field
            for field in all_fields
            if field in self.defaults
            or field not in named
            or spec.each
            or RAW in parsed
            or any(field.name.startswith(f"{each.name}.") for each in parsed)
        }
        # For each named outcome's rule, the fields that it reads, less those that all rules need.
        shared = {*_shared_by_outcomes(spec), *parsed, *self.lists}
        rules = [fields_of(rule) - shared for rule in spec.rules if spec.outcomes]
        self._rules = rules or [frozenset()]
        self.needs = OutcomeNeeds(spec, frozenset[Field]().union(*rules))
        # For each table, an error for each field that a named outcome reads but its header lacks.
        self.absent: dict[str, dict[Field, str]] = {}
        self.unseen = frozenset(named) - {RAW, *self.lists[:-1]}
        # Each name seen in the input, with the `parse` or `each` statement, if any, that reads it.
        self.names: dict[str, str] = {}
        self._objects_seen = 0
        self.gathers_names = False  # if true, collect `names` even when no field is missing

    @property
    def needs_only_value(self) -> bool:
        return {field for field in self.columns if not field.is_metadata} == {VALUE}

    @property
    def needs_headers(self) -> bool:
        return any(map(is_header, self.columns))

    @property
    def takes_any_value(self) -> bool:
        """Whether any line that is not a JSON object counts as a record, with itself as `value`."""
        return self.needs_only_value or self.lists == [VALUE]

    @property
    def wants_names(self) -> bool:
        return (
            bool(self.unseen or self.gathers_names)
            and max(len(self.names), self._objects_seen) < _MOST_NAMES
        )

    @property
    def hidden(self) -> list[Field]:
        """The fields that have a default, and that no record has had yet."""
        return [field for field in self.defaults if field in self.unseen]

    def lookups(self, prefix: str) -> dict[str, list[str]]:
        """For each field that starts with `prefix`, maps its column to the rest of its name."""
        own = (field for field in self.columns if field.name.startswith(prefix))
        return {self.columns[field]: [field.name.removeprefix(prefix)] for field in own}

    def with_default(self, field: Field, text: pl.Series) -> pl.Series:
        if field not in self.defaults:
            return text
        return text.set((text.str.strip_chars() == "").fill_null(True), self.defaults[field])

    def saw(self, fields: Iterable[Field]) -> None:
        self.unseen = self.unseen.difference(fields)

    def saw_columns(self, frame: pl.DataFrame) -> None:
        for field in self.unseen:
            names = self.columns[field], mark_of(self.columns[field])
            if any(name in frame and frame[name].count() for name in names):
                self.saw([field])

    def saw_names(self, names: Iterable[str]) -> None:
        """Keep names from the input to suggest in place of a misspelt field."""
        if self.wants_names:
            self.names = self.names | dict.fromkeys(names, "")

    def saw_object(self, line: bytes, prefix: str, *, is_telling: bool = False) -> None:
        if self.wants_names or (is_telling and len(self.names) < 2 * _MOST_NAMES):
            self._objects_seen += 1 + len(line) // 1000
            self.names = self.names | dict(islice(names_in(line, prefix), _MOST_NAMES))

    def missing(self) -> dict[Field, str]:
        """A message for each unseen field with no default. `needs.judge` says which are errors."""
        unseen = (f for f in self.columns if f in self.unseen and f not in self.defaults)
        # A field inside a missing field is missing too, so name the outer one first.
        return {f: self._why_missing(f) for f in sorted(unseen, key=self.used.__contains__)}

    def warnings(self) -> dict[Field, InputWarning]:
        """Warn of each unseen field that looks misspelt, since its default hides the mistake."""
        own = {loosely(field.name) for field in self.columns}
        names = [loosely(name[:200]) for name in self.names]
        others = [name for name in names if name not in own]

        def has_twin(name: str) -> bool:
            is_inside = any(f".{each}".endswith(f".{name}") for each in names)
            return is_inside or bool(difflib.get_close_matches(name, others, 1, _MISSPELT))

        start = "a default stood in for every event, as "
        return {
            field: InputWarning(start + self._why_missing(field), closes_gate=True)
            for field in self.hidden
            if has_twin(loosely(field.name))
        }

    def _why_missing(self, field: Field) -> str:
        names, start = self.names, f"no event has the field {quoted(field.name)}"
        if {"resourceSpans", "resourceLogs"} & names.keys():
            return f"{start}; this is OpenTelemetry JSON, so add `parse as otlp`"
        for name, needed in names.items():
            if needed and f".{name}".endswith(f".{field.name}"):
                is_named = name == field.name or needed.startswith("each")
                return f"{start}; add `{printable(needed)}`" + f", and name it {quoted(name)}" * (
                    not is_named
                )
        return start + _hint(field, sorted(name for name in names if not names[name]))

    def may_use(self, column: str) -> bool:
        """Whether the column is one of the fields, or holds one."""
        names = (loosely(field.name) for field in self.columns)
        return any(re.match(rf"{re.escape(loosely(column))}(?:$|[.\[])", name) for name in names)

    def inside(self, column: str) -> list[str]:
        """The keys that the spec looks up in a column of maps."""
        parts = (field.name.split(".", column.count(".") + 1) for field in self.columns)
        return [key for *outer, key in parts if loosely(".".join(outer)) == loosely(column)]

    def places_in(self, column: str) -> set[int]:
        """The elements that the spec looks up in a column of lists."""
        start = re.compile(rf"{re.escape(loosely(column))}\[([0-9]{{1,9}})\]")
        return {int(found[1]) for f in self.columns if (found := start.match(loosely(f.name)))}

    def in_path(self, source: str) -> dict[Field, str | None]:
        """The fields that a file's folders give, as Hive and Spark name them: arm=A/part-0.csv."""
        folders = PurePath(source).parent.parts if "=" in source else ()
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        given = {loosely(unquote(name)): unquote(value) for name, value in pairs}
        return {
            field: None if value == _HIVE_NULL else value
            for field in self.columns
            if (value := given.get(loosely(field.name))) is not None
        }

    def missing_from(self, header: Sequence[str], source: str = "") -> int:
        """How many required fields a header lacks, aside from $time and those in the file's path.

        Named outcomes need different fields, so the answer is for the outcome that lacks fewest.
        """
        names, given = set(map(loosely, header)), {TIME, *self.in_path(source)}
        shared = self.columns.keys() - self.needs.own
        return min(
            self._lacking(names, (shared | rule) - given - self._optional) for rule in self._rules
        )

    def _lacking(self, names: set[str], needed: set[Field]) -> int:
        lacks_list = bool(self.lists) and not any(loosely(f.name) in names for f in self.lists)
        # If all fields are optional, require at least one, or a title line would pass as a header.
        lacks_all = not needed and not any(loosely(f.name) in names for f in self._optional)
        missing = sum(loosely(field.name) not in names for field in needed)
        return missing + (lacks_list or (lacks_all and bool(self._optional)))

    def locate(self, header: Sequence[str], source: str) -> dict[str, int]:
        """Maps our columns to their places in a header. Omits fields that only the path gives."""
        named = [index for index, name in enumerate(header) if name]
        names, given = set(map(loosely, header)), self.in_path(source)
        may_lack = self._optional | given.keys()
        absent = {f for f in self.needs.own - may_lack if loosely(f.name) not in names}
        self.absent.pop(source, None)
        if absent and any(rule.isdisjoint(absent) for rule in self._rules):
            self.absent[source] = {field: _no_column(field, header, source) for field in absent}
            may_lack |= absent
        wanted = [f for f in self.columns if f not in may_lack or loosely(f.name) in names]
        is_parsed = self.used != (VALUE,) and all(field in wanted for field in self.used)
        if RAW in self.columns and (len(named) == 1 or VALUE.name in header) and not is_parsed:
            places = {RAW: named[0] if len(named) == 1 else header.index(VALUE.name)}
        elif wanted == [VALUE] and len(named) == 1:
            places = {VALUE: named[0]}
        else:
            places = {field: _place(field, header, source) for field in wanted}
        # Any text looks like a one-column table, so `_place` raises if it has none of the fields.
        if len(named) == 1 and not places and not given:
            _place(next(iter(self.columns)), header, source)
        self.saw([*places, *given])
        self.saw_names(filter(None, header))
        return {self.columns[field]: place for field, place in places.items()}


def _starts_of(path: Field) -> list[Field]:
    """For a.b.c, list a, a.b and a.b.c, since any of them may be a list."""
    ends = [dot.start() for dot in re.finditer(r"(?<=.)\.", path.name)]
    return [*(replace(path, name=path.name[:end]) for end in ends), path]


def is_header(field: Field) -> bool:
    return field.is_metadata and field.name.startswith(HEADER_PREFIX)


def time_field(spec: Spec) -> Field:
    return spec.time.field if spec.time else TIME


def _named_in(spec: Spec) -> Iterator[Field]:
    for test in [rule.test for rule in spec.rules] or [VALUE]:
        if isinstance(test, Counts):
            yield from (test.part, test.trials, *(test.series or ()))
        elif isinstance(test, Field):
            yield test
    for condition in conditions_in(spec):
        yield from (each for each in subjects(condition) if isinstance(each, Field))
    yield from spec.event_key_fields
    yield from filter(None, (spec.weight, spec.per))
    yield from grouping_columns(spec).values()
    if spec.is_timed:
        yield time_field(spec)


def _shared_by_outcomes(spec: Spec) -> frozenset[Field]:
    series = (spec.counts and spec.counts.series) or ()
    time = time_field(spec) if spec.is_timed else None
    keys = (*spec.event_key_fields, *series, *grouping_columns(spec).values())
    return fields_in(spec.where, spec.trial, spec.weight, spec.per, time, *keys)


def conditions_in(spec: Spec) -> Iterator[Condition]:
    """The conditions that are about events, rather than reports."""
    of_rules = (part for rule in spec.rules for part in (rule.test, rule.where, rule.keys))
    for condition in (*of_rules, spec.where, spec.trial):
        if condition is not None and not isinstance(condition, Field | Counts):
            yield condition


def tests_in(spec: Spec) -> Iterator[Predicate]:
    return (test for condition in conditions_in(spec) for test in predicates(condition))


def _place(field: Field, header: Sequence[str], source: str) -> int:
    places = [index for index, name in enumerate(header) if name == field.name] or [
        index for index, name in enumerate(header) if loosely(name) == loosely(field.name)
    ]
    if len(places) > 1:
        numbers = " and ".join(str(place + 1) for place in places)
        raise BbstreamError(
            f"{source}: columns {numbers} are each {quoted(field.name)}; rename one"
        )
    if places:
        return places[0]
    if field == TIME:
        raise UsageError(f"{source}: {NO_TIME}")
    raise BbstreamError(_no_column(field, header, source))


def _no_column(field: Field, header: Sequence[str], source: str) -> str:
    return f"{source} has no column {quoted(field.name)}{_hint(field, header)}"


def loosely(name: str) -> str:
    """Fold a name, so that headers match whatever their case, spacing or leading comment mark."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"^#+(?=.)|[\s_\-\u200b\ufeff]", "", folded) or folded


def _hint(field: Field, names: Sequence[str]) -> str:
    spellings = {loosely(name[:200]): name for name in names if name}
    close = difflib.get_close_matches(loosely(field.name), spellings, n=1)
    nested = [name for name in names if name.endswith(f".{field.name}")]
    if nested or close:
        return f"; did you mean {quoted(nested[0] if nested else spellings[close[0]])}?"
    listed = ", ".join(map(quoted, names[:_NAMES_SHOWN])) + ", …" * (len(names) > _NAMES_SHOWN)
    cure = "; name the outcome with `success FIELD`" if field == VALUE else ""
    return (f"; there is {listed}" if names else "") + cure
