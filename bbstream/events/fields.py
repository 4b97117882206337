"""The fields that a spec reads, and which of them the input has shown so far."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from bbstream.errors import BbstreamError, UsageError
from bbstream.events.values import quoted
from bbstream.spec.conditions import Field, subjects
from bbstream.spec.model import Spec

VALUE = Field("value")  # also what a bare value, or a table's only column, is read as
KEY = Field("$key", is_metadata=True)
TIME = Field("$time", is_metadata=True)
TOPIC = Field("$topic", is_metadata=True)

NO_TIME = (
    "the input has no $time: add `time FIELD` to the spec, naming the field with the event time"
)
_MOST_NAMES = 1000
_NAMES_SHOWN = 12


class Fields:
    """`columns` gives our name for each field, and `unseen` has those that no record has had."""

    def __init__(self, spec: Spec) -> None:
        # Positional names, so that no user's field can collide with a column of ours.
        self.columns = {
            field: f"field_{index}" for index, field in enumerate(dict.fromkeys(_named_in(spec)))
        }
        self.are_aggregates = spec.counts is not None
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

    def check_all_seen(self) -> None:
        for field in self.columns:
            if field in self.unseen:
                hint = _hint(field, sorted(self._names))
                raise BbstreamError(f"no event has the field {quoted(field.name)}{hint}")

    def missing_from(self, header: Sequence[str]) -> int:
        """How many of the fields a header lacks, $time aside."""
        names = set(map(_loosely, header))
        return sum(_loosely(field.name) not in names for field in self.columns if field != TIME)

    def locate(self, header: Sequence[str], source: str) -> dict[str, int]:
        """For each of our columns, its place in a table's header."""
        named = [index for index, name in enumerate(header) if name]
        if self.columns.keys() == {VALUE} and len(named) == 1:
            places = {self.columns[VALUE]: named[0]}
        else:
            places = {name: _place(field, header, source) for field, name in self.columns.items()}
        self.saw(self.columns)
        return places


def time_field(spec: Spec) -> Field:
    return spec.time.field if spec.time else TIME


def _named_in(spec: Spec) -> Iterator[Field]:
    if spec.counts:
        yield from (spec.counts.successes, spec.counts.trials)
    elif spec.success is None or isinstance(spec.success, Field):
        yield spec.success or VALUE
    for condition in (spec.success, spec.where):
        if condition is not None and not isinstance(condition, Field):
            yield from (each for each in subjects(condition) if isinstance(each, Field))
    yield from spec.key_fields
    if spec.is_timed:
        yield time_field(spec)


def _place(field: Field, header: Sequence[str], source: str) -> int:
    places = [index for index, name in enumerate(header) if name == field.name] or [
        index for index, name in enumerate(header) if _loosely(name) == _loosely(field.name)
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


def _loosely(name: str) -> str:
    """Headers match whatever their letter case and spacing, and behind a comment mark."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"^#+(?=.)|[\s_\-\u200b\ufeff]", "", folded) or folded


def _hint(field: Field, names: Sequence[str]) -> str:
    spellings = {_loosely(name[:200]): name for name in names if name}
    close = difflib.get_close_matches(_loosely(field.name), spellings, n=1)
    nested = [name for name in names if name.endswith(f".{field.name}")]
    if nested or close:
        return f"; did you mean {quoted(nested[0] if nested else spellings[close[0]])}?"
    listed = ", ".join(map(quoted, names[:_NAMES_SHOWN])) + ", …" * (len(names) > _NAMES_SHOWN)
    cure = "; name the outcome with `success FIELD`" if field == VALUE else ""
    return (f"; there is {listed}" if names else "") + cure
