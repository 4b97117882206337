"""Reads `parse`, `each` and `default`, which transform a record before `where` sees it."""

from collections.abc import Sequence
from decimal import Decimal

from lark import Token

from bbstream.lang import literals
from bbstream.lang.diagnostics import Mistake, Mistakes, did_you_mean, quoted, suggest
from bbstream.lang.syntax import Statement
from bbstream.spec import limits
from bbstream.spec.conditions import Field
from bbstream.spec.formats import FORMATS
from bbstream.spec.model import Default, Parse
from bbstream.text import either

# Other tools' names for our formats, which a hint translates.
_SYNONYMS = {
    "combined": ("nginx", "apache", "clf", "common", "access"),
    "json": ("jsonl", "ndjson", "docker"),
    "otlp": ("otel", "opentelemetry"),
    "regex": ("grok", "pattern"),
}


def read_parses(statements: Sequence[Statement], mistakes: Mistakes) -> tuple[Parse, ...]:
    parses: list[Parse] = []
    for statement in statements:
        with mistakes.caught(defines=statement.words):
            keyword, parse = statement.words[0], _parse(*statement.tree.children)
            if parse.field is None and parses:
                hint = "put this line first, or name the field to parse: parse log as json"
                raise Mistake(keyword, "only the first `parse` can read the whole line", hint)
            if any(each.field == parse.field for each in parses):
                raise Mistake(keyword, "this field is parsed already", "remove one of the lines")
            if len(parses) == limits.PARSES:
                message = f"a spec has at most {limits.PARSES} of `parse`"
                raise Mistake(keyword, message, "parse only the fields that it uses")
            parses.append(parse)
    return tuple(parses)


def read_each(token: Token) -> Field:
    if token.count(".") >= limits.PATH_PARTS:
        message = f"the path after `each` has at most {limits.PATH_PARTS} parts"
        raise Mistake(token, message, "flatten the records first")
    return literals.field(token)


def read_defaults(statements: Sequence[Statement], mistakes: Mistakes) -> tuple[Default, ...]:
    texts: dict[Field, str | None] = {}
    for name, _, value in (node.children for each in statements for node in each.tree.children):
        with mistakes.caught():
            if (field := literals.field(name)) in texts:
                raise Mistake(name, f"{quoted(name)} has a default already", "remove one")
            texts[field] = _text(value)
    return tuple(Default(field, texts[field]) for field in sorted(texts, key=lambda f: f.name))


def _text(token: Token) -> str | None:
    """The text of a default, spelt as the same value would be if it were read from JSON."""
    if token.type == "NUMBER":
        return f"{Decimal(repr(literals.value(token))):f}"
    return None if token.type == "NULL" else literals.key_text(token)


def _parse(field: Token | None, word: Token, *strings: Token) -> Parse:
    name = word.lower()
    if name not in FORMATS:
        meant = (did_you_mean(word, own) for own, others in _SYNONYMS.items() if name in others)
        known = f"the formats are {either(FORMATS)}; CSV and Parquet need no `parse`"
        raise Mistake(
            word, f"unknown format {quoted(word)}", next(meant, suggest(name, FORMATS, known))
        )
    example = FORMATS[name].arguments
    if len(strings) != (count := example.count('"') // 2):
        takes = ("no string", "one string", "two strings")[count]
        hint = f"for example: parse as {name} {example}".rstrip()
        raise Mistake(word, f"`{name}` takes {takes}", hint)
    if name == "regex":
        literals.regex(strings[0], needs_groups=True)
    if name == "protobuf":
        literals.path(strings[0])
    return Parse(literals.field(field) if field else None, name, (*map(literals.string, strings),))
