"""The fields that a spec reads, and which of them the input has shown so far."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from urllib.parse import unquote

from bbstream.errors import BbstreamError, UsageError
from bbstream.events.values import quoted
from bbstream.spec.conditions import Comparison, Field, In, Predicate, predicates
from bbstream.spec.model import Spec

VALUE = Field("value")  # also what a bare value, or a table's only column, is read as
KEY = Field("$key", is_metadata=True)
TIME = Field("$time", is_metadata=True)
TOPIC = Field("$topic", is_metadata=True)

NO_TIME = (
    "the input has no $time: add `time FIELD` to the spec, naming the field with the event time"
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MOST_NAMES = 1000
_NAMES_SHOWN = 12


class Fields:
    """`columns` gives our name for each field, and `unseen` has those that no record has had."""

    def __init__(self, spec: Spec) -> None:
        # Positional names, so that no user's field can collide with a column of ours.
        self.columns = {
            field: f"field_{index}" for index, field in enumerate(dict.fromkeys(_named_in(spec)))
        }
        self.counts = spec.counts
        # An object or a list in one of these can't be compared.
        self.compared = {
            test.subject for test in tests_in(spec) if isinstance(test, Comparison | In)
        }
        self.unseen = frozenset(self.columns)
        self._names: set[str] = set()

    @property
    def needs_only_value(self) -> bool:
        return {field for field in self.columns if not field.is_metadata} == {VALUE}

    @property
    def wants_names(self) -> bool:
        return bool(self.unseen) and len(self._names) < _MOST_NAMES

    def saw(self, fields: Iterable[Field]) -> None:
        self.unseen = self.unseen.difference(fields)

    def saw_names(self, names: Iterable[str]) -> None:
        """Keep names from the input to suggest in place of a misspelt field."""
        self._names = self._names.union(names)

    def complaints(self) -> list[str]:
        """One for each field that no record has had."""
        names = sorted(self._names)
        unseen = (field for field in self.columns if field in self.unseen)
        return [f"no event has the field {quoted(f.name)}{_hint(f, names)}" for f in unseen]

    def may_use(self, column: str) -> bool:
        """Whether the column is one of the fields, or holds one."""
        names = (loosely(field.name) for field in self.columns)
        return any(f"{name}.".startswith(f"{loosely(column)}.") for name in names)

    def inside(self, column: str) -> list[str]:
        """The keys that the spec looks up in a column of maps."""
        parts = (field.name.split(".", column.count(".") + 1) for field in self.columns)
        return [key for *outer, key in parts if loosely(".".join(outer)) == loosely(column)]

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
        """How many of the fields a header lacks, aside from $time and those in the file's path."""
        names, given = set(map(loosely, header)), {TIME, *self.in_path(source)}
        return sum(loosely(field.name) not in names for field in self.columns.keys() - given)

    def locate(self, header: Sequence[str], source: str) -> dict[str, int]:
        """The place of each of our columns in a table's header, unless only the path gives it."""
        named = [index for index, name in enumerate(header) if name]
        names, given = set(map(loosely, header)), self.in_path(source)
        wanted = {
            f: n for f, n in self.columns.items() if f not in given or loosely(f.name) in names
        }
        if list(wanted) == [VALUE] and len(named) == 1:
            places = {wanted[VALUE]: named[0]}
        else:
            places = {name: _place(field, header, source) for field, name in wanted.items()}
        self.saw(self.columns)
        return places


def time_field(spec: Spec) -> Field:
    return spec.time.field if spec.time else TIME


def _named_in(spec: Spec) -> Iterator[Field]:
    if spec.counts:
        yield from (spec.counts.part, spec.counts.trials)
    elif spec.success is None or isinstance(spec.success, Field):
        yield spec.success or VALUE
    yield from (test.subject for test in tests_in(spec) if isinstance(test.subject, Field))
    yield from spec.key_fields
    if spec.is_timed:
        yield time_field(spec)


def tests_in(spec: Spec) -> Iterator[Predicate]:
    for condition in (spec.success, spec.where):
        if condition is not None and not isinstance(condition, Field):
            yield from predicates(condition)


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
    raise BbstreamError(f"{source} has no column {quoted(field.name)}{_hint(field, header)}")


def loosely(name: str) -> str:
    """Headers match whatever their letter case and spacing, and behind a comment mark."""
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
