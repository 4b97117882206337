"""Finds the statements that are right alone, but can't go together or need one another."""

from collections.abc import Iterator

from lark import Token

from bbstream.lang.diagnostics import Mistake, add_line, missing_line, quoted
from bbstream.lang.printer import format_field, format_value, format_values
from bbstream.lang.syntax_errors import EXAMPLES
from bbstream.spec.addresses import Address
from bbstream.spec.model import Spec

# Pairs of statements that can't be used together, each with the hint that says why.
_CONFLICTS = {
    ("success", "counts"): "`counts` already says how many events succeeded",
    ("window", "emit"): "a window reports when it closes; to report more often, give it `every`",
    ("window", "decay"): "each is a way to forget old events; choose one",
    ("counts", "weight"): "`counts` already says how many events a row stands for",
    ("per", "window"): "a unit is counted once, however long it stays; use `within`",
    ("per", "decay"): "a unit is counted once, and doesn't fade",
    ("per", "counts"): "to tell counters apart, end the `counts` line with: cumulative per FIELD",
    ("per", "weight"): "a unit is one trial, however many events it has",
    ("window", "stratify"): "strata weigh all of a key's events; remove one",
    ("decay", "stratify"): "strata weigh all of a key's events; remove one",
    ("window", "cluster"): "clusters weigh all of a key's events; for bursts in time, use `usual`",
    ("decay", "cluster"): "clusters weigh all of a key's events; remove one",
    ("stratify", "cluster"): "count each cluster once with `per`, and use `stratify every`",
    ("per", "cluster"): "`per` already makes one trial of each unit's events; remove one",
    ("per", "stratify by"): (
        "a unit's events may differ in a field; `stratify every 1d` goes by its first trial"
    ),
    ("per", "blame"): "a unit's events may differ in a field, so the unit is in no one slice",
    ("from prometheus", "weight"): "a counter's rise already says how many events it stands for",
    ("from prometheus", "per"): "a counter doesn't say whose events it counts",
    ("from prometheus", "time"): "each sample has a time of its own",
    ("from prometheus", "each"): "a label holds no list",
    ("from prometheus", "cumulative"): "counters are always read by their rises",
    ("from prometheus", "parse as"): "there are no lines; name a label to parse",
}
# In each pair, the first statement can't be used without the second.
_NEEDS = (
    ("split", "compare"),
    ("stratify", "compare"),
    ("trial", "per"),
    ("trial", "success"),
    ("within", "trial"),
)


def bad_combinations(spec: Spec, keywords: dict[str, Token]) -> Iterator[Mistake]:
    """Yield a mistake for each bad combination. `keywords` has a token for each statement."""
    used = keywords | dict(_forms(spec, keywords))
    for (one, other), hint in _CONFLICTS.items():
        if one in used and other in used:
            yield Mistake(used[other], f"`{other}` can't be used with `{one}`", hint)
    for one, other in _NEEDS:
        if one in used and other not in used:
            yield missing_line(used[one], f"`{one}` needs `{other}`", EXAMPLES[other])
    yield from _odd_shares(spec, keywords)
    yield from _misused_fields(spec, keywords)
    if spec.source:
        yield from _against_source(spec, spec.source, keywords)


def _forms(spec: Spec, keywords: dict[str, Token]) -> Iterator[tuple[str, Token]]:
    """Yield each variant in use that `_CONFLICTS` names, like `stratify by`, with its token."""
    if "halflife" in keywords:
        yield "decay", keywords["halflife"]
    if spec.stratify and spec.stratify.fields:
        yield "stratify by", keywords["stratify"]
    if spec.source and spec.source.kind == "prometheus":
        yield "from prometheus", keywords["source"]
        if spec.is_cumulative:
            yield "cumulative", keywords["source"]
        if spec.line_format:
            yield "parse as", keywords["source"]


def _odd_shares(spec: Spec, keywords: dict[str, Token]) -> Iterator[Mistake]:
    if not (spec.split and spec.compare):
        return
    named, arms = [arm for arm, _ in spec.split], spec.compare.arms
    if arms is None:
        hint = f"write: compare {format_field(spec.compare.field)} in ({format_values(named)})"
        yield Mistake(keywords["split"], "`split` needs the arms to be listed", hint)
    elif odd := sorted({*named} ^ {*arms}):
        fault = "has no share" if odd[0] in arms else "is not one of the arms"
        hint = f"give a share to each of {format_values(arms)}"
        yield Mistake(keywords["split"], f"{format_value(odd[0])} {fault}", hint)


def _misused_fields(spec: Spec, keywords: dict[str, Token]) -> Iterator[Mistake]:
    if spec.compare and spec.compare.field.name in (field.name for field in spec.by):
        message = f"{quoted(spec.compare.field.name)} is in both `by` and `compare`"
        yield Mistake(keywords["compare"], message, "remove it from `by`: arms are keys already")
    keys = {field.name for field in spec.event_key_fields}
    strata = spec.stratify.fields if spec.stratify else ()
    for word, fields in (("stratify", strata), ("cluster", [spec.cluster]), ("blame", spec.blame)):
        for name in [field.name for field in fields if field and field.name in keys][:1]:
            message = f"{quoted(name)} is a key field, so it has one value in each key"
            yield Mistake(keywords[word], message, f"name another field after `{word}`")


def _against_source(spec: Spec, source: Address, keywords: dict[str, Token]) -> Iterator[Mistake]:
    if spec.is_timed and spec.time is None and source.traits.is_path:
        timed = ("window", "halflife", "forget", "within", "stratify")
        keyword = next(keywords[each] for each in timed if each in keywords)
        word = "within" if keyword.type == "DURATION" else keyword.lower()
        message = f"`{word}` needs each event's time, and a file has none of its own"
        hint = add_line("time ts", "name the field that holds it")
        yield Mistake(keyword, message, hint, missing=["time"])
    alerts = (("alerts_to", address) for address in spec.alert_addresses)
    for output, address in (("to", spec.to), *alerts, ("rejects_to", spec.rejects_to)):
        if address and address.kind == source.kind:
            for name in {*address.names} & {*source.names} - {"-"}:
                message = f"{quoted(name)} is both an input and an output"
                yield Mistake(keywords[output], message, "write somewhere else")
