"""The canonical text of a spec's parts, and the revision, which is a hash of it.

A spec's revision must stay the same in every release. So the words of the canonical text are fixed
here, and renaming a class or field can't change them. Statements that a spec omits add no text.
"""

import hashlib
from dataclasses import fields, is_dataclass
from operator import attrgetter

from bbstream.spec import conditions, model, priors
from bbstream.spec.addresses import Address
from bbstream.spec.measures import Measure
from bbstream.spec.model import STATEMENTS, Spec

# The names that stand for each class and its fields, in order, in the text that is hashed. A field
# added after a release ends in "?", and is omitted at its default so old revisions don't change.
_WORDS: dict[type, str] = {
    Address: "Address kind names",
    Measure: "Measure name arguments span?",
    conditions.Field: "Field name is_metadata",
    conditions.Count: "Count name span?",
    conditions.Reading: "Reading measure part",
    conditions.AlertState: "AlertState name",
    conditions.Comparison: "Comparison subject operator value",
    conditions.FieldComparison: "FieldComparison subject operator other",
    conditions.In: "In subject values",
    conditions.Like: "Like subject pattern",
    conditions.Matches: "Matches subject pattern",
    conditions.IsNull: "IsNull subject",
    conditions.Not: "Not operand",
    conditions.And: "And operands",
    conditions.Or: "Or operands",
    model.Counts: "Counts successes trials is_failures? series?",
    model.OutcomeRule: "OutcomeRule test where keys",
    model.NamedOutcome: "NamedOutcome name rules within",
    model.Parse: "Parse field format arguments",
    model.Default: "Default field text",
    model.Compare: "Compare field arms baseline",
    model.Stratify: "Stratify fields every",
    model.Time: "Time field format",
    model.Window: "Window size step grace offset?",
    model.Reported: "Reported name measure",
    model.Alert: "Alert name condition reports until? labels? annotations? builtin? usual_over?",
    model.Requirement: "Requirement condition keys",
    model.Override: "Override value condition",
    model.EveryEvents: "EveryEvents count",
    model.EveryInterval: "EveryInterval duration",
    model.AtEnd: "AtEnd",
    priors.Beta: "Beta alpha beta",
    priors.BetaInterval: "BetaInterval low high level",
    priors.BetaAtObjective: "BetaAtObjective strength",
    priors.Prior: "Prior weights components",
}


def revision_of(spec: Spec) -> str:
    stated = sorted(stated_parts(spec).items())
    text = ", ".join(f"({keyword!a}, {part})" for keyword, part in stated)
    return hashlib.sha256(f"[{text}]".encode()).hexdigest()[:8]


def stated_parts(spec: Spec) -> dict[str, str]:
    """The canonical text of each statement that the spec has, by its keyword."""
    derived = ("within", "counts") if spec.outcomes else ()
    return {
        info.keyword: canonical(sorted(part, key=attrgetter("name")) if info.is_unordered else part)
        for attribute, info in STATEMENTS.items()
        if attribute not in derived and (part := getattr(spec, attribute))
    }


def canonical(part: object) -> str:
    """Write a part as text that is equal only for parts that mean the same.

    Python's own equality won't do, because it takes `true` for `1`.
    """
    if isinstance(part, list):
        return f"[{', '.join(map(canonical, part))}]"
    if isinstance(part, tuple):
        return f"({', '.join(map(canonical, part))}{',' * (len(part) == 1)})"
    if not is_dataclass(part):
        return ascii(part)
    name, *words = _WORDS[type(part)].split()
    members = (
        f"{word.rstrip('?')}={canonical(getattr(part, field.name))}"
        for word, field in zip(words, fields(part), strict=True)
        if not (word.endswith("?") and getattr(part, field.name) == field.default)
    )
    return f"{name}({', '.join(members)})"
