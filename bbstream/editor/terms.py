"""The words that completion and hover offer, made from the language's tables and the spec."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import NamedTuple

from lark import Token, Tree
from lsprotocol.types import CompletionItemKind as Kind

from bbstream.lang.conditions import alert_subject
from bbstream.lang.diagnostics import Mistake, one_of
from bbstream.lang.literals import METADATA
from bbstream.lang.measures import ESTIMATORS, format_measure
from bbstream.lang.printer import format_field
from bbstream.lang.priors import BETA_PARAMETERS, NAMED_PRIORS, format_prior
from bbstream.spec.builtins import BUILTINS
from bbstream.spec.columns import report_columns
from bbstream.spec.conditions import COUNTS, Count, Field, Subject
from bbstream.spec.formats import FORMATS
from bbstream.spec.measures import MEASURES, PARTS, TAILS, Measure, Parameter, ParameterKind
from bbstream.spec.model import STATEMENTS, Reported, Spec
from bbstream.spec.priors import Prior
from bbstream.text import sentence


class Term(NamedTuple):
    name: str  # as it is written in a spec
    kind: Kind
    meaning: str = ""  # in Markdown, and never with a user's text
    usage: str = ""  # an example, in the spec language
    suffix: str = ""  # text that must follow the name, such as "="


def builtins() -> Iterator[Term]:
    for name, builtin in BUILTINS.items():
        yield Term(name, Kind.Keyword, builtin.summary, f"alert … when {name}")


def builtin_endings(first: str) -> Iterator[Term]:
    """The second words of the built-in conditions that start with `first`, such as `fast`."""
    for term in builtins():
        start, _, ending = term.name.partition(" ")
        if start == first.lower():
            yield term._replace(name=ending)


def formats() -> Iterator[Term]:
    for name, info in FORMATS.items():
        gives = f" Its fields include {_listed(info.fields)}." if info.fields else ""
        usage = f"parse as {name} {info.arguments}".rstrip()
        yield Term(name, Kind.EnumMember, f"Reads {info.summary}.{gives}", usage)


def distributions() -> Iterator[Term]:
    meaning = f"A belief about a rate. It takes two shapes, or some of {_listed(BETA_PARAMETERS)}."
    yield Term("Beta", Kind.Class, meaning)
    for name, beta in NAMED_PRIORS.items():
        yield Term(name, Kind.Class, f"Stands for `{format_prior(Prior((1.0,), (beta,)))}`.")


def beta_parameters(given: set[str]) -> Iterator[Term]:
    for name, meaning in BETA_PARAMETERS.items():
        if name not in given:
            yield Term(name, Kind.Property, sentence(meaning), f"Beta({name}=…)", "=")


def measures() -> Iterator[Term]:
    yield from (_measure(name) for name in MEASURES if name not in TAILS.values())
    forms = one_of(tail.usage for tail in tails())
    yield Term("P", Kind.Function, f"The probability of one side of a threshold: {forms}.")


def tails() -> Iterator[Term]:
    for word, name in TAILS.items():
        yield Term(word, Kind.Variable, sentence(MEASURES[name].summary), f"P({word} < …)")


def parameters(measure: str, given: set[str]) -> Iterator[Term]:
    for each in _parameters(measure):
        if given & {name.lower() for name in each.names}:
            continue
        default = "It has no default." if each.default is None else f"By default, {each.default}."
        meaning = f"A parameter of `{measure}`, {MEASURES[measure].summary}. {default}"
        for name in each.names:
            usage = f"{measure} {_argument(replace(each, name=name))}"
            yield Term(name, Kind.Property, meaning, usage, "=")


def parameter_values(measure: str, name: str) -> Iterator[Term]:
    kinds = [each.kind for each in _parameters(measure) if each.name.lower() == name]
    if ParameterKind.PRIOR in kinds:
        yield from distributions()
    if ParameterKind.ESTIMATOR in kinds:
        yield from map(_measure, ESTIMATORS)


def counts(suffix: str = "") -> Iterator[Term]:
    for name in COUNTS:
        meaning = f"The number of {'trials' if name == 'n' else name}."
        yield Term(name, Kind.Variable, meaning, suffix=suffix)


def reported(spec: Spec) -> Iterator[Term]:
    for each in spec.report:
        name = _name(each.name)
        alias = "" if name == each.measure.name else f" as {name}"
        usage = f"report {format_measure(each.measure)}{alias}"
        yield Term(name, Kind.Field, _meaning(each.measure), usage)


def alert_subjects(spec: Spec) -> Iterator[Term]:
    """The names that an alert can test. If two share a name, the one yielded first applies."""
    yield from counts()
    for each, term in zip(spec.report, reported(spec), strict=True):
        yield from _numbers(each, term)
    for field, term in zip(spec.key_fields, key_fields(spec), strict=True):
        is_taken = _subject(spec, field.name) != field
        yield term._replace(name=_name(f"key.{field.name}")) if is_taken else term
    for term in measures():
        yield from _numbers(Reported(term.name, Measure(term.name.lower())), term)


def alert_states(spec: Spec) -> Iterator[Term]:
    for alert in spec.alerts:
        yield Term(_name(f"alerts.{alert.name}"), Kind.Field, "The state of this alert.")


def expectations(spec: Spec) -> Iterator[Term]:
    yield from counts()
    for each, term in zip(spec.report, reported(spec), strict=True):
        yield from (term._replace(name=_name(name)) for name in _with_parts(each))
    for column in report_columns(spec):
        for part in () if column.source else column.schema.get("properties", ()):
            yield Term(_name(f"{column.name}.{part}"), Kind.Field)
    if spec.requirements:
        yield Term("gate", Kind.Variable, 'The verdict of `require`: "pass" or "fail".')


def key_fields(spec: Spec) -> Iterator[Term]:
    return (Term(format_field(each), Kind.Field, "A field of the key.") for each in spec.key_fields)


def event_fields(spec: Spec) -> Iterator[Term]:
    """The event fields that the spec names or its `parse` formats provide. No input is opened."""
    for parse in spec.parses:
        prefix = f"{parse.field.name}." if parse.field else ""
        for name in FORMATS[parse.format].fields:
            yield Term(_name(prefix + name), Kind.Field, f"A field of `{parse.format}`.")
    named = _fields_in(tuple(getattr(spec, name) for name in STATEMENTS))
    yield from (Term(format_field(field), Kind.Field) for field in named)
    if not (spec.source and spec.source.traits.is_path):
        yield from (Term(name, Kind.Constant, "Metadata of a Kafka message.") for name in METADATA)


def _fields_in(part: object) -> Iterator[Field]:
    if isinstance(part, Field):
        yield part
    elif isinstance(part, tuple):
        for each in part:
            yield from _fields_in(each)
    elif is_dataclass(part):
        yield from _fields_in(tuple(getattr(part, each.name) for each in fields(part)))


def _measure(name: str) -> Term:
    usage = " ".join([name, *map(_argument, _parameters(name))])
    required = next((f" {p.name}=" for p in _parameters(name) if p.default is None), "")
    return Term(name, Kind.Function, _meaning(Measure(name)), usage, required)


def _parameters(measure: str) -> tuple[Parameter, ...]:
    is_named = measure in MEASURES and measure not in TAILS.values()
    return MEASURES[measure].parameters if is_named else ()


def _argument(parameter: Parameter) -> str:
    return f"{parameter.name}={'…' if parameter.default is None else parameter.default}"


def _meaning(measure: Count | Measure) -> str:
    parts = PARTS.get(measure.definition.shape)
    return sentence(measure.definition.summary) + (f" It has {_listed(parts)}." if parts else "")


def _with_parts(field: Reported) -> list[str]:
    parts = PARTS.get(field.measure.definition.shape, ())
    return [field.name, *(f"{field.name}.{part}" for part in parts)]


def _numbers(field: Reported, term: Term) -> Iterator[Term]:
    """Offer a field if it is one number, or else those of its parts that a condition accepts."""
    alone = Spec(report=(field,))
    return (term._replace(name=_name(name)) for name in _with_parts(field) if _subject(alone, name))


def _subject(spec: Spec, name: str) -> Subject | None:
    try:
        return alert_subject(spec, Tree("subject", [Token("WORD", name)]))
    except Mistake:
        return None


def _name(name: str) -> str:
    return format_field(Field(name))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
