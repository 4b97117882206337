"""Which fields each named outcome has needed, and so whether a missing one fails the whole run."""

from collections.abc import Iterator, Mapping

from bbstream.events.warnings import InputWarning
from bbstream.spec.conditions import Condition, Field, subjects
from bbstream.spec.model import Counts, OutcomeRule, Spec


class OutcomeNeeds:
    """Tracks which fields the named outcomes need. `own` has the fields that only they read.

    Such a field is required only once a record reaches a test that reads it. Others always are.
    """

    def __init__(self, spec: Spec, own: frozenset[Field]) -> None:
        self.own = own
        self.needed = {outcome.name: set[Field]() for outcome in spec.outcomes}
        # An error for each needed column that some table lacked, even if other tables have it.
        self.lacked: dict[Field, str] = {}

    def note(self, outcome: str, fields: frozenset[Field], absent: Mapping[Field, str]) -> None:
        """Note that an outcome read these fields, from a source that lacks the `absent` columns."""
        self.needed[outcome] |= fields
        for field in absent.keys() & fields:
            self.lacked.setdefault(field, absent[field])

    def add(self, other: "OutcomeNeeds") -> None:
        for outcome, fields in other.needed.items():
            self.needed[outcome] |= fields
        self.lacked = other.lacked | self.lacked

    def judge(self, missing: Mapping[Field, str]) -> tuple[list[str], list[InputWarning]]:
        """Sort the messages about missing fields into errors and warnings.

        They are only warnings if some named outcome has all its fields, so that it still reports.
        """
        missing = {**missing, **self.lacked}
        needs = [set(each) for each in self.needed.values() if each]
        needed = set[Field]().union(*needs)
        matters = {f: why for f, why in missing.items() if f in needed or f not in self.own}
        if matters.keys() - self.own or all(each & matters.keys() for each in needs):
            return list(matters.values()), []
        return [], [InputWarning(why, closes_gate=True) for why in matters.values()]


def fields_in(*parts: Field | Condition | Counts | None) -> frozenset[Field]:
    def each_field() -> Iterator[Field]:
        for part in filter(None, parts):
            if isinstance(part, Counts):
                yield from (part.part, part.trials)
            elif isinstance(part, Field):
                yield part
            else:
                yield from (each for each in subjects(part) if isinstance(each, Field))

    return frozenset(each_field())


def fields_of(rule: OutcomeRule) -> frozenset[Field]:
    return fields_in(rule.test, rule.where)
