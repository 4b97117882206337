"""Finds the statement at an offset in the text, and the names that can stand there.

To tell what kind of name fits, this module asks the parser which tokens it accepts there,
and which it would accept after a name.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from lark import Token

from bbstream.editor import terms
from bbstream.editor.terms import Term
from bbstream.lang.diagnostics import offsets
from bbstream.lang.reader import Review
from bbstream.lang.syntax import Statement, accepted_after, nesting_change
from bbstream.lang.syntax_errors import OPERATOR_TYPES
from bbstream.spec.model import Spec


class Context(NamedTuple):
    token: Token
    statement: Statement
    before: Sequence[Token]  # the words of the token's statement that come before it
    after: Sequence[Token]
    earlier: Sequence[Sequence[Token]]  # the words of each earlier statement


def context_at(review: Review, offset: int) -> Context | None:
    """Find the token at an offset, or return None if the offset is in a space or a comment."""
    earlier: list[Sequence[Token]] = []
    for statement in review.statements:
        for index, token in enumerate(words := statement.words):
            if offset in range(*offsets(token)):
                return Context(token, statement, words[:index], words[index + 1 :], earlier)
        earlier += [words] if words else []
    return None


def names_after(words: Sequence[Token], spec: Spec) -> Iterable[Term]:
    """The names that can follow the first words of a statement, keywords aside."""
    here, then = accepted_after(words), accepted_after([*words, Token("WORD", "name")])
    if here == {"BUILTIN"}:
        return terms.builtin_endings(words[-1])
    if words[-1].type in OPERATOR_TYPES and "BACKTICKED" in here:
        return _other_fields(words, spec)
    if "WORD" not in here:
        return ()
    if "METADATA" in here:
        return _subjects(words, spec) if "OVER" in then else _fields(words, spec)
    if "BACKTICKED" in here:
        return ()  # the user invents this name, so there is nothing to suggest
    if words[0].type == "PARSE":
        return terms.formats()
    if then == OPERATOR_TYPES:
        return terms.tails()
    if then == {"EQUALS"}:
        return _parameters(words)
    if words[-1] == "=":
        return terms.parameter_values(_owner(words)[0], words[-2].lower())
    return terms.distributions() if "LPAR" in then else ()


def _subjects(words: Sequence[Token], spec: Spec) -> Iterable[Term]:
    types = {word.type for word in words}
    match words[0].type:
        case "REPORT":
            return (*terms.measures(), *terms.counts(" over "))
        case "ALERT" if "BUILTIN" in types:
            return terms.key_fields(spec)
        case "ALERT":
            return (*terms.alert_subjects(spec), *(() if "UNTIL" in types else terms.builtins()))
        case "REQUIRE" if "FOR" not in types:
            return (*terms.alert_subjects(spec), *terms.alert_states(spec))
        case "EXPECT":
            return terms.expectations(spec)
        case "SUCCESS" | "COUNTS" if "FOR" in types:
            return terms.key_fields(replace(spec, outcomes=()))
        case "PRIOR" | "OBJECTIVE" | "REQUIRE":
            return terms.key_fields(spec)
    return terms.event_fields(spec)


def _fields(words: Sequence[Token], spec: Spec) -> Iterable[Term]:
    match words[0].type:
        case "REPORT" | "ALERT":
            return ()  # the user invents the alert's or field's name, so suggest nothing
        case "GIVEN" | "EXPECT":
            return terms.key_fields(spec)
    return terms.event_fields(spec)


def _other_fields(words: Sequence[Token], spec: Spec) -> Iterable[Term]:
    """The fields that can stand on the right of a comparison."""
    if words[0].type not in ("WHERE", "TRIAL", "SUCCESS", "COUNTS"):
        return ()
    fields = terms.event_fields(spec)
    if words[-1].type == "ORDER":
        return fields
    return (
        each if each.name[0] in "`$" else each._replace(name=f"`{each.name}`") for each in fields
    )


def _parameters(words: Sequence[Token]) -> Iterable[Term]:
    owner, given = _owner(words)
    return terms.beta_parameters(given) if owner == "beta" else terms.parameters(owner, given)


def _owner(words: Sequence[Token]) -> tuple[str, set[str]]:
    """Find the measure or distribution whose parameters are being typed, and those given so far."""
    given: set[str] = set()
    depth = 0
    for index in reversed(range(1, len(words))):
        token, previous = words[index], words[index - 1]
        depth -= nesting_change(token)
        if depth < 0:
            return previous.lower(), given
        if depth == 0 and token == "=":
            given.add(previous.lower())
        elif depth == 0 and token.type == "WORD" and "=" not in (previous, *words[index + 1 :][:1]):
            return token.lower().partition(".")[0], given
    return "", given
